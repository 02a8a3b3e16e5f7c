"""A weighted automaton, or a batch of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fsa.core import properties as props
from fsa.core.arcs import RaggedArc, pack, unpack
from fsa.core.attribute_store import AttributeStore, PerArc, check_per_arc, unless_assigned
from fsa.core.k2_pickles import ForK2, as_k2_attribute
from fsa.core.structure import Structure
from ragged.arguments import checked
from ragged.indexes import as_ints, first_true, uploaded
from ragged.launch import eager

if TYPE_CHECKING:
    import graphviz

    from fsa.core.files import FilePath
    from fsa.core.from_arcs import Column
    from fsa.core.symbols import SymbolTable


class Fsa(AttributeStore):
    """An automaton, [state][arc], or a batch of them, [fsa][state][arc].

    State 0 is the start. The last state is the only final one, and an arc enters it exactly when its
    label is -1. Label 0 is epsilon. Scores are log-probabilities, so higher is better.

    `labels` and `scores` hold one entry per arc, and may be assigned or edited in place. Assigning
    to any other name makes an attribute: a tensor or RaggedTensor with one entry per arc follows
    its arcs through every algorithm, and anything else is passed along as it is.

    >>> graph = Fsa.from_str("0 1 7 -0.5\\n1 2 -1 0\\n2")
    >>> graph.shape, graph.labels.tolist()
    ((3, None), [7, -1])
    """

    aux_labels: Any  # A tensor or a RaggedTensor, where there are any.

    _labels: Tensor
    _has_joins = False  # Whether `union`, `concat` or `closure` gave it epsilons, which the dense functions misread.
    _properties: tuple[int, props.Survey] | None  # With the version of the labels that it describes.

    def __init__(self, arcs: Tensor | RaggedArc, aux_labels: PerArc | None = None, properties: Any = None) -> None:
        """Copy `arcs`, in the form of `as_dict()["arcs"]` or of `Fsa.arcs`, with their `aux_labels` if any.

        `from_arcs` and `from_str` are the usual ways to make one. `properties` is ignored: they are computed.
        """
        if not isinstance(arcs, (Tensor, RaggedArc)):
            raise TypeError(f"arcs must be a tensor or the `arcs` of an Fsa, not {type(arcs)}")
        arcs = unpack(arcs) if isinstance(arcs, Tensor) else arcs
        self._adopt(arcs._structure, _copy(arcs._labels), {"scores": _copy(arcs._scores)}, {})
        survey_of(self)
        if aux_labels is not None:
            self.aux_labels = aux_labels

    def _adopt(self, structure: Structure, labels: Tensor, per_arc: dict[str, Any], others: dict[str, Any]) -> None:
        own = self.__dict__  # Before torch 2.13, the compiler cannot trace its `update`.
        own["_structure"], own["_tensor_attr"], own["_non_tensor_attr"] = structure, per_arc, others
        self._adopt_labels(labels)

    def _adopt_labels(self, labels: Tensor) -> None:
        if not is_dynamo_compiling() and labels.is_inference():  # It would have no version counter to show edits.
            with torch.inference_mode(False):
                labels = labels.clone()
        self.__dict__["_labels"], self.__dict__["_properties"] = labels, None

    # Structure

    @unless_assigned
    def structure(self) -> Structure:
        """The states and arcs without labels or scores, as a Structure. It is shared, and must not be edited."""
        return self._structure

    @unless_assigned
    def num_states(self) -> int:
        """How many states there are, in the whole batch if this is one."""
        return self._structure.num_states

    @property
    def labels(self) -> Tensor:
        """int32 [arc] what each arc reads: 0 for nothing, and -1 on the arcs into the final state."""
        return self._labels

    @labels.setter
    def labels(self, value: Tensor) -> None:
        self._adopt_labels(fit_labels(self, value, "labels"))

    @property
    def arcs(self) -> RaggedArc:
        """The states and arcs as k2 shows them: `shape()` is [state][arc], and `values()` the packed arcs."""
        return RaggedArc(self._structure, self._labels, self.scores.detach())

    @property
    def shape(self) -> tuple[int | None, ...]:
        """(states, None) for one automaton, and (automata, None, None) for a batch."""
        return (self._structure.shape.dim0, *[None] * (self._structure.shape.num_axes - 1))

    @property
    def properties(self) -> int:
        """The bits of `fsa.fsa_properties`."""
        return survey_of(self).bits

    @property
    def properties_str(self) -> str:
        """The names of the `properties` that hold, such as "Valid|Nonempty|ArcSorted"."""
        return props.to_str(self.properties)

    @property
    def requires_grad(self) -> bool:
        """Whether autograd records what is done with `scores`. It may be assigned."""
        return self.scores.requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    @property
    def grad(self) -> Tensor | None:
        """[arc] the gradient of `scores` after a backward pass, or None."""
        return self.scores.grad

    @checked
    def requires_grad_(self, requires_grad: bool = True) -> Fsa:
        """Set `requires_grad` of the scores in place, and return this automaton."""
        self.scores.requires_grad_(requires_grad)
        return self

    def is_cpu(self) -> bool:
        """Whether it is on the CPU."""
        return self.device.type == "cpu"

    def is_cuda(self) -> bool:
        """Whether it is on a GPU."""
        return self.device.type == "cuda"

    # Copies

    def _converted(self, structure: Structure, convert: Callable[[Any], Any]) -> Fsa:
        per_arc = {name: convert(value) for name, value in self._tensor_attr.items()}
        return with_joins_of(assemble(structure, convert(self._labels), per_arc, dict(self._non_tensor_attr)), self)

    def _with_scores(self, scores: Tensor) -> Fsa:
        """The same automaton with other scores. It shares the rest, so what is known about that still holds."""
        per_arc = {**self._tensor_attr, "scores": scores}
        other = assemble(self._structure, self._labels, per_arc, dict(self._non_tensor_attr))
        other.__dict__["_properties"] = self._properties
        return with_joins_of(other, self)

    @checked
    def to(self, device: torch.device | str) -> Fsa:
        """A copy on `device` with all its attributes, or itself if it is there already. Gradients pass through."""
        structure = self._structure.to(device)
        if structure is self._structure:
            return self
        place = structure.device
        moved = self._converted(structure, lambda x: uploaded(x, place) if isinstance(x, Tensor) else x.to(place))
        # The host finds properties faster than one of a GPU's teams, and with no wait. An error can wait for their use.
        with contextlib.suppress(ValueError):
            if survey := survey_of(self) if self.is_cpu() else known_survey(self):
                moved.__dict__["_properties"] = moved._labels._version, survey
        return moved

    def clone(self) -> Fsa:
        """A copy with labels, scores and per-arc attributes of its own. Gradients pass through."""
        return self._converted(self._structure, lambda value: value.clone())

    def detach(self) -> Fsa:
        """A copy that is cut off from autograd."""
        return self._converted(self._structure, lambda value: value.detach().clone())

    def invert_(self) -> Fsa:
        """Swap `labels` with `aux_labels`, and their symbol tables."""
        labels = self._labels
        self._adopt_labels(fit_labels(self, plain_aux_labels(self, "invert"), "aux_labels"))
        self.aux_labels = labels
        others, swap = self._non_tensor_attr, {"labels_sym": "aux_labels_sym", "aux_labels_sym": "labels_sym"}
        others.update({new: others.pop(old) for old, new in swap.items() if old in others})
        return self

    def invert(self) -> Fsa:
        """A copy in which `labels` and `aux_labels` are swapped, and their symbol tables too."""
        return self.clone().invert_()

    def __len__(self) -> int:
        if not self._structure.batched:
            raise TypeError("only a batch of automata has a length; a single one has shape[0] states")
        return self._structure.num_fsas

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, i: int) -> Fsa:
        """A copy of member `i` of a batch, with its attributes. Gradients pass through."""
        arcs, first = self.arcs.index(0, i)
        return self._converted(arcs._structure, lambda value: value[first : first + arcs.num_elements()].clone())

    # Export

    def arcs_as_tensor(self) -> Tensor:
        """int32 [arc][4]: each arc's source, destination, label, and the bits of its float32 score."""
        return self.arcs.values()

    @checked
    def as_dict(self, for_k2: bool = False) -> dict[str, Any]:
        """The packed arcs and every attribute, as `from_dict` takes them.

        With `for_k2`, `torch.save` of the result writes the file that k2 would have written.
        """
        attributes = {**dict(self.named_tensor_attr(False)), **self._non_tensor_attr}
        if for_k2:
            survey_of(self)
            if not self._structure.batched and not (self._labels == -1).any():
                raise ValueError(
                    "k2 cannot load an automaton in which no arc enters the final state, unless in a batch"
                )
            attributes = {name: as_k2_attribute(name, value) for name, value in attributes.items()}
        return {"arcs": pack(self.arcs), **attributes}

    @staticmethod
    @checked
    def from_dict(dict_in: dict[str, Any]) -> Fsa:
        """The automaton or batch in `dict_in`, which is what our `as_dict` or k2's returns."""
        fsa = Fsa(dict_in["arcs"])
        for name, value in dict_in.items():
            if name not in ("arcs", "labels_version"):  # The second is a counter that some k2 releases saved.
                setattr(fsa, name, value.value if isinstance(value, ForK2) else value)
        return fsa

    def __getstate__(self) -> dict[str, Any]:
        attributes = {**self._tensor_attr, **self._non_tensor_attr}
        structure = self._structure
        return {
            "version": 1,
            "shape": structure.shape,
            "dests": structure.dests,
            "labels": self._labels,
            "attributes": attributes,
            **({"has_joins": True} if self._has_joins else {}),  # A DataLoader's workers send graphs this way.
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        structure = Structure(state["shape"], as_ints(state["dests"], "dests")).checked()
        self._adopt(structure, _copy(as_ints(state["labels"], "labels")), {}, {})
        check_per_arc(self, self._labels, "labels")
        for name, value in {"scores": None, **state["attributes"]}.items():
            setattr(self, name, value)
        self.__dict__["_has_joins"] = bool(state.get("has_joins"))

    # Methods that belong to later folders, which are imported when called.

    @staticmethod
    def from_fsas(fsas: Sequence[Fsa]) -> Fsa:
        """A batch of the single automata `fsas`, as for `create_fsa_vec`."""
        from fsa.core.batch import create_fsa_vec

        return create_fsa_vec(fsas)

    @staticmethod
    def from_arcs(
        sources: Column,
        dests: Column,
        labels: Column,
        scores: Column | None = None,
        *,
        num_states: int | Sequence[int] | None = None,
        final_states: Column | None = None,
        **attributes: Any,
    ) -> Fsa:
        """An automaton from the `sources`, `dests`, `labels` and `scores` of its arcs, each [arc], in any order.

        For a batch, give [graph][arc] as lists of lists or of tensors, as matrices or as RaggedTensors, with each
        graph's states numbered from 0. Only `sources` needs the rows; the other columns may be flat.

        Arcs are grouped by source, and otherwise keep their order. Scores default to 0. The final state is the one
        that arcs labelled -1 enter, and the last of `num_states`; where there are none, one is added. Each of
        `final_states` gets such an arc. In a batch, those two may have an entry for each graph.

        Other keywords become attributes, and a list with a number for each arc becomes a tensor. Gradients reach them
        and the scores. Those that are parameters are followed, so the automaton lasts through training.

        >>> graphs = Fsa.from_arcs([[0, 1], [0]], [[1, 1], [1]], [[7, 8], [9]], final_states=[[1], [1]])
        >>> graphs.labels.tolist()
        [7, 8, -1, 9, -1]
        """
        from fsa.core.from_arcs import from_arcs

        return from_arcs(sources, dests, labels, scores, num_states=num_states, final_states=final_states, **attributes)

    @staticmethod
    def from_str(
        s: str,
        acceptor: bool | None = None,
        num_aux_labels: int | None = None,
        aux_label_names: Sequence[str] | None = None,
        ragged_label_names: Sequence[str] = (),
        openfst: bool = False,
    ) -> Fsa:
        """Read the text `s`: lines of `source dest label [aux labels] [ragged labels] [score]`, then the final state.

        By default there are no aux labels. `acceptor=False` reads one, `num_aux_labels` that many, and
        `aux_label_names` one for each name. `ragged_label_names` names the columns of bracketed lists. With `openfst`,
        see `from_openfst`.
        """
        from fsa.io.text import from_str

        return from_str(s, acceptor, num_aux_labels, aux_label_names, ragged_label_names, openfst)

    @staticmethod
    def from_openfst(
        s: str,
        acceptor: bool | None = None,
        num_aux_labels: int | None = None,
        aux_label_names: Sequence[str] | None = None,
        ragged_label_names: Sequence[str] = (),
        *,
        isymbols: SymbolTable | FilePath | None = None,
        osymbols: SymbolTable | FilePath | None = None,
    ) -> Fsa:
        """Read OpenFst's text `s`. Costs are negated, and each final state gets an arc labelled -1.

        Labels are integers, or symbols of `isymbols`. `osymbols` does the same for aux labels, and implies them. The
        other arguments are as for `from_str`.
        """
        from fsa.io.text import from_str

        return from_str(s, acceptor, num_aux_labels, aux_label_names, ragged_label_names, True, isymbols, osymbols)

    @checked
    def to_str(self, openfst: bool = False) -> str:
        """A description with properties and attributes, and with `openfst` costs in place of scores.

        `fsa.to_str` gives text that can be read back.
        """
        from fsa.io.text import describe

        return describe(self, openfst)

    def __str__(self) -> str:
        return self.to_str()

    def __repr__(self) -> str:
        structure = self._structure
        parts = [f"{structure.num_states:,} states", f"{structure.num_arcs:,} arcs"]
        if structure.batched:
            parts.insert(0, f"a batch of {structure.num_fsas:,}")
        if not self.is_cpu():
            parts.append(f"on {self.device}")
        if self.requires_grad:
            parts.append("requires_grad")
        names = [name for name in (*self._tensor_attr, *self._non_tensor_attr) if name != "scores"]
        return f"<Fsa: {', '.join(parts)}{'; with ' + ', '.join(names) if names else ''}>"

    def draw(
        self, filename: FilePath | None, title: str | None = None, highlight: str | None = None
    ) -> graphviz.Digraph:
        """Render it with Graphviz to `filename`, unless that is None, and return the Graphviz graph.

        The extension gives the format: .svg, .png, .pdf and others. `title` and `highlight` are as for `to_dot`.
        """
        from fsa.io.draw import draw

        return draw(self, filename, title, highlight)

    def _repr_svg_(self) -> str | None:
        from fsa.io.draw import inline_picture

        return inline_picture(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from fsa.io.draw import inline_text

        printer.text(inline_text(self))

    def get_tot_scores(self, use_double_scores: bool = True, log_semiring: bool = True) -> Tensor:
        """[fsa] the log-sum of the scores of all paths, or without `log_semiring` their maximum. Differentiable.

        It is -inf where there is no path. It is computed in float64, and without `use_double_scores` returned as
        float32. Cycles are summed on the CPU; a ValueError names one where the total has no bound.
        """
        from fsa.algorithms.totals import tot_scores

        return tot_scores(self, use_double_scores, log_semiring)

    def get_forward_scores(self, use_double_scores: bool = True, log_semiring: bool = True) -> Tensor:
        """[state] the total of the paths from the start, with states numbered across the batch.

        The automata must be acyclic. The options are as for `get_tot_scores`.
        """
        from fsa.algorithms.path_scores import state_scores

        return state_scores(self, use_double_scores, log_semiring, backward=False)

    def get_backward_scores(self, use_double_scores: bool = True, log_semiring: bool = True) -> Tensor:
        """[state] the total of the paths to the final state, with states numbered across the batch.

        The automata must be acyclic. The options are as for `get_tot_scores`.
        """
        from fsa.algorithms.path_scores import state_scores

        return state_scores(self, use_double_scores, log_semiring, backward=True)

    def get_arc_post(self, use_double_scores: bool = True, log_semiring: bool = True) -> Tensor:
        """[arc] the total of the paths through it, less that of all paths: a log-posterior.

        The automata must be acyclic. The options are as for `get_tot_scores`.
        """
        from fsa.algorithms.path_scores import arc_post

        return arc_post(self, use_double_scores, log_semiring)


def assemble(structure: Structure, labels: Tensor, per_arc: dict[str, Any], others: dict[str, Any]) -> Fsa:
    """An Fsa that owns these parts, which are trusted to fit together."""
    fsa = Fsa.__new__(Fsa)
    fsa._adopt(structure, labels, per_arc, others)
    return fsa


def with_joins_of(fsa: Fsa, *inputs: Fsa) -> Fsa:
    """`fsa`, which has the arcs of `inputs`, and so any epsilons that joined theirs."""
    fsa.__dict__["_has_joins"] = any(each._has_joins for each in inputs)
    return fsa


def known_survey(fsa: Fsa) -> props.Survey | None:
    """The properties of an Fsa, if they have been found since its labels were last edited."""
    known = fsa.__dict__.get("_properties")
    return known[1] if known and known[0] == fsa._labels._version else None


@eager
def survey_of(fsa: Fsa) -> props.Survey:
    """The properties of an Fsa, found again if its labels have been edited."""
    if (found := known_survey(fsa)) is None:
        found = props.survey(fsa._structure, fsa._labels)
        fsa.__dict__["_properties"] = fsa._labels._version, found
    return found


def plain_aux_labels(fsa: Fsa, operation: str) -> Tensor:
    aux_labels = fsa._tensor_attr.get("aux_labels")
    if not isinstance(aux_labels, Tensor):
        found = "has none" if aux_labels is None else "has ragged ones"
        raise ValueError(f"{operation} needs a transducer with one of aux_labels on each arc, but this Fsa {found}")
    return aux_labels


def fit_labels(fsa: Fsa, given: Tensor, name: str) -> Tensor:
    """A copy of labels for the arcs of `fsa`, in which 0 becomes -1 on final arcs, and -1 becomes 0 on others."""
    given = as_ints(given, name)
    check_per_arc(fsa, given, name)
    is_final = fsa._structure.dests == fsa._structure.final_of_arcs()
    if (wrong := (given < -1) | (is_final & (given > 0))).any():
        arc = first_true(wrong)
        raise ValueError(f"{name}[{arc}] is {given[arc]}: a label is -1 on arcs to the final state, and else 0 or more")
    return given.clamp(min=0).masked_fill_(is_final, -1)


def _copy(column: Tensor) -> Tensor:
    return column.clone(memory_format=torch.contiguous_format)
