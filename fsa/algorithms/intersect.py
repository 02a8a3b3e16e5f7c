"""Intersection and composition. Inputs need not be sorted, and results are not connected."""

from typing import Literal, overload

from torch import Tensor

from fsa.algorithms.product import Product, Side, product
from fsa.core.attributes import Origin, carry
from fsa.core.batch import paired
from fsa.core.fsa import Fsa, fit_labels, plain_aux_labels, survey_of
from fsa.core.properties import survey
from ragged.indexes import as_ints, check_range, check_same_device, count_up, gather
from ragged.launch import eager


def _side(fsa: Fsa, chosen: Tensor) -> Side:
    return Side(fsa._structure, fsa.labels, fsa.properties, chosen)


def _b_origin(b: Fsa, found: Product, without: tuple[str, ...] = ()) -> Origin:
    return Origin(b, found.b_map, without, detours=found.backoffs)


def _intersection(a: Fsa, b: Fsa, found: Product, ret_arc_maps: bool) -> Fsa | tuple[Fsa, Tensor, Tensor]:
    result = carry(found.structure, found.labels, Origin(a, found.a_map), _b_origin(b, found))
    return (result, found.a_map.clone(), found.b_map.clone()) if ret_arc_maps else result


@overload
def intersect(
    a_fsa: Fsa,
    b_fsa: Fsa,
    treat_epsilons_specially: bool = ...,
    ret_arc_maps: Literal[False] = ...,
    *,
    backoff_label: int | None = ...,
    max_arcs: int | None = ...,
) -> Fsa: ...
@overload
def intersect(
    a_fsa: Fsa,
    b_fsa: Fsa,
    treat_epsilons_specially: bool = ...,
    *,
    ret_arc_maps: Literal[True],
    backoff_label: int | None = ...,
    max_arcs: int | None = ...,
) -> tuple[Fsa, Tensor, Tensor]: ...
@overload
def intersect(
    a_fsa: Fsa,
    b_fsa: Fsa,
    treat_epsilons_specially: bool = ...,
    ret_arc_maps: bool = ...,
    *,
    backoff_label: int | None = ...,
    max_arcs: int | None = ...,
) -> Fsa | tuple[Fsa, Tensor, Tensor]: ...
@eager
def intersect(
    a_fsa: Fsa,
    b_fsa: Fsa,
    treat_epsilons_specially: bool = True,
    ret_arc_maps: bool = False,
    *,
    backoff_label: int | None = None,
    max_arcs: int | None = None,
) -> Fsa | tuple[Fsa, Tensor, Tensor]:
    """An automaton with one path for each pair of paths of `a_fsa` and `b_fsa` with the same labels, scores added.

    Batches pair off, or one of size 1 serves all. Without `treat_epsilons_specially`, 0 is an ordinary label; with it,
    inputs that have epsilons are intersected on the CPU. With `ret_arc_maps`, returns (result, a's arc map, b's arc
    map), in which -1 means that this side did not move. States are numbered breadth first from the start, so a result
    that is one path lists its arcs in order.

    With `backoff_label`, which may be 0, b's arcs of that label are failure arcs, as in a language model: b follows
    them only until a state has the label that a reads, or can end. Their scores and float attributes are added to those
    of the arc that then matches. This runs on the CPU.

    A result past `max_arcs`, by default what fits comfortably in memory, is a RuntimeError.

    >>> import fsa
    >>> either = fsa.Fsa.from_arcs([0, 0, 1], [1, 1, 2], [7, 8, -1], [-1.0, -2.0, 0.0])
    >>> both = intersect(either, fsa.linear_fsa([8]))
    >>> both.labels.tolist(), both.scores.tolist()
    ([8, -1], [-2.0, 0.0])
    """
    (a_chosen, b_chosen), batched = paired(a_fsa=a_fsa, b_fsa=b_fsa)
    found = product(
        _side(a_fsa, a_chosen), _side(b_fsa, b_chosen), batched, treat_epsilons_specially, max_arcs, backoff_label
    )
    return _intersection(a_fsa, b_fsa, found, ret_arc_maps)


@overload
def intersect_device(
    a_fsas: Fsa,
    b_fsas: Fsa,
    b_to_a_map: Tensor,
    sorted_match_a: bool = ...,
    ret_arc_maps: Literal[False] = ...,
    *,
    max_arcs: int | None = ...,
) -> Fsa: ...
@overload
def intersect_device(
    a_fsas: Fsa,
    b_fsas: Fsa,
    b_to_a_map: Tensor,
    sorted_match_a: bool = ...,
    *,
    ret_arc_maps: Literal[True],
    max_arcs: int | None = ...,
) -> tuple[Fsa, Tensor, Tensor]: ...
@overload
def intersect_device(
    a_fsas: Fsa,
    b_fsas: Fsa,
    b_to_a_map: Tensor,
    sorted_match_a: bool = ...,
    ret_arc_maps: bool = ...,
    *,
    max_arcs: int | None = ...,
) -> Fsa | tuple[Fsa, Tensor, Tensor]: ...
@eager
def intersect_device(
    a_fsas: Fsa,
    b_fsas: Fsa,
    b_to_a_map: Tensor,
    sorted_match_a: bool = False,
    ret_arc_maps: bool = False,
    *,
    max_arcs: int | None = None,
) -> Fsa | tuple[Fsa, Tensor, Tensor]:
    """Intersect each `b_fsas[i]` with `a_fsas[b_to_a_map[i]]`, with 0 as an ordinary label, on their device.

    The result, `ret_arc_maps` and `max_arcs` are as for `intersect`. `sorted_match_a` makes no difference: matching
    always searches sorted arcs.
    """
    b_to_a_map = as_ints(b_to_a_map, "b_to_a_map")
    check_same_device(a_fsas=a_fsas.device, b_fsas=b_fsas.device, b_to_a_map=b_to_a_map.device)
    count = b_fsas._structure.num_fsas
    if len(b_to_a_map) != count:
        raise ValueError(f"b_to_a_map needs an entry for each of {count} automata in b_fsas, but has {len(b_to_a_map)}")
    check_range(b_to_a_map, a_fsas._structure.num_fsas, "b_to_a_map", lowest=0)
    a, b = _side(a_fsas, b_to_a_map), _side(b_fsas, count_up(count, b_fsas.device))
    return _intersection(
        a_fsas, b_fsas, product(a, b, batched=True, treat_epsilons_specially=False, max_arcs=max_arcs), ret_arc_maps
    )


@eager
def compose(
    a_fsa: Fsa,
    b_fsa: Fsa,
    treat_epsilons_specially: bool = True,
    inner_labels: str | None = None,
    *,
    backoff_label: int | None = None,
    max_arcs: int | None = None,
) -> Fsa:
    """The transducer that feeds the `aux_labels` of `a_fsa` into the `labels` of `b_fsa`.

    The result has a's `labels`, and b's `aux_labels`, or its `labels` if b is an acceptor. `inner_labels` names an
    attribute in which to keep the labels that were matched. The other arguments are as for `intersect`.
    """
    (a_chosen, b_chosen), batched = paired(a_fsa=a_fsa, b_fsa=b_fsa)
    survey_of(a_fsa)  # Raises if an edit has left its labels invalid
    outputs = fit_labels(a_fsa, plain_aux_labels(a_fsa, "compose"), "aux_labels")
    a = Side(a_fsa._structure, outputs, survey(a_fsa._structure, outputs).bits, a_chosen)
    found = product(a, _side(b_fsa, b_chosen), batched, treat_epsilons_specially, max_arcs, backoff_label)

    matched_as = [inner_labels] if inner_labels else []
    if not hasattr(b_fsa, "aux_labels"):
        matched_as.append("aux_labels")
    matched_symbols = getattr(a_fsa, "aux_labels_sym", getattr(b_fsa, "labels_sym", None))
    result = carry(
        found.structure,
        gather(a_fsa.labels, found.a_map),
        Origin(a_fsa, found.a_map, without=("aux_labels", "aux_labels_sym")),
        _b_origin(b_fsa, found, without=("labels_sym",)),
    )
    for i, name in enumerate(matched_as):
        setattr(result, name, found.labels.clone() if i else found.labels)
        if matched_symbols is not None:
            setattr(result, f"{name}_sym", matched_symbols)
    return result
