"""The CTC topology, and the CTC graphs of transcripts."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np
import torch

from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from ragged import RaggedTensor, _native
from ragged.indexes import MAX_ELEMENTS, as_ints, check_size, count_up
from ragged.launch import eager


@eager
def ctc_topo(max_token: int, modified: bool = False, device: torch.device | str | None = None) -> Fsa:
    """A transducer from frames of tokens 0 to `max_token`, with 0 the blank, to the tokens that they collapse to.

    State i means that the last frame was token i, so the arcs number about max_token squared. The
    `modified` form has four arcs to a token, and lets equal tokens follow one another with no blank.

    The result is on `device`, by default the CPU.
    """
    if (max_token := operator.index(max_token)) < 0:  # A NumPy integer would overflow in the size.
        raise ValueError(f"max_token must be 0 or more, not {max_token}")
    check_size(4 * max_token + 2 if modified else (max_token + 1) * (max_token + 2), "arcs")
    final_state = max_token + 1
    states = count_up(final_state + 1, torch.device(device or "cpu"))
    labels = states.masked_fill(states == final_state, -1)  # [state] the label that enters it
    if modified:
        tokens, zeros = states[1:-1], torch.zeros_like(states[1:-1])
        sources = torch.cat([states.new_zeros(2 * max_token + 2), tokens.repeat_interleave(2)])
        dests = torch.cat([states.new_zeros(final_state), states[1:], torch.stack([tokens, zeros], 1).flatten()])
        labels = torch.cat([labels[:-1], labels[1:], tokens.repeat_interleave(2)])
        aux_labels = labels.masked_fill(sources != 0, 0)
    else:
        sources = states[:-1].repeat_interleave(len(states))
        dests, labels = states.repeat(final_state), labels.repeat(final_state)
        aux_labels = labels.masked_fill(sources == dests, 0)
    return from_columns(final_state + 1, sources, dests, labels, {"aux_labels": aux_labels})


@eager
def ctc_graph(
    symbols: Sequence[Sequence[int]] | RaggedTensor,
    modified: bool = False,
    device: torch.device | str | None = None,
    *,
    blank: int = 0,
) -> Fsa:
    """A batch of CTC graphs, one for each row of token ids in `symbols`. Give it to `ctc_loss` or `dense_tot_scores`.

    Each accepts the frames that collapse to its transcript, and has the tokens as `aux_labels`. State 2i is the blank
    before token i, and state 2i + 1 is that token. The `modified` form needs no blank between equal tokens. Since 0 is
    epsilon in `aux_labels`, token 0 goes there by the number of the `blank`. The default `device` is that of a
    RaggedTensor, or else the CPU.

    >>> ctc_graph([[5]]).labels.tolist()
    [0, 5, 0, 5, -1, 0, -1]
    """
    if not 0 <= (blank := operator.index(blank)) <= MAX_ELEMENTS:
        raise ValueError(f"blank must be the index of a class, not {blank}")
    tokens, sizes = _flat_tokens(symbols)
    check_size(5 * len(tokens) + 2 * len(sizes), "arcs")
    if blank and (tokens == blank).any():  # As in k2, a transcript may hold 0 even where that is the blank.
        raise ValueError(f"symbols holds the blank, {blank}")
    built, aux_labels = _native.ctc_graphs(tokens, sizes, modified, blank)
    state_splits, arc_splits, dests, labels = map(torch.from_numpy, built)
    scores = torch.zeros(len(aux_labels), dtype=torch.float32, device="cpu")
    per_arc = {"scores": scores, "aux_labels": torch.from_numpy(aux_labels)}
    graphs = assemble(Structure.of(state_splits, arc_splits, dests), labels, per_arc, {})
    device = device or (symbols.device if isinstance(symbols, RaggedTensor) else None)
    return graphs.to(device) if device else graphs


def _flat_tokens(symbols: Sequence[Sequence[int]] | RaggedTensor) -> tuple[np.ndarray, list[int]]:
    """The tokens of all the transcripts, and how many each has."""
    if isinstance(symbols, RaggedTensor):
        if symbols.num_axes != 2:
            raise ValueError(f"symbols must be [transcript][token], but has {symbols.num_axes} axes")
        tokens = as_ints(symbols.values, "symbols").cpu().numpy().astype(np.int64)
        sizes = symbols.shape.row_splits(1).diff().tolist()
    else:
        try:
            symbols = list(symbols)
            sizes = list(map(len, symbols))
            tokens = np.fromiter(map(operator.index, itertools.chain.from_iterable(symbols)), np.int64)
        except (TypeError, OverflowError) as error:
            raise TypeError(f"symbols must be a list of lists of token ids, or a RaggedTensor: {error}") from error
    if sum(sizes) != len(tokens):
        raise TypeError("symbols must be a list of lists of token ids, or a RaggedTensor")
    if np.count_nonzero(wrong := tokens >> 31):
        raise ValueError(f"symbols must be from 0 to {MAX_ELEMENTS}, but one is {tokens[wrong != 0][0]}")
    return tokens, sizes
