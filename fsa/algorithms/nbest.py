"""Lists of hypotheses."""

import math
import operator

import torch

from fsa.algorithms.expand import invert
from fsa.algorithms.intersect import intersect_device
from fsa.algorithms.paths import chains_along, k_best_paths, random_paths
from fsa.algorithms.self_loops import add_epsilon_self_loops, remove_epsilon_self_loops
from fsa.algorithms.shortest_path import chain_acceptors, shortest_path
from fsa.core.attribute_store import per_arc_attribute
from fsa.core.batch import index_fsa
from fsa.core.fsa import Fsa, assemble
from fsa.core.maps import values_along
from ragged import RaggedShape, RaggedTensor
from ragged.indexes import check_size, count_up, gather
from ragged.launch import eager
from ragged.shape import regular_shape


def _word_attribute(fsa: Fsa) -> str:
    return "aux_labels" if hasattr(fsa, "aux_labels") else "labels"


class Nbest:
    """Several paths for each utterance.

    `fsa` is a batch of chains, and `shape` groups them as [utterance][path]. `kept_path`, where it is
    known, is [path][arc] of the lattice that they came from. Words are `aux_labels`, or else `labels`.
    """

    def __init__(self, fsa: Fsa, shape: RaggedShape, kept_path: RaggedTensor | None = None) -> None:
        if not (isinstance(fsa, Fsa) and isinstance(shape, RaggedShape)):
            raise TypeError(
                f"Nbest takes an Fsa and a RaggedShape, not {type(fsa).__name__} and {type(shape).__name__}"
            )
        if len(fsa.shape) != 3 or shape.num_axes != 2 or shape.numel() != len(fsa):
            raise ValueError("fsa must be a batch, and shape [utterance][path] with an element for each of its members")
        self.fsa, self.shape, self.kept_path = fsa, shape, kept_path

    def __str__(self) -> str:
        return f"Nbest(num_seqs:{self.shape.dim0}, num_fsas:{len(self.fsa)})"

    @staticmethod
    def _along(lattice: Fsa, paths: RaggedTensor) -> "Nbest":
        return Nbest(chains_along(lattice, paths), paths.shape.get_layer(0), paths.remove_axis(0))

    @staticmethod
    @eager
    def from_lattice(lattice: Fsa, num_paths: int, use_double_scores: bool = True, nbest_scale: float = 0.5) -> "Nbest":
        """One path for each word sequence among `num_paths` of each `lattice`, with its scores times `nbest_scale`.

        They are drawn as for `random_paths`.
        """
        if not math.isfinite(nbest_scale):
            raise ValueError(f"nbest_scale must be finite, not {nbest_scale}")
        scores = lattice.scores.detach()
        scores = scores.where(scores.isinf(), scores * nbest_scale)
        scaled = assemble(lattice._structure, lattice.labels, {"scores": scores}, {})
        paths = random_paths(scaled, use_double_scores, num_paths)
        words = values_along(getattr(lattice, _word_attribute(lattice)), paths)
        distinct, _, kept = words.unique(need_new2old_indexes=True)
        rows = paths.remove_axis(0)[kept]
        return Nbest._along(lattice, RaggedTensor(distinct.shape.get_layer(0).compose(rows.shape), rows.values))

    @staticmethod
    @eager
    def best(lattice: Fsa, k: int) -> "Nbest":
        """Exactly the `k` best word sequences of each `lattice` in a batch, best first, each by its best path."""
        return Nbest._along(lattice, k_best_paths(lattice, k, distinct=_word_attribute(lattice)))

    def _arcs(self) -> RaggedTensor:
        """[path][arc]"""
        return RaggedTensor(self.fsa._structure.shape.remove_axis(1), count_up(self.fsa.num_arcs, self.fsa.device))

    def _words(self) -> RaggedTensor:
        return values_along(getattr(self.fsa, _word_attribute(self.fsa)), self._arcs())

    @eager
    def words(self) -> RaggedTensor:
        """[utterance][path][word] the word ids along each path, without 0 and -1."""
        words = self._words()
        return RaggedTensor(self.shape.compose(words.shape), words.values)

    @eager
    def total_scores(self, name: str = "scores") -> RaggedTensor:
        """[utterance][path] the sum of the float attribute `name`, such as `scores` or `lm_scores`."""
        if name == "scores":
            return RaggedTensor(self.shape, self.fsa.get_tot_scores(self.fsa.scores.dtype == torch.float64, False))
        return RaggedTensor(self.shape, self._arcs().with_values(per_arc_attribute(self.fsa, name)).sum())

    @eager
    def top_k(self, k: int) -> "Nbest":
        """The `k` best paths of each utterance, best first. One with fewer repeats its last, or has empty ones."""
        if operator.index(k) < 0:
            raise ValueError(f"k must be 0 or more, not {k}")
        check_size(k * self.shape.dim0, "paths")
        order = self.total_scores().detach().sort_(descending=True, need_new2old_indexes=True)
        assert order is not None
        splits = self.shape.row_splits(1)[:, None]
        positions = (splits[:-1] + count_up(k, splits.device)).minimum(splits[1:] - 1)
        chosen = gather(order, positions.masked_fill_(positions < splits[:-1], -1).flatten(), -1)
        kept_path = None if self.kept_path is None else self.kept_path[chosen]
        return Nbest(index_fsa(self.fsa, chosen), regular_shape([self.shape.dim0, k], splits.device), kept_path)

    @eager
    def intersect(self, lats: Fsa) -> "Nbest":
        """For each path, the best one with the same words in its utterance's lattice in `lats`, or an empty automaton.

        The result has the lattice's scores and attributes. Where this list or the lattices have no `aux_labels`, their
        `labels` are matched instead.
        """
        if len(lats.shape) != 3 or len(lats) != self.shape.dim0:
            raise ValueError(f"lats must be a batch with a lattice for each of {self.shape.dim0} utterances")
        by_words = hasattr(self.fsa, "aux_labels") and hasattr(lats, "aux_labels")
        wanted = self._words() if by_words else values_along(self.fsa.labels, self._arcs())
        loops = add_epsilon_self_loops(chain_acceptors(wanted))
        matches = intersect_device(invert(lats) if by_words else lats, loops, self.shape.row_ids(1))
        best = shortest_path(remove_epsilon_self_loops(matches))
        return Nbest(best.invert_() if by_words else best, self.shape)

    def build_levenshtein_graphs(self) -> Fsa:
        """A `levenshtein_graph` of each path's words."""
        from fsa.graphs.levenshtein import levenshtein_graph  # A later folder, so imported when called.

        return levenshtein_graph(self._words())
