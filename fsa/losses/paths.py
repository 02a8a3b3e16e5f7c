"""The labels and scores of paths over frames. Paths are [utterance][path][step] -> arc, or -1 where there is none."""

import math

import torch
from torch import Tensor

from fsa.search.utterances import Utterances
from ragged import RaggedTensor
from ragged.indexes import count_up, first_true, gather, splits_from_sizes
from ragged.ops.reduce import sum_rows
from ragged.rows import select_rows
from ragged.shape import shape_of


def path_scores(utterances: Utterances, paths: Tensor, paths_each: int) -> Tensor:
    """[path] float64. The scores are added up again along each path, which is how autograd follows it."""
    graphs, splits, rows = utterances.graphs, utterances.step_splits, utterances.step_rows
    if paths_each != 1:
        (splits,), steps = select_rows([splits], count_up(utterances.count, paths.device).repeat_interleave(paths_each))
        rows = gather(rows, steps)
    labels = gather(graphs.labels, paths, -1)
    cells = (rows * utterances.num_classes + labels).masked_fill_(labels < 0, -1)
    frames = utterances.dense._log_probs.flatten()
    return sum_rows(splits, gather(graphs.scores, paths).double() + gather(frames, cells).double())


def frame_labels(utterances: Utterances, paths: Tensor, totals: Tensor, paths_each: int) -> RaggedTensor:
    """[path][frame] the label read, given each utterance's total."""
    on_host = totals.cpu()
    if (spoiled := on_host.isnan()).any():
        raise ValueError(f"utterance {first_true(spoiled)} has NaN or +inf in dense, or in the scores of its graph")
    sizes = torch.where(on_host == -math.inf, 0, utterances.dense._duration).repeat_interleave(paths_each)
    labels = gather(utterances.graphs.labels, paths, -1)
    splits, total = splits_from_sizes(sizes)
    return RaggedTensor(shape_of([splits.to(paths.device)], total), labels[labels >= 0])
