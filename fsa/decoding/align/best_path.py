"""The best path through each transcript, by the kernel in cuda/fsa/align.h."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from fsa.decoding.align.nodes import TranscriptNodes
from ragged.indexes import empty_ints, ranges, zero_ints
from ragged.launch import launch
from ragged.launch.signature import C_NAMES

FIRST_BEAM = 64.0
ALWAYS_PROVED, LOOKAHEAD = 30_000, 3000  # In frames; the kernel explains them.
# For each frame of speech in an unspelled word. Were it free, a path that stayed in the first one would lead the true
# path for ever, and the beam would have to span the whole transcript.
_UNSPELLED_COST = 1.5


def best_paths(
    nodes: TranscriptNodes,
    log_probs: Tensor,
    tops: Tensor,
    first_rows: Sequence[int],
    lengths: Sequence[int],
    exact: bool,
) -> tuple[Tensor, Tensor, list[bool]]:
    """[utterance][frame] the node that each frame reads (0 for a blank) and its label; and who has a path at all.

    `log_probs` is [row][class], and `tops` is each row's largest entry, which must be finite in the rows used.
    """
    device = log_probs.device
    if nodes.has_wildcards:
        unspelled = torch.maximum(tops - _UNSPELLED_COST, log_probs[:, nodes.blank])
        log_probs = torch.cat([log_probs, tops[:, None], unspelled[:, None]], 1)
    intervals, cells, bounds = [], [], []
    for frames, (start, end), step in zip(lengths, pairwise(nodes.splits), nodes.longest_steps):
        # Checkpoints take frames / interval whole layers, and a replay `interval` narrow ones. This evens the two.
        whole = end - start
        interval = math.ceil(max(1, math.sqrt(frames), (frames * whole / (2 * step)) ** (1 / 3)))
        checkpoints = -(-frames // interval)
        intervals.append(interval)
        cells.append(2 * ((2 + checkpoints) * whole + (interval + 1) * min(whole, interval * step + 2)))
        bounds.append(2 * (checkpoints + interval))

    def tensor(values: Sequence[int], dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=device)

    def doubles(count: int) -> Tensor:
        return torch.empty(count, dtype=torch.float64, device=device)

    tensors = nodes.tensors(device)
    path, found = zero_ints(sum(lengths), device), empty_ints(len(lengths), device)
    launch(
        f"Align<{C_NAMES[log_probs.dtype]}>",
        device,
        len(lengths),
        nodes=tensors,
        log_probs=log_probs,
        tops=tops,
        num_classes=log_probs.shape[1],
        blank=nodes.blank,
        first_beam=FIRST_BEAM,
        always_proved=max(lengths) if exact else ALWAYS_PROVED,
        lookahead=LOOKAHEAD,
        first_rows=tensor(first_rows),
        frame_splits=tensor([0, *accumulate(lengths)]),
        intervals=tensor(intervals),
        longest_steps=tensor(nodes.longest_steps),
        cell_splits=tensor([0, *accumulate(cells)], torch.int64),
        bound_splits=tensor([0, *accumulate(bounds)], torch.int64),
        cells=doubles(sum(cells)),
        peaks=doubles(len(path)),
        path_scores=doubles(len(path)),
        bounds=empty_ints(sum(bounds), device),
        path=path,
        found=found,
    )
    labels = tensors["labels"][path]
    if nodes.has_wildcards:
        rows = ranges(tensor([0, *accumulate(lengths)]), len(path), tensor(first_rows), 1)
        is_free, is_unspelled = labels == nodes.num_classes, labels > nodes.num_classes
        labels[is_free] = log_probs[rows[is_free], :-2].argmax(1).int()
        path[is_free] = nodes.first_of_wildcard(path[is_free], labels[is_free])
        labels[is_unspelled] = log_probs[rows[is_unspelled], :-2].argmax(1).int()
        path.masked_fill_(labels == nodes.blank, 0)
    return path, labels, found.bool().tolist()
