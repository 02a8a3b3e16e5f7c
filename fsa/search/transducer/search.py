"""The whole search in one call, with the model as a callback."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fsa.core.columns import label_loop
from fsa.core.dense import checked_lengths
from fsa.core.files import FilePath
from fsa.core.fsa import Fsa
from fsa.search.transducer.config import RnntDecodingConfig
from fsa.search.transducer.fusion import Fusion
from fsa.search.transducer.lattices import check_log_probs
from fsa.search.transducer.streams import RnntDecodingStream, RnntDecodingStreams
from fsa.words.ngrams import NgramModel, load_lm
from fsa.words.ngrams.model import MODEL_SCALE
from fsa.words.tokens import Tokens
from ragged import RaggedShape
from ragged.arguments import checked_count
from ragged.indexes import MAX_ELEMENTS, needs_grad, splits_from_sizes
from ragged.launch import eager
from ragged.shape import regular_shape, shape_of


@eager
def transducer_search(
    model: Callable[[int, Tensor, Tensor], Tensor],
    lengths: Sequence[int] | Tensor,
    vocab_size: int,
    graph: Fsa | Sequence[Fsa] | None = None,
    *,
    lm: NgramModel | FilePath | None = None,
    tokens: Tokens | None = None,
    lm_scale: float = MODEL_SCALE,
    context_size: int = 2,
    beam: float = 20.0,
    max_states: int = 64,
    max_contexts: int = 8,
    allow_partial: bool = True,
    device: torch.device | str | None = None,
) -> Fsa:
    """The lattices of a transducer's beam search, for utterances of `lengths` frames.

    `model(frame, utterances, contexts)` returns (rows, vocab_size) log-probs, with the blank at 0. Row i
    is for frame `frame` of utterance `utterances[i]`, after the tokens `contexts[i]`: the last
    `context_size` of them, padded with 0 on the left. Both are int64. An utterance that has ended has no rows.

    `graph` is one graph for all, or one for each. The default allows any tokens, and is made on `device`,
    or else where `lengths` is. The limits are those of `RnntDecodingConfig`, and the lattices those of
    `RnntDecodingStreams.format_output`. Their scores are differentiable in the model's output.

    `beam`, `max_states` and `max_contexts` limit what is kept after each frame. With `allow_partial`, a path may end in
    any state of the graph. `vocab_size` counts the blank.

    `lm` is a language model over the tokens, or its file, whose scores are added at `lm_scale`. Its words are the names
    in `tokens`, or else the tokens' ids. The lattices then have its unscaled `token_lm_scores`.

    >>> import fsa
    >>> frames = torch.tensor([[[0.1, 0.2, 0.7], [0.8, 0.1, 0.1], [0.1, 0.6, 0.3]]]).log()
    >>> lattices = transducer_search(lambda frame, utterances, contexts: frames[utterances, frame], [3], 3)
    >>> fsa.get_aux_labels(fsa.shortest_path(lattices, use_double_scores=True))
    [[2, 1]]
    """
    num_frames = checked_lengths(lengths, None, "lengths").tolist()
    if checked_count(context_size, "context_size") > MAX_ELEMENTS:
        raise ValueError(f"context_size must be at most {MAX_ELEMENTS:,}, not {context_size:,}")
    config = RnntDecodingConfig(vocab_size, context_size, beam, max_states, max_contexts)
    if graph is None:
        where = torch.device(device or (lengths.device if isinstance(lengths, Tensor) else "cpu"))
        graph = label_loop(vocab_size - 1, where)
        graph.aux_labels = graph.labels.clone()
    streams = [RnntDecodingStream(each) for each in _one_each(graph, len(num_frames), device)]
    if not 0 <= lm_scale <= torch.finfo(torch.float32).max:
        raise ValueError(f"lm_scale must be a number from 0 up, and finite in float32, not {lm_scale}")
    fusion = None
    if lm is not None and streams:
        lm = (lm if isinstance(lm, NgramModel) else load_lm(lm)).to(streams[0].device)
        fusion = Fusion(lm, tokens, vocab_size, lm_scale)
        config.decoder_history_len = max(context_size, fusion.history)
    RnntDecodingStreams(streams, config)  # Errors in the graphs come now, with the utterances' own numbers.
    tape = _Tape(len(streams))
    for begin, end in itertools.pairwise(sorted({0, *num_frames})):
        active = [i for i, length in enumerate(num_frames) if length >= end]
        group = RnntDecodingStreams([streams[i] for i in active], config)
        group._numbers = active
        _search_frames(model, group, range(begin, end), tape, context_size, fusion)
        group.terminate_and_flush_to_streams()
    lattices = RnntDecodingStreams(streams, config).format_output(num_frames, allow_partial, *tape.joined())
    if fusion:
        fusion.finish(lattices, max(num_frames))
    return lattices


def _one_each(graph: Fsa | Sequence[Fsa], count: int, device: torch.device | str | None) -> list[Fsa]:
    if isinstance(graph, Fsa) and graph._structure.num_fsas == 1:
        return [graph.to(device or graph.device)] * count
    if len(graph) != count:
        raise ValueError(f"{count} utterances need one graph, or one each, but graph has {len(graph)}")
    graphs = [graph[i] for i in range(count)]
    return [each.to(device) if device and isinstance(each, Fsa) else each for each in graphs]


class _Tape:
    """The model's output at each frame, where it needs a gradient."""

    def __init__(self, num_utterances: int) -> None:
        self._num_utterances = num_utterances
        self._frames: list[tuple[Tensor, Tensor]] = []  # Each frame's utterances and log-probs, by row.
        self._has_gradient = False

    def add(self, utterances: Tensor, log_probs: Tensor) -> None:
        if not torch.is_grad_enabled():
            return
        if needs_grad(log_probs):
            self._has_gradient = True
        else:
            log_probs = log_probs.new_zeros(()).expand_as(log_probs)  # Only its place is needed.
        self._frames.append((utterances, log_probs))

    def joined(self) -> tuple[Tensor | None, RaggedShape | None]:
        if not self._has_gradient:
            return None, None
        sizes = torch.cat([utterances.bincount(minlength=self._num_utterances) for utterances, _ in self._frames])
        splits, total = splits_from_sizes(sizes)
        shape = regular_shape([len(self._frames), self._num_utterances], sizes.device)
        return torch.cat([log_probs for _, log_probs in self._frames]), shape.compose(shape_of([splits], total))


def _search_frames(
    model: Callable[[int, Tensor, Tensor], Tensor],
    group: RnntDecodingStreams,
    frames: range,
    tape: _Tape,
    context_size: int,
    fusion: Fusion | None,
) -> None:
    active = torch.tensor(group._numbers, dtype=torch.int64, device=group.device)
    for frame in frames:
        shape, contexts = group.get_contexts()
        utterances = active.index_select(0, shape.row_ids(1))
        if shape.numel():
            log_probs = model(frame, utterances.clone(), contexts[:, -context_size:].long())
            check_log_probs(log_probs, "the model's output", shape.numel(), group._table)
            if fusion:
                log_probs = fusion.fused(log_probs, contexts)
        else:
            log_probs = torch.empty((0, group._table.vocab_size), dtype=torch.float32, device=group.device)
        group.advance(log_probs)
        tape.add(utterances, log_probs)
