"""The structure of an intersection: which arcs of two automata go together."""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.algorithms.arc_sort import sorted_arcs
from fsa.algorithms.host import built_from_host, from_host, rows_from_host, to_host
from fsa.algorithms.renumber import breadth_first
from fsa.core import properties
from fsa.core.budget import arc_budget
from fsa.core.structure import Structure
from ragged import RaggedTensor, _native
from ragged.indexes import MAX_ELEMENTS, empty_ints, gather, ranges, splits_from_sizes
from ragged.launch import launch, teams_for
from ragged.ops.sort import sort_keys_

# The most room for pairs of states that an output starts with. Tests lower it to 1.
MAX_FIRST_ROOM = 1 << 22


class Side:
    """One input, with its arcs sorted by the labels that are matched."""

    def __init__(self, structure: Structure, labels: Tensor, bits: int, chosen: Tensor) -> None:
        self.chosen = chosen  # [output] -> automaton
        self.has_epsilons = not bits & properties.EPSILON_FREE
        self.arc_map = None
        if not bits & properties.ARC_SORTED:
            structure, self.arc_map = sorted_arcs(structure, labels)
            labels = gather(labels, self.arc_map)
        self.structure, self.labels = structure, labels

    @property
    def arguments(self) -> dict[str, Any]:
        return {"graphs": self.structure.graphs, "labels": self.labels, "chosen": self.chosen}

    def num_states(self) -> Tensor:
        return gather(self.structure.state_splits.diff(), self.chosen)

    def unsorted(self, arcs: Tensor) -> Tensor:
        return arcs if self.arc_map is None else gather(self.arc_map, arcs, -1)


class Product(NamedTuple):
    structure: Structure
    labels: Tensor  # Those that were matched.
    a_map: Tensor  # [arc] -> input arc, or -1 where that side did not move
    b_map: Tensor
    backoffs: RaggedTensor | None = None  # [arc][arc by which b backed off before it]


def product(
    a: Side,
    b: Side,
    batched: bool,
    treat_epsilons_specially: bool,
    max_arcs: int | None,
    backoff_label: int | None = None,
) -> Product:
    """Every pair of states that the two starts reach together, breadth first, whether or not it leads to the end."""
    if backoff_label is not None and not 0 <= operator.index(backoff_label) <= MAX_ELEMENTS:
        raise ValueError(f"backoff_label must be a label, 0 or more, not {backoff_label}")
    if backoff_label is not None and not treat_epsilons_specially:
        raise ValueError("backoff_label needs treat_epsilons_specially=True")
    if backoff_label is not None or (treat_epsilons_specially and (a.has_epsilons or b.has_epsilons)):
        result = _on_host(a, b, batched, arc_budget(max_arcs), backoff_label)
    else:
        result = _without_epsilons(a, b, batched, arc_budget(max_arcs))
    return result._replace(a_map=a.unsorted(result.a_map), b_map=b.unsorted(result.b_map))


def _on_host(a: Side, b: Side, batched: bool, max_arcs: int, backoff_label: int | None) -> Product:
    device = a.structure.device
    pairs = list(zip(a.chosen.tolist(), b.chosen.tolist()))
    inputs = to_host(a.structure, a.labels), to_host(b.structure, b.labels)
    built, a_map, b_map, backoffs = _native.intersect(*inputs, pairs, backoff_label, max_arcs)
    result = Product(*built_from_host(built, batched, device), from_host(a_map, device), from_host(b_map, device))
    if backoff_label is None:
        return result
    rows = rows_from_host(backoffs, device)
    return result._replace(backoffs=rows.with_values(b.unsorted(rows.values)))


def _without_epsilons(a: Side, b: Side, batched: bool, max_arcs: int) -> Product:
    device = a.structure.device
    state_splits, pairs, num_arcs = _find_pairs(a, b, max_arcs)
    sort_keys_(state_splits, pairs)
    teams = teams_for(len(pairs) + num_arcs, device)
    outputs = ranges(state_splits, len(pairs), None, 0)
    arguments = {"a": a.arguments, "b": b.arguments, "state_splits": state_splits, "outputs": outputs, "pairs": pairs}
    counts = empty_ints(len(pairs), device)
    launch("JoinPairs", device, teams, **arguments, filling=0, slots=counts, dests=None, a_map=None, b_map=None)
    arc_splits, _ = splits_from_sizes(counts)
    dests, a_map, b_map = (empty_ints(num_arcs, device) for _ in range(3))
    launch("JoinPairs", device, teams, **arguments, filling=1, slots=arc_splits, dests=dests, a_map=a_map, b_map=b_map)
    structure, arc_map = breadth_first(Structure.of(state_splits if batched else None, arc_splits, dests))
    a_map, b_map = gather(a_map, arc_map), gather(b_map, arc_map)
    return Product(structure, gather(a.labels, a_map), a_map, b_map)


def _find_pairs(a: Side, b: Side, max_arcs: int) -> tuple[Tensor, Tensor, int]:
    """The row splits and the keys of each output's states, and the number of arcs in all."""
    device, count = a.structure.device, len(a.chosen)
    guess = (4 * a.num_states().minimum(b.num_states()).double()).clamp(1, MAX_FIRST_ROOM)
    rooms = 1 << guess.log2().ceil().long()
    num_pairs, num_arcs = empty_ints(count, device), torch.empty(count, dtype=torch.int64, device=device)
    while True:
        room_splits = torch.cat([rooms.new_zeros(1), rooms.cumsum(0)])
        room = int(room_splits[-1])
        if room > MAX_ELEMENTS // 2:
            raise RuntimeError(f"the intersection needs room for {room:,} states; prune or split the inputs")
        pairs = torch.empty(room, dtype=torch.int64, device=device)
        launch(
            "FindPairs",
            device,
            count,
            a=a.arguments,
            b=b.arguments,
            room_splits=room_splits,
            table=pairs.new_full((2 * room,), -1),
            pairs=pairs,
            num_pairs=num_pairs,
            num_arcs=num_arcs,
            max_arcs=max_arcs,
        )
        if (arcs := int(num_arcs.sum())) > max_arcs:
            raise _native.TooManyArcs(
                f"the intersection stopped at a size of {arcs} arcs, past max_arcs={max_arcs}; "
                "prune or split the inputs, or raise max_arcs"
            )
        if not (full := num_pairs < 0).any():
            break
        rooms[full] *= 4 if room < MAX_FIRST_ROOM else 2
    state_splits, num_states = splits_from_sizes(num_pairs, "states")
    pairs = gather(pairs, ranges(state_splits, num_states, room_splits.int(), 1))
    return state_splits, pairs, arcs
