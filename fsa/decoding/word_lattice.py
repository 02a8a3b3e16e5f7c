"""Lattices with an arc for each word, as a type. Only this file knows the attributes that such an Fsa has."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.algorithms.host import built_from_host, to_host
from fsa.algorithms.paths import chains_along, k_best_paths
from fsa.algorithms.prune import prune
from fsa.algorithms.rewire import keep_arcs
from fsa.algorithms.shortest_path import shortest_path
from fsa.core.fsa import Fsa, assemble
from fsa.core.symbols import SymbolTable
from fsa.decoding.best_paths import NO_PATH, BestPath, WordRules, timed_path
from fsa.decoding.frame_lattices import FrameLattices, scaled
from fsa.words.vocabulary import Vocabulary
from ragged import RaggedTensor, _native
from ragged.indexes import count_up, gather, ranges, splits_from_sizes
from ragged.ops.reduce import sum_rows

# As in WordLatticeLimits of cuda/host/word_lattice.h. Speech needs less than 3 for each link.
FREE_WORK, WORK_PER_LINK, NARROWED_WAYS, SPELLINGS = 200_000, 12, 4, 8
# Below 1, since a network's frames are not independent, and paths' scores overstate its certainty.
POSTERIOR_SCALE = 0.5
# Further, for a word's other spellings, since a confidence also takes the doubt about its letters from its tokens.
SPELLING_SCALE = 1.0
_MANY_ARCS = 1 << 20


class FrameTree(NamedTuple):
    """The steps that the arcs read. An arc names its last node, and parents lead back to its first."""

    splits: Tensor  # [lattice + 1] each numbers its own nodes from 0
    parents: Tensor  # [node] or -1
    tokens: Tensor
    scores: Tensor  # The network's log-probabilities.
    durations: Tensor  # In frames: 1, except in a shortened pause.

    def of_member(self, i: int) -> FrameTree:
        begin, end = self.splits[i : i + 2].tolist()
        return FrameTree(self.splits.new_tensor([0, end - begin]), *(each[begin:end].clone() for each in self[1:]))

    def nodes_along(self, last_nodes: Tensor) -> Tensor:
        parents, nodes = self.parents.numpy(), []
        for node in reversed(last_nodes.tolist()):
            while node >= 0:
                nodes.append(node)
                node = int(parents[node])
        return self.parents.new_tensor(nodes[::-1])


@dataclass(frozen=True, eq=False)
class WordLattice:
    """An acyclic acceptor of words on the CPU, or a batch of them. docs/decoding.md lists its attributes."""

    fsa: Fsa
    tree: FrameTree

    @property
    def words(self) -> SymbolTable:
        return self.fsa.labels_sym

    @property
    def lm_scale(self) -> float:
        return self.fsa.lm_scale

    @property
    def am_scores(self) -> Tensor:
        return self.fsa.am_scores

    @property
    def lm_scores(self) -> Tensor:
        return self.fsa.lm_scores

    @property
    def scaled_scores(self) -> Tensor:
        """[arc] the part of its score that the LM scale multiplies."""
        return self.fsa.lm_scores + self.fsa.lexicon_scores

    @property
    def end_frames(self) -> Tensor:
        return self.fsa.end_frames

    @property
    def spelled_tokens(self) -> Tensor:
        """[arc] how many tokens spell its word, or 0 if the graph knew it."""
        return self.fsa.spelled_tokens

    def derived(self, fsa: Fsa) -> WordLattice:
        """What an algorithm has made of this one's Fsa."""
        return replace(self, fsa=fsa)

    def emptied(self) -> WordLattice:
        return self.derived(connect(keep_arcs(self.fsa, torch.zeros_like(self.fsa.labels, dtype=torch.bool))))

    def member(self, i: int, first_spelled: int) -> WordLattice:
        """With a table of its own words. Spelled ones are numbered as they come, so the batch leaves no trace."""
        fsa, names = self.fsa[i], self.words._id2sym
        labels = fsa.labels.tolist()
        spelled = dict.fromkeys(label for label in labels if label >= first_spelled)
        renumbered = {label: new for new, label in enumerate(spelled, first_spelled)}
        if renumbered:
            fsa.labels = fsa.labels.new_tensor(list(map(renumbered.get, labels, labels)))
        fsa.labels_sym = SymbolTable({renumbered.get(label, label): names[label] for label in set(labels) - {-1, 0}})
        return WordLattice(fsa, self.tree.of_member(i))

    def best_chains(self, k: int) -> WordLattice:
        """A batch with the best path of each of the `k` best word sequences."""
        return self.derived(chains_along(self.fsa, k_best_paths(self.fsa, k, distinct="labels")))

    def sentences(self) -> list[list[str]]:
        """The words of each of a batch of chains."""
        labels = RaggedTensor(self.fsa._structure.batch_shape.remove_axis(1), self.fsa.labels).remove_values_leq(0)
        return [[self.words[label] for label in row] for row in labels.tolist()]

    def totals(self) -> list[tuple[float, float, float]]:
        """The score, acoustic score and language model's score of each of a batch of chains."""
        splits, columns = self.fsa._structure.fsa_arc_splits(), (self.fsa.scores, self.am_scores, self.lm_scores)
        return list(zip(*(sum_rows(splits, column.detach().double()).tolist() for column in columns)))

    def best_path(self, rules: WordRules) -> tuple[list[str], BestPath]:
        best = self.derived(shortest_path(self.fsa))
        if best.fsa.num_arcs == 0:
            return [], NO_PATH
        nodes, tree = self.tree.nodes_along(best.fsa.last_nodes), self.tree
        steps = torch.cat([nodes, nodes.new_full((1,), -1)])
        frames, _ = splits_from_sizes(gather(tree.durations, nodes))
        columns = (
            gather(tree.tokens, steps, -1),
            gather(tree.scores, steps),
            frames,
            best.end_frames[best.fsa.labels > 0],
        )
        return best.sentences()[0], timed_path(best.totals()[0], *columns, rules)

    def posteriors(self, words: Sequence[Sequence[str]], frames: Sequence[np.ndarray]) -> list[Tensor]:
        """[lattice][word] the share of the paths that have the word at its frame. Each lattice's frames ascend."""
        fsa, sizes = self.fsa, list(map(len, words))
        scores = POSTERIOR_SCALE * fsa.scores.detach() - SPELLING_SCALE * _spelling_deficits(fsa)
        flattened = assemble(fsa._structure, fsa.labels, {"scores": scores}, {})
        shares = flattened.get_arc_post(use_double_scores=True, log_semiring=True).exp()
        # Times across the batch have the lattice's number in their high bits.
        times = torch.from_numpy(np.concatenate([(i << 32) + own.astype(np.int64) for i, own in enumerate(frames)]))
        bounds = fsa.start_frames, fsa.end_frames.maximum(fsa.start_frames + 1)
        origins = fsa._structure.fsa_of_arcs().long() << 32
        firsts, lasts = (torch.searchsorted(times, origins + each, out_int32=True) for each in bounds)
        splits, count = splits_from_sizes(lasts - firsts)
        arcs, covered = ranges(splits, count, None, 0), ranges(splits, count, firsts, 1)
        labels = fsa.labels.new_tensor([self.words._sym2id.get(word, -2) for word in chain(*words)])
        agrees = gather(fsa.labels, arcs) == gather(labels, covered)
        sums = shares.new_zeros(len(labels)).index_add_(0, covered, gather(shares, arcs) * agrees)
        return list(sums.clamp_(max=1).split(sizes))

    def with_lm_scores(self, new_scores: Tensor, weight: float, lm_scale: float) -> WordLattice:
        """With `weight` of each arc's language-model score from `new_scores`, and without what is then impossible."""
        old = self.fsa
        lm_scores = new_scores if weight == 1 else weight * new_scores + (1 - weight) * old.lm_scores
        others = old.scores - old.lm_scale * self.scaled_scores
        changed = {"lm_scores": lm_scores, "scores": others + scaled(lm_scores + old.lexicon_scores, lm_scale)}
        fsa = assemble(
            old._structure, old.labels, old._tensor_attr | changed, old._non_tensor_attr | {"lm_scale": lm_scale}
        )
        return self.derived(prune(fsa, math.inf))

    @staticmethod
    def from_version_1(fsa: Fsa) -> WordLattice:
        """There each arc listed its frames in full."""
        tokens, scores = fsa.frame_labels, fsa.frame_scores
        del fsa.frame_labels, fsa.frame_scores
        splits, parents = tokens.shape.row_splits(1), count_up(tokens.numel(), fsa.device) - 1
        parents[splits[:-1][splits.diff() > 0]] = -1
        fsa.last_nodes, fsa.last_nodes_filler = (splits[1:] - 1).masked_fill(splits.diff() == 0, -1), -1
        return WordLattice(
            fsa, FrameTree(splits[[0, -1]], parents, tokens.values, scores.values.float(), torch.ones_like(parents))
        )


def word_lattices(frames: FrameLattices, rules: WordRules, beam: float, lm_scale: float) -> WordLattice:
    """The word sequences of each frame lattice that are within `beam` of its best, as a batch."""
    frames, vocabulary = frames.cpu(), rules.vocabulary
    if len(frames.labels) > _MANY_ARCS:
        _native.release_free_memory()  # Ordering them took twice their size, and the peak is yet to come.
    built = _native.word_lattices(
        to_host(frames.structure, frames.labels, frames.scores),
        frames.output_splits.numpy(),
        frames.outputs.numpy(),
        frames.am_scores.numpy(),
        frames.lm_scores.numpy(),
        frames.lexicon_scores.numpy(),
        rules.roles.tolist(),
        vocabulary.unknown_word,
        vocabulary.first_piece,
        _native.WordLatticeLimits(beam, FREE_WORK, WORK_PER_LINK, NARROWED_WAYS, SPELLINGS),
    )
    if built.pop("num_narrowed"):
        message = "the network is unsure of so much that a word lattice keeps only the likeliest starts of each word"
        warnings.warn(f"{message}; the best path stands, and a lower lattice_beam avoids this", stacklevel=1)
    structure, labels = built_from_host(built.pop("built"), True, frames.structure.device)
    piece_splits, pieces = built.pop("spellings")
    parts = {name: torch.from_numpy(array) for name, array in built.items()}
    texts = vocabulary.spelled(pieces.tolist(), piece_splits[:-1].tolist(), piece_splits[1:].tolist())
    labels, table = _named(labels, parts["arc_spellings"], texts, vocabulary)
    state_steps = parts["state_steps"] + gather(frames.steps.splits, structure.fsa_of_states())
    state_frames = gather(frames.steps.frames, state_steps)
    tree = _frame_tree(frames, *(parts[f"node_{name}"] for name in ("splits", "parents", "arcs", "steps")))
    per_arc = {
        **{name: parts[name] for name in ("scores", "am_scores", "lm_scores", "lexicon_scores")},
        "start_frames": gather(state_frames, structure.sources()),
        "end_frames": gather(state_frames, structure.batch_dests()),
        "spelled_tokens": gather(torch.from_numpy(piece_splits).diff(), parts["arc_spellings"]).float(),
        "last_nodes": (parts["last_nodes"] - gather(tree.splits, structure.fsa_of_arcs())).clamp_(min=-1),
    }
    others = {"labels_sym": table, "lm_scale": lm_scale, "last_nodes_filler": -1}
    return WordLattice(_without_repeats(assemble(structure, labels, per_arc, others)), tree)


def _frame_tree(frames: FrameLattices, splits: Tensor, parents: Tensor, arcs: Tensor, steps: Tensor) -> FrameTree:
    """From nodes that are numbered across the batch, each with its arc of the frame lattice and its step."""
    own_parents = (parents - ranges(splits, len(parents), splits, 0)).clamp_(min=-1)
    durations = gather(frames.steps.frames.diff(), steps + ranges(splits, len(steps), frames.steps.splits, 0))
    return FrameTree(splits, own_parents, gather(frames.labels, arcs), gather(frames.am_scores, arcs), durations)


def _named(labels: Tensor, spellings: Tensor, texts: list[str], vocabulary: Vocabulary) -> tuple[Tensor, SymbolTable]:
    """The labels with an id for each spelled word, which is 0 if it has no text, and the table of all the words."""
    ids = {text: vocabulary.id_of(text) or new for new, text in enumerate(set(texts), vocabulary.first_piece) if text}
    known = labels[(labels > 0) & (spellings < 0)].unique().tolist()
    table = SymbolTable(dict(zip(known, vocabulary.names(known))) | {label: text for text, label in ids.items()})
    spelled = gather(labels.new_tensor([ids.get(text, 0) for text in texts]), spellings)
    return labels.where(spellings < 0, spelled), table


def _pairs_of_states(lattices: Fsa) -> Tensor:
    """[arc] a number that is equal for arcs between the same two states."""
    return lattices._structure.sources().long() << 32 | lattices._structure.dests


def _spelling_deficits(lattices: Fsa) -> Tensor:
    """[arc] how far a spelled word falls below the best spelling between the same two states, and else 0."""
    arcs, scores = lattices.spelled_tokens.nonzero().flatten(), lattices.scores.detach()
    own, pairs = scores[arcs], _pairs_of_states(lattices)[arcs].unique(return_inverse=True)[1]
    best = own.scatter_reduce(0, pairs, own, "amax", include_self=False)
    return torch.zeros_like(scores).index_copy_(0, arcs, (best[pairs] - own).nan_to_num_(0))


def _without_repeats(lattices: Fsa) -> Fsa:
    """Keep a word's best arc between two states. Posteriors would count the others, such as a boosted word's copy."""
    keys = _pairs_of_states(lattices).unique(return_inverse=True)[1] << 32 | (lattices.labels + 1)
    order = lattices.scores.argsort(descending=True, stable=True)
    keys, by_key = keys[order].sort(stable=True)
    keep = torch.ones_like(keys, dtype=torch.bool)
    keep[order[by_key][1:]] = keys[1:] != keys[:-1]
    return lattices if keep.all() else keep_arcs(lattices, keep)
