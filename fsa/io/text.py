"""k2's and OpenFst's text formats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fsa.algorithms.host import rows_from_host
from fsa.core.columns import from_columns
from fsa.core.entry import algorithm
from fsa.core.fsa import Fsa, PerArc
from ragged import RaggedTensor, _native, text
from ragged.launch import eager

_MAX_AUX_LABELS = 1000


def _aux_names(acceptor: bool | None, count: int | None, names: Sequence[str] | None) -> list[str]:
    if names is None:
        count = int(acceptor is not None and not acceptor) if count is None else count
        if not 0 <= count <= _MAX_AUX_LABELS:
            raise ValueError(f"num_aux_labels must be from 0 to {_MAX_AUX_LABELS}, not {count}")
        names = [f"aux_labels{i + 1}" if i else "aux_labels" for i in range(count)]
    if count not in (None, len(names)) or (acceptor and names):
        raise ValueError("acceptor, num_aux_labels and aux_label_names contradict each other; give only one")
    return list(names)


@eager
def from_str(
    s: str,
    acceptor: bool | None,
    num_aux_labels: int | None,
    aux_label_names: Sequence[str] | None,
    ragged_label_names: Sequence[str],
    openfst: bool,
) -> Fsa:
    if not isinstance(s, str):
        raise TypeError(f"the text of an automaton must be a str, not {type(s)}")
    names = _aux_names(acceptor, num_aux_labels, aux_label_names)
    all_names = [*names, *ragged_label_names]
    if len(set(all_names)) < len(all_names) or any(name == "scores" or hasattr(Fsa, name) for name in all_names):
        raise ValueError(f"the names of labels must differ from each other and from those of Fsa: {all_names}")
    try:
        parsed = _native.parse_text(s.removeprefix("\ufeff"), bool(openfst), len(names), len(ragged_label_names))
    except ValueError as error:
        raise ValueError(f"invalid {'OpenFst' if openfst else 'k2'} text, {error}") from None
    sources, dests, labels, scores, aux_labels = map(torch.from_numpy, parsed[1:6])
    per_arc: dict[str, PerArc] = {"scores": scores}
    per_arc.update({name: aux_labels[i :: len(names)].contiguous() for i, name in enumerate(names)})
    per_arc.update({name: rows_from_host(rows, labels.device) for name, rows in zip(ragged_label_names, parsed[6])})
    return from_columns(parsed[0], sources, dests, labels, per_arc)


def _write(fsa: Fsa, openfst: bool, names: Sequence[str]) -> str:
    if fsa._structure.batched:
        raise ValueError("text holds one automaton, not a batch; choose one with [i]")
    columns = [fsa._structure.sources().tolist(), fsa._structure.dests.tolist(), fsa.labels.tolist()]
    for name in names:
        value = getattr(fsa, name)
        columns.append(
            value.tolist()
            if isinstance(value, Tensor)
            else [text.spaced(list(map(str, row))) for row in value.tolist()]
        )
    columns.append([f"{score:g}" for score in (-fsa.scores if openfst else fsa.scores).tolist()])
    lines = [[row[0], row[-1]] if openfst and row[2] == -1 else row for row in zip(*columns)]
    if fsa.shape[0] and not openfst:
        lines.append([fsa._structure.num_states - 1])
    elif lines and lines[0][0] != 0:  # OpenFst would take the first line's state for the start.
        lines.insert(0, [0, "Infinity"])
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


@algorithm
def to_str(fsa: Fsa, openfst: bool = False) -> str:
    """The text of one automaton: its int32 attributes in order of name, then its ragged ones, then scores."""
    columns = sorted(item for item in fsa.named_tensor_attr() if item[1].dtype == torch.int32)
    plain = [name for name, value in columns if isinstance(value, Tensor) and value.ndim == 1]
    listed = [name for name, value in columns if isinstance(value, RaggedTensor) and value.num_axes == 2]
    return _write(fsa, openfst, plain + listed)


@algorithm
def to_str_simple(fsa: Fsa, openfst: bool = False) -> str:
    """`to_str` with no attribute but plain `aux_labels`."""
    return _write(fsa, openfst, ["aux_labels"] if isinstance(getattr(fsa, "aux_labels", None), Tensor) else [])


def describe(fsa: Fsa, openfst: bool) -> str:
    if fsa._structure.batched:
        members = range(fsa._structure.num_fsas)
        body = "k2.FsaVec: \n" + "".join(f"FsaVec[{i}]: {to_str(fsa[i], openfst)}" for i in members)
    else:
        body = "k2.Fsa: " + to_str(fsa, openfst)
    attributes = [*fsa.named_tensor_attr(include_scores=False), *fsa.named_non_tensor_attr()]
    listed = "".join(f"\n{name}: {value}" for name, value in attributes if name != "labels_sym")
    return f"{body}properties_str = {fsa.properties_str}.{listed}"
