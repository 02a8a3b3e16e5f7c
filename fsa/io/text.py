"""k2's and OpenFst's text formats."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsa.algorithms.host import rows_from_host
from fsa.core.columns import from_columns
from fsa.core.files import FilePath
from fsa.core.fsa import Fsa, PerArc
from fsa.core.symbols import SymbolTable, as_field
from fsa.io.openfst_arcs import openfst_arcs
from ragged import RaggedTensor, _native, text
from ragged.launch import eager

_MAX_AUX_LABELS = 1000


def aux_names(acceptor: bool | None, count: int | None, names: Sequence[str] | None) -> list[str]:
    if names is None:
        count = int(acceptor is not None and not acceptor) if count is None else count
        if not 0 <= count <= _MAX_AUX_LABELS:
            raise ValueError(f"num_aux_labels must be from 0 to {_MAX_AUX_LABELS}, not {count}")
        names = [f"aux_labels{i + 1}" if i else "aux_labels" for i in range(count)]
    if count not in (None, len(names)) or (acceptor and names):
        raise ValueError("acceptor, num_aux_labels and aux_label_names contradict each other; give only one")
    return list(names)


def _table(given: SymbolTable | FilePath | None, name: str) -> SymbolTable | None:
    if given is None or isinstance(given, SymbolTable):
        return given
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"{name} must be a SymbolTable or the path of one, not {type(given).__name__}")
    return SymbolTable.from_file(given)


def _ids(table: SymbolTable | None) -> dict[str, int] | None:
    return None if table is None else {str(symbol): i for symbol, i in table._sym2id.items() if 0 <= i < 2**31}


@eager
def from_str(
    s: str,
    acceptor: bool | None,
    num_aux_labels: int | None,
    aux_label_names: Sequence[str] | None,
    ragged_label_names: Sequence[str],
    openfst: bool,
    isymbols: SymbolTable | FilePath | None = None,
    osymbols: SymbolTable | FilePath | None = None,
) -> Fsa:
    if not isinstance(s, str):
        raise TypeError(f"the text of an automaton must be a str, not {type(s)}")
    tables = _table(isymbols, "isymbols"), _table(osymbols, "osymbols")
    names = aux_names(False if acceptor is None and osymbols else acceptor, num_aux_labels, aux_label_names)
    if osymbols is not None and not names:
        raise ValueError("osymbols names the aux labels of a transducer, but the other arguments describe an acceptor")
    all_names = [*names, *ragged_label_names]
    if len(set(all_names)) < len(all_names) or any(name == "scores" or hasattr(Fsa, name) for name in all_names):
        raise ValueError(f"the names of labels must differ from each other and from those of Fsa: {all_names}")
    try:
        data = s.removeprefix("\ufeff").encode()
        parsed = _native.parse_text(data, bool(openfst), len(names), len(ragged_label_names), *map(_ids, tables))
    except ValueError as error:
        raise ValueError(f"invalid {'OpenFst' if openfst else 'k2'} text, {error}") from None
    sources, dests, labels, scores, aux_labels = map(torch.from_numpy, parsed[1:6])
    per_arc: dict[str, PerArc] = {"scores": scores}
    per_arc.update({name: aux_labels[i :: len(names)].contiguous() for i, name in enumerate(names)})
    per_arc.update({name: rows_from_host(rows, labels.device) for name, rows in zip(ragged_label_names, parsed[6])})
    fsa = from_columns(parsed[0], sources, dests, labels, per_arc)
    for name, table in zip(["labels", *names], tables):
        if table is not None:
            setattr(fsa, f"{name}_sym", table)
    return fsa


def _exact(numbers: NDArray[np.float32]) -> list[str]:
    """The fewest digits that read back as the same float32, even by way of a double, and never a bare integer."""
    distinct, positions = np.unique(numbers, return_inverse=True)
    texts = [short if np.float32(float(short := str(each))) == each else repr(float(each)) for each in distinct]
    return np.array(texts, object)[positions].tolist()


def _write(fsa: Fsa, openfst: bool, names: Sequence[str], exact: bool = False) -> str:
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
    scores = -fsa.scores if openfst else fsa.scores
    columns.append(_exact(scores.float().numpy(force=True)) if exact else [f"{score:g}" for score in scores.tolist()])
    lines = [[row[0], row[-1]] if openfst and row[2] == -1 else row for row in zip(*columns)]
    if fsa.shape[0] and not openfst:
        lines.append([fsa._structure.num_states - 1])
    elif lines and lines[0][0] != 0:  # OpenFst would take the first line's state for the start.
        lines.insert(0, [0, "Infinity"])
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


@eager
def to_str(fsa: Fsa, openfst: bool = False) -> str:
    """The text of one automaton, `fsa`, with a line for each arc, as `Fsa.from_str` reads it.

    After the label come its int32 attributes in order of name, then its ragged ones, then the score. With `openfst`,
    scores are negated into costs.
    """
    columns = sorted(item for item in fsa.named_tensor_attr() if item[1].dtype == torch.int32)
    plain = [name for name, value in columns if isinstance(value, Tensor) and value.ndim == 1]
    listed = [name for name, value in columns if isinstance(value, RaggedTensor) and value.num_axes == 2]
    return _write(fsa, openfst, plain + listed)


@eager
def to_str_simple(fsa: Fsa, openfst: bool = False) -> str:
    """The text of `fsa` with no attribute but plain `aux_labels`; otherwise as for `to_str`."""
    return _write(fsa, openfst, ["aux_labels"] if isinstance(getattr(fsa, "aux_labels", None), Tensor) else [])


def to_exact_str(fsa: Fsa) -> str:
    """k2 text with plain or ragged `aux_labels`, and scores in full."""
    aux_labels = fsa._tensor_attr.get("aux_labels")
    if aux_labels is not None and aux_labels.ndim != (1 if isinstance(aux_labels, Tensor) else 2):
        raise ValueError(
            f"text holds a label or a list of labels for each arc, but aux_labels has {aux_labels.ndim} axes"
        )
    return _write(fsa, False, [] if aux_labels is None else ["aux_labels"], exact=True)


def _spelled(labels: NDArray[np.int32], table: Any, name: str) -> list[Any]:
    if table is None:
        return labels.tolist()
    distinct, positions = np.unique(labels, return_inverse=True)
    if missing := [label for label in distinct.tolist() if label not in table]:
        raise ValueError(f"{name} has no symbol for the label {missing[0]}")
    return np.array([as_field(table[label]) for label in distinct.tolist()], object)[positions].tolist()


@eager
def to_openfst(fsa: Fsa, symbols: bool = False) -> str:
    """The OpenFst text of what `write_openfst` would write for `fsa`, with costs in full.

    An acceptor has one label to a line. With `symbols`, labels are spelled by `labels_sym` and `aux_labels_sym`, where
    the automaton has them.
    """
    fst = openfst_arcs(fsa)
    sides = {"label": "labels_sym", **({"aux_label": "aux_labels_sym"} if "aux_labels" in fsa._tensor_attr else {})}
    tables = {name: getattr(fsa, name, None) if symbols else None for name in sides.values()}
    if symbols and all(table is None for table in tables.values()):
        raise ValueError(f"to write symbols, the automaton needs {' or '.join(tables)}")
    labels = [_spelled(fst.arcs[side], tables[name], name) for side, name in sides.items()]
    columns = [fst.sources.tolist(), fst.arcs["dest"].tolist(), *labels, _exact(fst.arcs["cost"])]
    lines = list(map(("\t".join(["{}"] * len(columns)) + "\n").format, *columns))
    # A state with no arcs gets a line even if it is not final, so that the start and the numbering are kept.
    ends = np.flatnonzero((fst.final_costs < np.inf) | (fst.count_by_state() == 0))
    lines += map("{}\t{}\n".format, ends.tolist(), _exact(fst.final_costs[ends]))
    order = np.concatenate([fst.sources, ends]).argsort(kind="stable")
    return "".join(np.array(lines, object)[order].tolist()).replace("\tinf\n", "\tInfinity\n")


def describe(fsa: Fsa, openfst: bool) -> str:
    if fsa._structure.batched:
        members = range(fsa._structure.num_fsas)
        body = "k2.FsaVec: \n" + "".join(f"FsaVec[{i}]: {to_str(fsa[i], openfst)}" for i in members)
    else:
        body = "k2.Fsa: " + to_str(fsa, openfst)
    attributes = [*fsa.named_tensor_attr(include_scores=False), *fsa.named_non_tensor_attr()]
    listed = "".join(f"\n{name}: {value}" for name, value in attributes if name != "labels_sym")
    return f"{body}properties_str = {fsa.properties_str}.{listed}"
