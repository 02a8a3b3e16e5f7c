"""Making an automaton, or a batch, from a caller's columns of arcs."""

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from fsa.core.arcs import check_num_states
from fsa.core.attributes import Origin, carry
from fsa.core.columns import grouped
from fsa.core.fsa import Fsa, assemble, survey_of
from fsa.core.parameters import link_parameters
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.arguments import checked_count
from ragged.indexes import (
    as_ints,
    check_range,
    check_same_device,
    check_size,
    first_true,
    gather,
    int_tensor,
    ranges,
    splits_from_sizes,
)
from ragged.launch import eager

Column = Tensor | RaggedTensor | Sequence[Any]
_LISTS = (list, tuple, range, np.ndarray)


class _Rows(NamedTuple):
    """A column. In a batch it has a row for each graph."""

    values: Any
    sizes: list[int] | None


def _rows(column: Any, is_batch: bool) -> _Rows:
    if not (is_batch and _has_rows(column)):
        return _Rows(column, None)
    if isinstance(column, RaggedTensor):
        flat = column.values if column.num_axes == 2 else column.remove_axis(0)
        return _Rows(flat, column.shape.row_splits(1).diff().tolist())
    if isinstance(column, Tensor):
        return _Rows(column.flatten(0, 1), [column.shape[1]] * len(column))
    are_tensors = len(column) and all(isinstance(row, Tensor) for row in column)
    try:
        return _Rows(torch.cat(list(column)) if are_tensors else [*chain.from_iterable(column)], [*map(len, column)])
    except TypeError:
        raise TypeError("in a batch, each column of arcs needs a list or a tensor for each graph") from None


def _has_rows(column: Any) -> bool:
    if isinstance(column, (Tensor, np.ndarray)):
        return column.ndim == 2
    first = column[0] if isinstance(column, _LISTS) and len(column) else None
    return isinstance(column, RaggedTensor) or isinstance(first, _LISTS) or getattr(first, "ndim", 0) > 0


def _device_of(*columns: Any) -> torch.device:
    return next((each.device for each in columns if isinstance(each, (Tensor, RaggedTensor))), torch.device("cpu"))


def _flat(column: Any, name: str, sizes: list[int] | None) -> Any:
    """A column without its rows, which must have these `sizes`."""
    values, own_sizes = _rows(column, sizes is not None)
    if own_sizes not in (None, sizes):
        raise ValueError(f"{name} must have as many arcs in each graph as sources has")
    return values


def _ints(values: Any, name: str, device: torch.device) -> Tensor:
    ints = as_ints(int_tensor(values, name, device), name)
    check_same_device(**{"the other columns": device, name: ints.device})
    return ints


def _scores(values: Any, device: torch.device) -> Tensor:
    if isinstance(values, (list, tuple)) and any(getattr(each, "requires_grad", False) for each in values):
        raise TypeError("scores that need a gradient must be one tensor, or one for each graph; try torch.stack")
    return values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.float32, device=device)


def _attribute(name: str, value: Any, sizes: list[int] | None, num_arcs: int, device: torch.device) -> Any:
    """Lists with a number for each arc become tensors. Aux labels always do, or become a RaggedTensor."""
    is_flat = sizes is None or not _has_rows(value) or (isinstance(value, Tensor) and len(value) == num_arcs)
    if not is_flat and (rows := _rows(value, True)).sizes == sizes:
        value = rows.values
    if not isinstance(value, _LISTS):
        return value
    if name == "aux_labels" and _has_rows(value):
        return RaggedTensor([list(row) for row in cast(Any, value)], dtype=torch.int32, device=device)
    if name == "aux_labels":
        return _ints(value, name, device)
    if not 0 < len(value) == num_arcs or not all(isinstance(each, (int, float, np.number)) for each in value):
        return value
    numbers = torch.tensor(value, device=device)
    return as_ints(numbers, name) if numbers.dtype == torch.int64 and numbers.abs().max() < 2**31 else numbers


def _count_states(highest: Tensor, has_final: Tensor, given: Any, batched: bool) -> Tensor:
    """[graph], from the highest state that each names, which is -1 if it has no arcs."""
    if given is None:
        return torch.where(highest < 0, 0, highest.long() + 2 - has_final.long())
    counts = given if batched and getattr(given, "ndim", isinstance(given, _LISTS)) else [given] * len(highest)
    if len(counts) != len(highest):
        raise ValueError(f"num_states needs an entry for each of {len(highest)} graphs, but has {len(counts)}")
    counts = [checked_count(each, "num_states", 0) for each in counts]
    check_size(sum(counts), "states")
    return torch.tensor(counts, dtype=torch.int64, device=highest.device)


def _most(values: Tensor, graphs: Tensor | None, count: int) -> Tensor:
    """[graph] the largest of its values, or -1."""
    if graphs is None:
        return values.amax(0, keepdim=True) if len(values) else values.new_full((1,), -1)
    return values.new_full((count,), -1).scatter_reduce_(0, graphs.long(), values, "amax")


def _graph_ids(sizes: list[int] | None, device: torch.device) -> Tensor | None:
    if sizes is None:
        return None
    return ranges(*splits_from_sizes(torch.tensor(sizes, dtype=torch.int64, device=device)), None, 0)


def _check_states(states: Tensor, graphs: Tensor | None, counts: Tensor, name: str) -> None:
    if graphs is None:
        check_range(states, int(counts[0]), name, lowest=0)
    elif (outside := (states < 0) | (states >= gather(counts, graphs))).any():
        graph, state = (int(each[first_true(outside)]) for each in (graphs, states))
        raise IndexError(f"{name} has {state} in graph {graph}, out of range for {int(counts[graph])} states")


@eager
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
    flat_sources, sizes = _rows(sources, True)
    given = {"sources": flat_sources, "dests": _flat(dests, "dests", sizes), "labels": _flat(labels, "labels", sizes)}
    scores = _flat(scores, "scores", sizes)
    device, count = _device_of(*given.values(), scores), 1 if sizes is None else len(sizes)
    starts, ends, read = (_ints(column, name, device) for name, column in given.items())
    if not len(starts) == len(ends) == len(read):
        raise ValueError(f"sources, dests and labels must be of one length, not {[len(starts), len(ends), len(read)]}")
    graphs, num_given = _graph_ids(sizes, device), len(read)
    finals, final_sizes = _rows([] if final_states is None else final_states, sizes is not None)
    if final_states is not None and sizes is not None and len(final_sizes or []) != count:
        raise ValueError(f"final_states needs a list for each of {count} graphs")
    finals = _ints(finals, "final_states", device)
    final_graphs = None if sizes is None else _graph_ids(final_sizes or [], device)

    highest = _most(starts.maximum(ends), graphs, count).maximum(_most(finals, final_graphs, count))
    has_final = _most(read.eq(-1).int(), graphs, count) > 0
    counts = _count_states(highest, has_final, num_states, sizes is not None)
    for name, states, owners in (
        ("sources", starts, graphs),
        ("dests", ends, graphs),
        ("final_states", finals, final_graphs),
    ):
        _check_states(states, owners, counts, name)
    check_num_states(int(counts.sum()), num_given)
    if final_states is None and (endless := (highest >= 0) & ~has_final).any():
        which = "this automaton" if sizes is None else f"graph {first_true(endless)}"
        warnings.warn(f"{which} has no path, since no arc has the label -1; give final_states", stacklevel=5)

    state_splits, total = splits_from_sizes(counts, "states")
    if len(finals):
        last = (counts - 1).int()
        last = last.expand(len(finals)) if final_graphs is None else gather(last, final_graphs)
        starts, ends, read = torch.cat([starts, finals]), torch.cat([ends, last]), torch.cat([read, finals * 0 - 1])
        graphs = None if graphs is None or final_graphs is None else torch.cat([graphs, final_graphs])
    if graphs is not None:
        starts = starts + gather(state_splits, graphs)
    structure, order = grouped(None if sizes is None else state_splits, total, starts, ends)
    per_arc = {name: _attribute(name, value, sizes, num_given, device) for name, value in attributes.items()}
    per_arc = {
        "scores": torch.zeros(num_given, dtype=torch.float32, device=device)
        if scores is None
        else _scores(scores, device)
    } | per_arc
    return _filled(structure.checked(), gather(read, order), order, num_given, per_arc)


def _filled(structure: Structure, labels: Tensor, order: Tensor, num_given: int, attributes: dict[str, Any]) -> Fsa:
    """`order` is [arc] -> its place among the caller's. Those from `num_given` on were added for final states."""
    splits = torch.tensor([0, num_given], dtype=torch.int32, device=order.device)
    unordered = assemble(
        Structure.of(None, splits, order[:num_given]), labels[:num_given], {}, {}
    )  # Only to check them.
    for name, value in attributes.items():
        setattr(unordered, name, value)
    arc_map = order if num_given == len(order) else order.masked_fill(order >= num_given, -1)
    fsa = carry(structure, labels, Origin(unordered, arc_map))
    aux_labels = fsa._tensor_attr.get("aux_labels")
    if arc_map is not order and isinstance(aux_labels, Tensor) and aux_labels.dtype.is_signed:
        aux_labels[arc_map < 0] = -1
    survey_of(fsa)
    link_parameters(fsa, unordered._tensor_attr, arc_map)
    return fsa
