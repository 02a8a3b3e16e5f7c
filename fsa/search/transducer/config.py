"""The settings of a transducer search."""

import dataclasses
import numbers

from fsa.search.utterances import checked_beam
from ragged.arguments import checked_count
from ragged.indexes import MAX_ELEMENTS


@dataclasses.dataclass
class RnntDecodingConfig:
    """The sizes of the model, and what the search keeps of each stream after each frame.

    `vocab_size` counts the blank, token 0. A context is the last `decoder_history_len` tokens other
    than blanks. Of the (graph state, context) pairs within `beam` of the best, the search keeps the
    best `max_states`, and of those the ones in the best `max_contexts` contexts.
    """

    vocab_size: int
    decoder_history_len: int
    beam: float
    max_states: int
    max_contexts: int

    def __post_init__(self) -> None:
        checked_sizes(self)
        checked_limits(self)


def checked_sizes(config: RnntDecodingConfig) -> tuple[int, int]:
    """The size of the vocabulary and the length of a context."""
    for name in ("vocab_size", "decoder_history_len"):
        if checked_count(getattr(config, name), name) > MAX_ELEMENTS:
            raise ValueError(f"{name} must be at most {MAX_ELEMENTS:,}, not {getattr(config, name):,}")
    return int(config.vocab_size), int(config.decoder_history_len)


def checked_limits(config: RnntDecodingConfig) -> dict[str, float]:
    """The kernel's `RnntLimits`."""
    if not isinstance(config.beam, numbers.Real):
        raise TypeError(f"beam must be a number, not {config.beam!r}")
    return {
        "beam": checked_beam(config.beam, "beam"),
        "max_states": min(checked_count(config.max_states, "max_states"), MAX_ELEMENTS),
        "max_contexts": min(checked_count(config.max_contexts, "max_contexts"), MAX_ELEMENTS),
    }
