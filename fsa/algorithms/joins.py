"""Taking out the epsilons that join automata, where 0 is a label like any other."""

import torch
from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.algorithms.rewire import Arcs, kept_arcs, wired
from fsa.core.attributes import Origin, carry
from fsa.core.fsa import Fsa
from ragged import RaggedTensor, from_row_lengths
from ragged.indexes import gather, true_positions
from ragged.rows import select_rows

MAX_STEPS = 1 << 28  # Of all the paths that become arcs. A long run of optional parts needs its length cubed.


class _Paths:
    """Makes paths, [path][step] -> arc, longer by one of the arcs marked in `usable`."""

    def __init__(self, fsa: Fsa, usable: Tensor) -> None:
        structure, self.arcs = kept_arcs(fsa._structure, usable)
        self.splits, self.steps = structure.arc_splits, 0

    def extended(self, paths: Tensor, ends: Tensor) -> Tensor:
        """`ends` is [path] -> the state where it goes on, or -1."""
        sizes = gather(self.splits.diff(), ends)
        self.steps += int(sizes.sum()) * (paths.shape[1] + 1)
        if self.steps > MAX_STEPS:
            raise RuntimeError("without epsilons, the result would be too large; join fewer optional parts in a row")
        added = gather(self.arcs, select_rows([self.splits], ends)[1])
        return torch.cat([paths.repeat_interleave(sizes, 0, output_size=len(added)), added[:, None]], 1)


def without_joins(fsa: Fsa, is_join: Tensor) -> Fsa:
    """The same paths, one for one and with the same scores, without the arcs marked in `is_join`, which form no cycle.

    Joins are merged into the arc before them, since into the one after, a loop over n words would take n * n arcs.
    Only those that leave a start state have none before them.
    """
    structure = fsa._structure
    joins, others, dests = _Paths(fsa, is_join), _Paths(fsa, ~is_join), structure.batch_dests()
    firsts = [true_positions(~is_join)[:, None]]  # Each is up to and with its one real arc.
    starts = structure.start_states()
    leading = joins.extended(starts.new_empty(len(starts), 0), starts)
    while len(leading):
        ends = dests[leading[:, -1]]
        firsts.append(others.extended(leading, ends))
        leading = joins.extended(leading, ends)
    onward = dests.masked_fill(structure.dests == 0, -1)  # A start state's joins are in its new arcs already.
    groups: list[Tensor] = []
    real_arcs = []
    for paths in firsts:
        real = paths.shape[1] - 1
        while len(paths) or not groups:
            groups.append(paths)
            real_arcs.append(paths[:, real])
            paths = joins.extended(paths, onward[paths[:, -1]])
    return connect(_from_paths(fsa, is_join, groups, torch.cat(real_arcs)))


def _from_paths(fsa: Fsa, is_join: Tensor, groups: list[Tensor], real_arcs: Tensor) -> Fsa:
    old = fsa._structure
    firsts, lasts = (torch.cat([paths[:, end] for paths in groups]) for end in (0, -1))
    numbers = torch.arange(len(firsts), device=fsa.device)
    arcs = Arcs(old.sources()[firsts], old.dests[lasts], fsa.labels[real_arcs], numbers)
    structure, labels, order = wired(old.state_splits, old.batched, arcs)
    lengths = torch.cat([paths.new_full((len(paths),), paths.shape[1]) for paths in groups])
    steps = from_row_lengths(torch.cat([paths.flatten() for paths in groups]), lengths)[order]
    assert isinstance(steps, RaggedTensor)
    plain = {  # These stay one to an arc, since no join has anything to add.
        name: value[real_arcs[order]]
        for name, value in fsa.named_tensor_attr()
        if isinstance(value, Tensor)
        and not value.is_floating_point()
        and (value[is_join] == fsa.get_filler(name)).all()
    }
    return carry(structure, labels, Origin(fsa, steps), given=plain)
