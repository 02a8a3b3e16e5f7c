"""k2's packed form of arcs: int32 rows of source, destination, label and the bits of a float32 score."""

from __future__ import annotations

import torch
from torch import Tensor

from fsa.core.structure import Structure
from ragged import text
from ragged.indexes import first_true, gather, splits_from_ids
from ragged.shape import RaggedShape, check_index, checked_shape, layers_of, slice_rows

_MAX_UNUSED_STATES = 1 << 24  # A corrupt state number must not ask for gigabytes.


class RaggedArc:
    """What `Fsa.arcs` returns, as in k2: a `structure`, with its `labels` and `scores` packed on request."""

    def __init__(self, structure: Structure, labels: Tensor, scores: Tensor) -> None:
        self._structure, self._labels, self._scores = structure, labels, scores

    def shape(self) -> RaggedShape:
        """[state][arc], or [fsa][state][arc] for a batch."""
        return self._structure.shape

    def values(self) -> Tensor:
        """A snapshot, [arc][4]: writing to it does not change the automaton."""
        structure = self._structure
        sources = structure.sources() - structure.start_of_arcs() if structure.batched else structure.sources()
        return torch.stack([sources, structure.dests, self._labels, self._scores.float().view(torch.int32)], dim=1)

    def dim0(self) -> int:
        """The number of states, or of automata in a batch."""
        return self.shape().dim0

    def num_axes(self) -> int:
        """2 for one automaton, and 3 for a batch."""
        return self.shape().num_axes

    def num_elements(self) -> int:
        """The number of arcs."""
        return self.shape().numel()

    def tot_size(self, axis: int) -> int:
        """The number of elements along `axis` of the shape."""
        return self.shape().tot_size(axis)

    def tot_sizes(self) -> list[int]:
        """The number of elements along each axis of the shape."""
        return list(self.shape().tot_sizes())

    def row_splits(self, axis: int) -> Tensor:
        """The shape's `row_splits` at `axis`."""
        return self.shape().row_splits(axis)

    def row_ids(self, axis: int) -> Tensor:
        """The shape's `row_ids` at `axis`."""
        return self.shape().row_ids(axis)

    def index(self, axis: int, i: int) -> tuple[RaggedArc, int]:
        """Member `i` of a batch, and the number of its first arc. `axis` must be 0."""
        if axis != 0 or not self._structure.batched:
            raise ValueError("only axis 0 of a batch of automata can be indexed")
        i = check_index(i, self.dim0())
        shape, arcs = slice_rows(self.shape(), 0, i, i + 1)
        structure = Structure(shape.remove_axis(0), self._structure.dests[arcs])
        return RaggedArc(structure, self._labels[arcs], self._scores[arcs]), arcs.start

    def clone(self) -> RaggedArc:
        """A copy with labels and scores of its own."""
        return RaggedArc(self._structure, self._labels.clone(), self._scores.clone())

    def to(self, device: torch.device | str) -> RaggedArc:
        """The same arcs on `device`."""
        return RaggedArc(self._structure.to(device), self._labels.to(device), self._scores.to(device))

    def cpu(self) -> RaggedArc:
        """The same arcs on the CPU."""
        return self.to("cpu")

    def is_cpu(self) -> bool:
        """Whether the arcs are on the CPU."""
        return self._labels.is_cpu

    def is_cuda(self) -> bool:
        """Whether the arcs are on a GPU."""
        return self._labels.is_cuda

    def __str__(self) -> str:
        rows = zip(self.values()[:, :3].tolist(), self._scores.tolist())
        arcs = [f"{source} {dest} {label} {score:g}" for (source, dest, label), score in rows]
        return text.spaced(text.nest([splits.tolist() for splits in layers_of(self.shape())], arcs))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedArc):
            return NotImplemented
        # Adding 0 turns a score of -0 into 0.
        ours, theirs = (RaggedArc(each._structure, each._labels, each._scores + 0).values() for each in (self, other))
        return self.shape() == other.shape() and torch.equal(ours, theirs)


def pack(arcs: RaggedArc) -> Tensor:
    """The matrix of one automaton; for a batch, one vector of n, 0, state offsets, arc offsets and then arcs."""
    structure, values = arcs._structure, arcs.values()
    if not structure.batched:
        return values
    offsets = [structure.state_splits, structure.fsa_arc_splits()]
    return torch.cat([values.new_tensor([structure.num_fsas, 0]), *offsets, values.flatten()])


def unpack(packed: Tensor) -> RaggedArc:
    """The inverse of `pack`, with the structure checked. Labels and scores are views of `packed`."""
    if packed.dtype != torch.int32:
        raise TypeError(f"arcs must be int32, not {packed.dtype}")
    if packed.ndim == 2 and packed.shape[1] == 4:
        rows, state_splits, sources = packed, None, packed[:, 0].contiguous()
        num_states = _count_states(rows)
    elif packed.ndim == 1:
        rows, state_splits, sources = _split_batch(packed)
        num_states = int(state_splits[-1])
    else:
        raise ValueError(f"arcs must have the shape [arcs, 4], or be a packed batch; got {list(packed.shape)}")
    if (unsorted := torch.cat([sources[:1] < 0, sources[1:] < sources[:-1]])).any():
        raise ValueError(f"arcs must be in order of source state from 0 up, but arc {first_true(unsorted)} is not")
    check_num_states(num_states, len(rows))
    dests = rows[:, 1].clone(memory_format=torch.contiguous_format)
    structure = Structure.of(state_splits, splits_from_ids(sources, num_states), dests).checked()
    return RaggedArc(structure, rows[:, 2], rows[:, 3].view(torch.float32))


def check_num_states(num_states: int, num_arcs: int) -> None:
    if num_states > 2 * num_arcs + _MAX_UNUSED_STATES:
        raise ValueError(f"{num_states:,} states are too many for {num_arcs:,} arcs; number the states without gaps")


def _count_states(rows: Tensor) -> int:
    """Where no arc has the label -1, a final state is added."""
    if len(rows) == 0:
        return 0
    return max(int(rows[:, 0].max()), int(rows[:, 1].max())) + (1 if (rows[:, 2] == -1).any() else 2)


def _split_batch(packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arcs, the state splits, and each arc's source numbered across the batch."""
    count = int(packed[0]) if len(packed) else -1
    header = 2 * count + 4
    if count < 0 or len(packed) < header or len(packed) != header + 4 * int(packed[header - 1]):
        raise ValueError("the length of a packed batch of automata does not match its header")
    state_splits = checked_shape([packed[2 : count + 3]]).row_splits(1)
    fsas = checked_shape([packed[count + 3 : header]]).row_ids(1)
    rows = packed[header:].reshape(-1, 4)
    if (outside := (rows[:, 0] < 0) | (rows[:, 0] >= gather(state_splits.diff(), fsas))).any():
        raise ValueError(f"arc {first_true(outside)} leaves a state that is out of range")
    return rows, state_splits, rows[:, 0] + gather(state_splits, fsas)
