"""From lattices with an arc for each frame to lattices with an arc for each word."""

import torch
from torch import Tensor

from fsa.algorithms.expand import expand_ragged_attributes
from fsa.algorithms.prune import prune
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.algorithms.rewire import keep_arcs
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.vocabulary import Vocabulary
from ragged import RaggedTensor, from_row_lengths
from ragged.indexes import gather, true_positions


def _listed(values: Tensor, present: Tensor) -> RaggedTensor:
    """A row for each arc, of its value or of nothing. Removing epsilons joins such rows."""
    return from_row_lengths(values[present], present.int())


def _word_ids(frames: Fsa, vocabulary: Vocabulary, beam: float) -> Fsa:
    """Acceptors of word ids, from lattices that have `am_scores`. Float attributes are summed over each word.

    All unknown words share one id here, so spellings that end on the same arc keep only the best.
    """
    frames.scores = frames.scores.double()  # Paths are compared as `shortest_path` would compare them.
    if isinstance(frames.aux_labels, RaggedTensor):
        frames.aux_labels = frames.aux_labels.remove_values_leq(0)
    else:
        frames.aux_labels = _listed(frames.aux_labels, frames.aux_labels > 0)
    links, arc_map = expand_ragged_attributes(frames, ret_arc_map=True)

    # A word's arc ends with the link that has its id. That link may have no frame, or begin the next word.
    tokens, outputs = gather(frames.labels, arc_map, -1), links.aux_labels
    silent = torch.isin(tokens, tokens.new_tensor(vocabulary.silent_tokens))
    overruns = (outputs == vocabulary.unknown_word) & ~silent & (tokens >= 0)
    del links.aux_labels
    links.frame_labels, links.frame_scores = _listed(tokens, tokens >= 0), _listed(links.am_scores, tokens >= 0)
    links.overruns = overruns.float()
    links.pieces = _listed(outputs - vocabulary.first_piece, outputs >= vocabulary.first_piece)
    links.spelled_tokens = (outputs >= vocabulary.first_piece).float()
    links.labels = outputs.masked_fill(outputs >= vocabulary.first_piece, 0)
    words = prune(remove_epsilon(links), beam)

    # All the paths to a state have read equally many frames.
    scores, words.scores = words.scores, words.frame_labels.shape.row_lengths().double()
    read = words.get_forward_scores(use_double_scores=True, log_semiring=False).int()
    words.scores = scores
    read[words._structure.batch_dests()[words.overruns > 0]] -= 1
    del words.overruns
    words.start_frames = gather(read, words._structure.sources())
    words.end_frames = gather(read, words._structure.batch_dests())
    return words


def word_lattices(frames: Fsa, vocabulary: Vocabulary, beam: float) -> list[Fsa]:
    """An acceptor of words for each of a batch of lattices that have `am_scores`, with a table of its own words."""
    words = _word_ids(frames, vocabulary, beam)
    return [_without_repeats(_name_words_(words[i], vocabulary)) for i in range(len(words))]


def _without_repeats(lattice: Fsa) -> Fsa:
    """Keep a word's best arc between two states. Posteriors would count the others, such as a boosted word's copy."""
    ends = lattice._structure.sources().long() << 32 | lattice._structure.dests
    keys = ends.unique(return_inverse=True)[1] << 32 | (lattice.labels + 1)
    order = lattice.scores.argsort(descending=True, stable=True)
    keys, by_key = keys[order].sort(stable=True)
    keep = torch.ones_like(keys, dtype=torch.bool)
    keep[order[by_key][1:]] = keys[1:] != keys[:-1]
    return lattice if keep.all() else keep_arcs(lattice, keep)


def _name_words_(lattice: Fsa, vocabulary: Vocabulary) -> Fsa:
    """Each spelled word gets an id."""
    spelled = true_positions(lattice.labels == vocabulary.unknown_word)
    known = set(lattice.labels.tolist()) - {-1, 0, vocabulary.unknown_word}
    table = SymbolTable({label: vocabulary.word(label) for label in known})
    if len(spelled):
        table._next_available_id = vocabulary.first_piece
        texts = map(vocabulary.spelled, lattice.pieces[spelled].tolist())
        ids = [table.add(text, vocabulary.id_of(text)) if text else 0 for text in texts]
        lattice.labels[spelled] = lattice.labels.new_tensor(ids)
    del lattice.pieces
    lattice.labels_sym = table
    return lattice
