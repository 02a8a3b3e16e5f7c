"""What a search leaves for the decoder: lattices with an arc for each frame, whose scores can be told apart."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.decoding.graph import DecodingGraph
from fsa.search.collected import Collected
from ragged import RaggedTensor
from ragged.indexes import count_up

_LEAST_SCALE = 1e-30  # Smaller ones may round to 0 in float32.


def scaled(scores: Tensor, scale: float) -> Tensor:
    """What is impossible stays so at a scale of 0."""
    return scores * scale if scale > _LEAST_SCALE else scores.where(scores.isinf(), scores * scale)


@torch.no_grad()
def for_search(graph: DecodingGraph, lm_scale: float, word_bonus: float) -> Fsa:
    """The graph as it is searched, with only the attributes that its lattices need."""
    unscaled, outputs = graph.acceptor.scores.to(torch.float32, copy=True), graph.outputs
    scores = scaled(unscaled, lm_scale)
    if word_bonus:
        is_word = ((outputs > 0) & (outputs < graph.vocabulary.first_piece)).to(torch.float32)
        scores += word_bonus * (is_word.sum() if isinstance(is_word, RaggedTensor) else is_word)
    if graph.boost_scores is not None:
        scores += graph.boost_scores
    per_arc = {"scores": scores, "graph_scores": scores, "lm_scores": unscaled, "aux_labels": outputs}
    if graph.lexicon_scores is not None:
        per_arc["lexicon_scores"] = graph.lexicon_scores.detach().float().contiguous()
    return assemble(graph.acceptor._structure, graph.acceptor.labels, per_arc, {})


class Steps(NamedTuple):
    """An utterance of T frames is searched in T + 1 steps, or fewer where its pauses are shortened."""

    splits: Tensor  # [utterance + 1]
    frames: Tensor  # [step] the first frame that it reads; for a last step, T


class FrameLattices(NamedTuple):
    """A batch whose states are numbered by step. The columns have an entry for each arc."""

    structure: Structure
    steps: Steps
    labels: Tensor
    scores: Tensor  # float64; the others are float32, and unscaled
    am_scores: Tensor
    lm_scores: Tensor
    lexicon_scores: Tensor
    output_splits: Tensor  # [arc + 1]
    outputs: Tensor  # Labels of the vocabulary.

    def cpu(self) -> FrameLattices:
        steps = Steps(*(each.cpu() for each in self.steps))
        return FrameLattices(self.structure.to("cpu"), steps, *(column.cpu() for column in self[2:]))


class Searched(NamedTuple):
    """What a search leaves. Best paths are read from it as it is."""

    collected: Collected
    graph: Fsa  # From `for_search`.
    steps: Steps

    def arcs(self) -> dict[str, Any]:
        """The kernels' `GraphArcs`."""
        columns, outputs = self.graph._tensor_attr, self.graph.aux_labels
        is_ragged = isinstance(outputs, RaggedTensor)
        return {
            "labels": self.graph.labels,
            **{name: columns.get(name) for name in ("scores", "lm_scores", "lexicon_scores")},
            "output_splits": outputs.shape.row_splits(1) if is_ragged else None,
            "outputs": outputs.values if is_ragged else outputs,
        }

    def frame_lattices(self) -> FrameLattices:
        ordered = self.collected.in_order()
        lattices = ordered.along(self.graph)
        scores, lm_scores, outputs = lattices.scores, lattices.lm_scores, lattices.aux_labels
        if hasattr(lattices, "lexicon_scores"):
            lexicon_scores = lattices.lexicon_scores
            lm_scores = lm_scores - lexicon_scores
        else:
            lexicon_scores = torch.zeros_like(lm_scores)
        if isinstance(outputs, RaggedTensor):
            rows = outputs.shape.row_splits(1), outputs.values
        else:
            rows = count_up(len(outputs) + 1, outputs.device), outputs
        assert ordered.acoustic is not None
        parts = ordered.acoustic.float(), lm_scores, lexicon_scores
        return FrameLattices(lattices._structure, self.steps, lattices.labels, scores.double(), *parts, *rows)
