"""Losses that count the errors of a lattice's paths, each weighted by its probability."""

from collections.abc import Sequence
from typing import Literal, overload

import torch
from torch import Tensor

from fsa.algorithms.expectation import expected_cost
from fsa.algorithms.levels import levels_of
from fsa.algorithms.nbest import Nbest
from fsa.core.fsa import Fsa
from fsa.graphs.levenshtein import levenshtein_alignment, levenshtein_graph
from fsa.graphs.linear import label_rows
from fsa.losses.reduction import check_reduction, reduced
from ragged import RaggedTensor
from ragged.arguments import checked
from ragged.indexes import first_true, gather
from ragged.launch import eager

Rows = Sequence[Sequence[int]] | RaggedTensor | Tensor


def _references(rows: Rows, lattice: Fsa, name: str) -> RaggedTensor:
    rows = rows.tolist() if isinstance(rows, Tensor) else rows
    if not isinstance(rows, Sequence | RaggedTensor):
        raise TypeError(f"{name} must be a list of lists of labels, or a RaggedTensor, not {type(rows).__name__}")
    references, _ = label_rows(rows if len(rows) else RaggedTensor([[0]])[:0], lattice.device, name)
    if references.dim0 != (count := lattice._structure.num_fsas):
        raise ValueError(f"{name} needs a row for each of {count} lattices, but has {references.dim0}")
    return references


@overload
def mwer_loss(
    lattice: Fsa,
    ref_texts: Rows,
    nbest_scale: float = ...,
    num_paths: int = ...,
    temperature: float = ...,
    use_double_scores: bool = ...,
    reduction: Literal["sum", "mean"] = ...,
) -> Tensor: ...
@overload
def mwer_loss(
    lattice: Fsa,
    ref_texts: Rows,
    nbest_scale: float = ...,
    num_paths: int = ...,
    temperature: float = ...,
    use_double_scores: bool = ...,
    reduction: str = ...,
) -> Tensor | RaggedTensor: ...
@eager
def mwer_loss(
    lattice: Fsa,
    ref_texts: Rows,
    nbest_scale: float = 0.5,
    num_paths: int = 200,
    temperature: float = 1.0,
    use_double_scores: bool = True,
    reduction: str = "sum",
) -> Tensor | RaggedTensor:
    """The expected word errors of each `lattice` against its row of word ids in `ref_texts`, over a list of paths.

    The paths are drawn by `num_paths`, `nbest_scale` and `use_double_scores`, as for `Nbest.from_lattice`. Each
    contributes its edit distance from the reference, times its share of the list's probability, with scores divided by
    `temperature`. A `reduction` of "none" gives these as a RaggedTensor [utterance][path], "sum" adds them, and "mean"
    averages them over all paths.
    """
    check_reduction(reduction)
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, not {temperature}")
    texts = _references(ref_texts, lattice, "ref_texts")
    if (texts.values <= 0).any():
        raise ValueError(f"the labels of ref_texts must be 1 or more, but one is {texts.values.min()}")
    references = levenshtein_graph(texts)
    nbest = Nbest.from_lattice(lattice, num_paths, use_double_scores, nbest_scale)
    alignments = levenshtein_alignment(references, nbest.build_levenshtein_graphs(), nbest.shape.row_ids(1))
    errors = -alignments.get_tot_scores(True, False).round()
    scores = RaggedTensor(nbest.shape, nbest.fsa.get_tot_scores(True, False) / temperature)
    losses = (scores.softmax().values * errors).to(torch.float64 if use_double_scores else torch.float32)
    return RaggedTensor(nbest.shape, losses) if reduction == "none" else reduced(losses, reduction)


class MWERLoss(torch.nn.Module):
    """The minimum word error rate loss as a module. Its options are those of `mwer_loss`."""

    @checked
    def __init__(self, temperature: float = 1.0, use_double_scores: bool = True, reduction: str = "sum") -> None:
        super().__init__()
        check_reduction(reduction)
        self.temperature, self.use_double_scores, self.reduction = temperature, use_double_scores, reduction

    def forward(self, lattice: Fsa, ref_texts: Rows, nbest_scale: float, num_paths: int) -> Tensor | RaggedTensor:
        """The loss of a batch, with arguments as for `mwer_loss`."""
        options = self.temperature, self.use_double_scores, self.reduction
        return mwer_loss(lattice, ref_texts, nbest_scale, num_paths, *options)


@eager
def expected_error_loss(
    lattices: Fsa, alignments: Rows, *, attribute: str = "labels", reduction: str = "sum"
) -> Tensor:
    """The expected number of frames at which a path differs from the reference, over every path (sMBR).

    `lattices` come from a dense intersection, and `alignments` has a label for each of their frames. It is compared
    with the arcs' `labels`, or with another integer `attribute`, such as phones. A lattice with no path gives 0.

    `reduction` is "sum", "mean" or "none", over utterances.
    """
    check_reduction(reduction)
    structure, references = lattices._structure, _references(alignments, lattices, "alignments")
    levels = levels_of(structure, "expected_error_loss").level_of
    frames, members = gather(levels, structure.sources()), structure.fsa_of_arcs()
    if (skips := gather(levels, structure.batch_dests()) != frames + 1).any():
        raise ValueError(f"the paths of lattice {members[first_true(skips)]} do not all take one arc for each frame")
    splits, is_final = references.shape.row_splits(1), lattices.labels == -1
    lengths = gather(splits.diff(), members)
    if (misfit := torch.where(is_final, frames != lengths, frames >= lengths)).any():
        member = int(members[first_true(misfit)])
        raise ValueError(f"alignments[{member}] has {splits.diff()[member]} labels, but needs one for each frame")
    values = getattr(lattices, attribute, None)
    if not isinstance(values, Tensor) or values.shape != frames.shape or values.is_floating_point():
        raise ValueError(f"the attribute {attribute!r} must be a tensor with one integer for each arc")
    wanted = gather(references.values, (gather(splits, members) + frames).masked_fill_(is_final, -1))
    errors = expected_cost(lattices, (values != wanted) & ~is_final, lattices.scores.dtype == torch.float64)
    return reduced(errors, reduction)
