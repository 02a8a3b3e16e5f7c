"""Finished searches as one batch of lattices, which need not be sorted until someone asks for them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsa.core.attributes import GRAPH_ONLY, from_arc_map
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from fsa.search.history import Histories, passing_ints, uploaded
from fsa.search.utterances import Outcome
from ragged.indexes import check_size, empty_ints, gather, inverse, ranges, splits_from_ids, zero_ints
from ragged.launch import launch
from ragged.ops.sort import sort_keys_


class Links(NamedTuple):
    """The kernels' struct. Tokens and links are numbered across the batch, and within a step are in no order."""

    layer_splits: Tensor  # [layer + 1] -> token
    step_splits: Tensor  # [step + 1] -> link
    states: Tensor  # [token]
    sources: Tensor  # [link] -> token
    dests: Tensor  # [link] -> token
    arcs: Tensor  # [link] of the graph, or negative where `allow_partial` made it up
    acoustic: Tensor | None  # [link] float64
    additions: Tensor | None  # [link] the kernels' `Additions`, for a search with a composition


class Collected(NamedTuple):
    links: Links
    splits: np.ndarray  # [tokens, links][utterance + 1]
    widest: int  # The most links of any step.
    is_wide: bool  # Whether the frames were float64.

    @staticmethod
    def of(histories: Histories, batch: dict[str, Any], additions: Tensor | None, frames: Tensor | None) -> Collected:
        """`batch` must have all of the histories' steps. Nothing here waits for the device.

        `additions` are laid out as the pool's links. The acoustic scores come from the notes, if there are any, or
        else from `frames`, which are the batch's before they were rounded to float32.
        """
        device, count, progress = histories.device, histories.count, histories.progress
        splits, num_steps = np.zeros((2, count + 1), np.int64), int(histories.step_starts[-1])
        sizes = np.array([progress["num_tokens"], progress["num_links"]]) * (progress["outcome"] == Outcome.FINISHED)
        np.cumsum(sizes, 1, out=splits[:, 1:])
        num_tokens, num_links = check_size(int(splits[0, -1]), "states"), check_size(int(splits[1, -1]), "arcs")
        has_acoustic = histories.with_notes or frames is not None
        is_wide = frames is not None and frames.dtype == torch.float64
        new_splits = empty_ints if count else zero_ints  # With no utterance, no team writes the last.
        # The widest types come first, to be aligned.
        widths = 2 * has_acoustic, 0 if additions is None else additions.shape[1], 1, 1, 1
        parts = [*(width * num_links for width in widths), num_tokens]
        block = passing_ints(sum(parts), device)
        acoustic, own_additions, sources, dests, arcs, states = block.split_with_sizes(parts)
        links = Links(
            new_splits(num_steps + count + 1, device),
            new_splits(num_steps + 1, device),
            states,
            sources,
            dests,
            arcs,
            acoustic.view(torch.float64) if has_acoustic else None,
            None if additions is None else own_additions.view(num_links, widths[1]),
        )
        launch(
            "CollectHistories",
            device,
            count,
            batch=batch,
            histories=histories.arguments(),
            wide_log_probs=frames if is_wide else None,
            additions=additions,
            splits=uploaded(splits.astype(np.int32), device),
            out=links._asdict(),
        )
        return Collected(links, splits, int(progress["widest"].max(initial=0)), is_wide)

    def in_order(self) -> Lattices:
        """States go by frame and then by their numbers in the search, and arcs by their sources and graph arcs."""
        links, (num_states, num_arcs) = self.links, self.splits[:, -1].tolist()
        state_splits, arc_splits = (uploaded(row.astype(np.int32), links.arcs.device) for row in self.splits)
        # No layer has more tokens than links enter it.
        numbers = inverse(sort_keys_(links.layer_splits, links.states.clone(), self.widest), num_states)
        sources = gather(numbers, links.sources)
        # A graph's arcs ascend with their source already.
        keys = links.arcs.clone() if links.additions is None else (sources.long() << 32).add_(links.arcs)
        order = sort_keys_(links.step_splits, keys, self.widest)
        dests = gather(numbers, gather(links.dests, order)).sub_(ranges(arc_splits, num_arcs, state_splits, 0))
        structure = Structure.of(state_splits, splits_from_ids(gather(sources, order), num_states), dests)
        arcs = keys if links.additions is None else gather(links.arcs, order)
        acoustic, additions = (None if each is None else gather(each, order) for each in links[-2:])
        if acoustic is not None and not self.is_wide:
            acoustic = acoustic.float()
        return Lattices(structure, arcs.clamp_(min=-1), acoustic, additions)


class Lattices(NamedTuple):
    structure: Structure
    arc_map: Tensor
    acoustic: Tensor | None  # [arc]
    additions: Tensor | None  # [arc]

    def along(self, graphs: Fsa) -> Fsa:
        """With the graphs' attributes, and any acoustic scores. Additions come with a decoder's graph."""
        lattices = from_arc_map(graphs, self.structure, self.arc_map, GRAPH_ONLY)
        if self.additions is not None:
            total, lm = self.additions.view(torch.float32).unbind(1)
            lattices.scores, lattices.graph_scores = lattices.scores + total, lattices.graph_scores + total
            lattices.lm_scores = lattices.lm_scores + lm
        if self.acoustic is not None:
            lattices.scores = lattices.scores + self.acoustic
        return lattices
