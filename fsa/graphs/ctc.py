"""The CTC topology."""

import operator

import torch

from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from ragged.indexes import check_size, count_up
from ragged.launch import eager


@eager
def ctc_topo(max_token: int, modified: bool = False, device: torch.device | str | None = None) -> Fsa:
    """A transducer from frames of tokens 0 to `max_token`, with 0 the blank, to the tokens that they collapse to.

    State i means that the last frame was token i, so the arcs number about max_token squared. The
    `modified` form has four arcs to a token, and lets equal tokens follow one another with no blank.
    """
    if operator.index(max_token) < 0:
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
