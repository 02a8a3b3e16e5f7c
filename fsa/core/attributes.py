"""Carries scores and attributes through arc maps. Gradients follow from the indexing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from fsa.core.attribute_store import AttributeValueError
from fsa.core.fsa import Fsa, PerArc, assemble, with_joins_of
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.indexes import gather

# What a decoding graph keeps so that it can be edited. They can be large, and mean nothing on its lattices.
GRAPH_ONLY = ("packed_lexicon", "word_starts")


class Origin(NamedTuple):
    """One input of an algorithm, and which of its arcs each output arc comes from."""

    fsa: Fsa
    arc_map: PerArc  # [arc] -> input arc or -1; or ragged, [arc][input arc] in path order
    without: tuple[str, ...] = ()  # Attributes to leave out.
    keep_fillers: bool = False  # In the lists that a ragged map makes of integers.
    detours: RaggedTensor | None = None  # [arc][further input arc], of which only the floats count


def carry(structure: Structure, labels: Tensor, *origins: Origin, given: Mapping[str, PerArc] = {}) -> Fsa:
    """The output of an algorithm: a new structure, with the attributes of its origins and those `given`.

    A float attribute of two origins is added. Among attributes that are not per arc, the first wins.
    """
    per_arc: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for fsa, arc_map, without, keep_fillers, detours in origins:
        for name, value in fsa.named_tensor_attr():
            if name in without or name in given:
                continue
            is_added = _is_float(value) and sum(name in origin.fsa._tensor_attr for origin in origins) > 1
            filler = 0 if is_added else fsa.get_filler(name)
            if isinstance(arc_map, RaggedTensor):
                value = _follow_paths(value, arc_map, None if keep_fillers else filler, fsa.labels)
            else:
                value = _follow_arcs(value, arc_map, filler)
            if detours is not None and _is_float(value):
                value = value + _follow_paths(fsa._tensor_attr[name], detours, None, fsa.labels)
            per_arc[name] = _add(name, per_arc[name], value) if name in per_arc else value
        for name, value in fsa.named_non_tensor_attr():
            if name not in without:
                others.setdefault(name, value)
    per_arc.update(given)
    return assemble(structure, labels, per_arc, {name: value for name, value in others.items() if name not in per_arc})


def from_arc_map(fsa: Fsa, structure: Structure, arc_map: Tensor, without: tuple[str, ...] = ()) -> Fsa:
    """The output of an algorithm each of whose arcs is one of the input's, with its label."""
    return with_joins_of(carry(structure, gather(fsa.labels, arc_map, -1), Origin(fsa, arc_map, without)), fsa)


def _is_float(value: PerArc) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _add(name: str, first: Any, second: Any) -> Tensor:
    if not (_is_float(first) and _is_float(second) and first.shape == second.shape):
        raise AttributeValueError(
            f"both inputs have the attribute {name!r}, and only float tensors of one shape can be added; "
            "rename or delete one of them"
        )
    return first + second


def _follow_arcs(value: PerArc, arc_map: Tensor, filler: float) -> Any:
    return gather(value, arc_map, filler) if isinstance(value, Tensor) else value[arc_map]


def _follow_paths(value: PerArc, arc_map: RaggedTensor, filler: float | None, labels: Tensor) -> Any:
    """Floats are summed along each path. Other values are listed: given a filler, without it or the final -1."""
    if isinstance(value, RaggedTensor):
        return value.index(arc_map).remove_axis(1)
    steps = arc_map.with_values(gather(value, arc_map.values))
    if value.is_floating_point():
        return steps.sum()
    if filler is None:
        return steps
    is_final = (steps == -1) & arc_map.with_values(gather(labels, arc_map.values) == -1)
    is_blank = ((steps == filler) | is_final).values
    return steps.masked_select(~is_blank.reshape(len(is_blank), value.shape[1:].numel()).all(1))
