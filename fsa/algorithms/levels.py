"""Ordering states so that arcs lead forward."""

from typing import NamedTuple

from torch import Tensor

from fsa.core.structure import Structure
from ragged.indexes import empty_ints, first_true, gather, zero_ints
from ragged.launch import kernel_enum, launch

_Cycle = kernel_enum("Cycle")
_SELF_LOOP, _LONGER_CYCLE = int(_Cycle.SELF_LOOP), int(_Cycle.LONGER)
_MAX_STATES_SHOWN = 12


class Levels(NamedTuple):
    """What the FindLevels kernel leaves."""

    level_of: Tensor
    order: Tensor
    level_ends: Tensor
    num_levels: Tensor
    cycles: Tensor


def note_layers(structure: Structure, step_splits: Tensor, layer_splits: Tensor) -> None:
    """Say that a new batch holds connected lattices over frames, so that their levels need no search.

    `step_splits` is [fsa + 1] -> step, and `layer_splits` [layer + 1] -> state. Each has one more layer than steps.
    """
    structure.note(_layers, {"step_splits": step_splits, "layer_splits": layer_splits})


def _layers(structure: Structure) -> dict[str, Tensor]:
    return {}  # Unless they were noted.


def _find_levels(structure: Structure) -> Levels:
    device, num_states, num_fsas = structure.device, structure.num_states, structure.num_fsas
    found = {name: empty_ints(num_states, device) for name in ("level_of", "order", "level_ends")}
    found["num_levels"], cycles = empty_ints(num_fsas, device), zero_ints(num_fsas, device)
    if layers := structure.derived(_layers):
        launch("LevelsOfLayers", device, num_fsas, **layers, **found)
    else:
        found["level_of"].fill_(-1)
        waiting = zero_ints(num_states, device)
        launch("FindLevels", device, num_fsas, graphs=structure.graphs, waiting=waiting, cycles=cycles, **found)
    return Levels(cycles=cycles, **found)


def _has_no_cycles(structure: Structure) -> bool:
    return bool(structure.derived(_layers)) or not structure.derived(_find_levels).cycles.any()


def is_acyclic(structure: Structure) -> bool:
    return structure.derived(_has_no_cycles)


def name_member(structure: Structure, fsa: int) -> str:
    return f"automaton {fsa}" if structure.batched else "the automaton"


def name_cycle(states: list[int]) -> str:
    lowest = states.index(min(states))
    states = states[lowest:] + states[:lowest]
    shown = [*states[:_MAX_STATES_SHOWN], *(["..."] if len(states) > _MAX_STATES_SHOWN else []), states[0]]
    return " -> ".join(map(str, shown))


def levels_of(structure: Structure, operation: str, allow_self_loops: bool = False) -> Levels:
    """Levels such that every arc leads to a later one, or a ValueError that names a cycle."""
    levels = structure.derived(_find_levels)
    if is_acyclic(structure):
        return levels
    cyclic = levels.cycles & (_LONGER_CYCLE if allow_self_loops else _LONGER_CYCLE | _SELF_LOOP)
    if cyclic.any():
        fsa = first_true(cyclic)
        cycle = name_cycle(_find_cycle(structure, levels, fsa))
        raise ValueError(f"{operation} needs acyclic input, but {name_member(structure, fsa)} has the cycle {cycle}")
    return levels


def _find_cycle(structure: Structure, levels: Levels, fsa: int) -> list[int]:
    start = int(structure.state_splits[fsa])
    sources, dests, own = structure.sources() - start, structure.dests, structure.fsa_of_arcs() == fsa
    if not levels.cycles[fsa] & _LONGER_CYCLE:
        return [int(dests[first_true(own & (sources == dests))])]
    # Each state without a level is entered from another such, so walking backwards must come round.
    stuck = own & (sources != dests) & (gather(levels.level_of, structure.sources()) < 0)
    previous = dict(zip(dests[stuck].tolist(), sources[stuck].tolist()))
    walked: dict[int, int] = {}
    state = next(iter(previous))
    while state not in walked:
        walked[state] = len(walked)
        state = previous[state]
    return list(walked)[walked[state] :][::-1]
