"""The best path of each utterance, with its words and their times, by the kernels in cuda/fsa/best_words.h."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsa.decoding.frame_lattices import Searched
from fsa.decoding.spans import Span, token_runs
from fsa.search.history import passing_ints
from fsa.words.token_texts import WORD_PIECE_MARK
from fsa.words.vocabulary import Vocabulary
from ragged.indexes import empty_ints
from ragged.launch import kernel_enum, launch, teams_for

_Role = kernel_enum("TokenRole")
_MOST_ROLES = 1 << 24  # A table is as long as the highest id that has a role, which a damaged graph can claim.
_NUMPY_TYPES = {torch.int32: np.int32, torch.float32: np.float32, torch.float64: np.float64}


class WordRules:
    """A vocabulary as kernels take it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._on_device: dict[torch.device, Tensor] = {}

    @cached_property
    def roles(self) -> np.ndarray:
        """[token] bits of the kernels' `TokenRole`."""
        names = self.vocabulary.texts
        having = {
            _Role.SILENT: self.vocabulary.silent_tokens,
            _Role.STARTS_WORD: [token for token, name in names.items() if name.startswith(WORD_PIECE_MARK)],
            _Role.UNWRITTEN: [token for token, name in names.items() if not name.strip(WORD_PIECE_MARK)],
        }
        having = {role: [token for token in tokens if 0 <= token < _MOST_ROLES] for role, tokens in having.items()}
        roles = np.zeros(1 + max(max(tokens, default=0) for tokens in having.values()), np.uint8)
        for role, tokens in having.items():
            roles[tokens] |= int(role)
        return roles

    def argument(self, device: torch.device) -> dict[str, Any]:
        if device not in self._on_device:
            self._on_device[device] = torch.from_numpy(self.roles).to(device)
        fields = ("blank", "unknown_word", "first_piece", "marks_word_ends")
        return {"roles": self._on_device[device], **{name: getattr(self.vocabulary, name) for name in fields}}

    def __reduce__(self) -> tuple[Any, ...]:
        return WordRules, (self.vocabulary,)


class BestPath(NamedTuple):
    """One utterance's, on the host. With no path its scores are -inf, and it has no steps."""

    scores: tuple[float, float, float]  # The total, the acoustic score and the language model's.
    tokens: np.ndarray  # [step]
    token_scores: np.ndarray  # [step]
    frames: np.ndarray  # [step] the first that it reads
    arc_ends: np.ndarray  # [word] the frame at which its arc of the word lattice ends
    starts: np.ndarray  # [word]
    ends: np.ndarray  # [word]
    weakest: np.ndarray  # [word] the log of its lowest token confidence

    def token_spans(self, vocabulary: Vocabulary) -> list[Span]:
        """A confidence is the token's highest probability."""
        ids, starts, ends = (each.tolist() for each in token_runs(torch.from_numpy(self.tokens[:-1]), vocabulary.blank))
        scores, frames = self.token_scores.tolist(), self.frames.tolist()
        return [
            Span(name, frames[start], frames[end], math.exp(min(max(scores[start:end]), 0)))
            for name, start, end in zip(vocabulary.token_names(ids), starts, ends)
        ]

    def middles(self) -> np.ndarray:
        """[word] the frame of its arc that is nearest to the middle of its span."""
        arc_starts = np.concatenate([[0], self.arc_ends])[:-1]
        return np.maximum(np.minimum((self.starts + self.ends) // 2, self.arc_ends - 1), arc_starts)


NO_PATH = BestPath((-math.inf, -math.inf, -math.inf), *[np.zeros(0, np.int32)] * 7)


class _Parcel:
    """Tensors that share one block of memory, so that they reach the host in one copy."""

    def __init__(self, device: torch.device, **parts: tuple[torch.dtype, int]) -> None:
        """The widest dtype must come first, to be aligned."""
        sizes = [dtype.itemsize // 4 * size for dtype, size in parts.values()]
        self._dtypes, self._ends = {name: dtype for name, (dtype, _) in parts.items()}, list(accumulate(sizes))
        self._block = empty_ints(self._ends[-1], device)
        self._parts = dict(zip(parts, self._block.split_with_sizes(sizes)))

    def tensors(self, *names: str) -> dict[str, Tensor]:
        parts, dtypes = self._parts, self._dtypes
        return {name: parts[name] if dtypes[name] is torch.int32 else parts[name].view(dtypes[name]) for name in names}

    def fetched(self) -> dict[str, np.ndarray]:
        block, places = self._block.cpu().numpy(), zip([0, *self._ends], self._ends, self._dtypes.items())
        return {name: block[begin:end].view(_NUMPY_TYPES[dtype]) for begin, end, (name, dtype) in places}


def _time_words(paths: dict[str, Any], rules: WordRules, times: dict[str, Tensor]) -> None:
    device = paths["frames"].device
    teams = teams_for(len(paths["num_words"]), device)
    launch("TimeWords", device, teams, paths=paths, rules=rules.argument(device), **times)


class BestPaths:
    """Those of a batch. They are found on the lattices' device, at a cost in calls that the batch does not change."""

    def __init__(self, searched: Searched, rules: WordRules) -> None:
        self._room = 1  # Words, and pieces, for each step. Only an unusual graph puts out more.
        while True:
            found = self._found = self._search(searched, rules)
            self._splits = found["step_splits"].astype(np.int64)
            needed = np.maximum(found["num_words"], found["num_pieces"]) / np.diff(self._splits)
            if needed.max(initial=0) <= self._room:
                break
            self._room = math.ceil(needed.max())
        self.words = self._named_words(rules.vocabulary)  # [utterance][word]

    def _search(self, searched: Searched, rules: WordRules) -> dict[str, np.ndarray]:
        links, steps = searched.collected.links, searched.steps
        device, count, num_steps = steps.frames.device, steps.splits.numel() - 1, steps.frames.numel()
        by_step, by_word = (torch.int32, num_steps), (torch.int32, self._room * num_steps)
        parcel = _Parcel(
            device,
            path_scores=(torch.float64, 3 * count),
            token_scores=(torch.float32, num_steps),
            weakest=(torch.float32, by_word[1]),
            step_splits=(torch.int32, count + 1),
            **dict.fromkeys(("num_words", "num_pieces"), (torch.int32, count)),
            **dict.fromkeys(("frames", "tokens"), by_step),
            **dict.fromkeys(("word_steps", "words", "piece_ends", "pieces", "starts", "ends"), by_word),
        )
        names = ("step_splits", "frames", "tokens", "token_scores", "num_words", "num_pieces", "word_steps")
        paths: dict[str, Any] = {"room": self._room, **parcel.tensors(*names)}
        paths["step_splits"].copy_(steps.splits)
        paths["frames"].copy_(steps.frames)
        launch(
            "BestWords",
            device,
            count,
            links=links._asdict(),
            is_wide=searched.collected.is_wide,
            graph=searched.arcs(),
            rules=rules.argument(device),
            totals=passing_ints(2 * links.arcs.numel(), device).view(torch.float64),
            best_links=torch.empty_like(links.states),
            path_links=empty_ints(num_steps, device),
            paths=paths,
            **parcel.tensors("path_scores", "words", "piece_ends", "pieces"),
        )
        _time_words(paths, rules, parcel.tensors("starts", "ends", "weakest"))
        return parcel.fetched()

    def _named_words(self, vocabulary: Vocabulary) -> list[list[str]]:
        found, firsts = self._found, self._room * self._splits[:-1]
        counts = found["num_words"]
        word_splits = np.concatenate([[0], counts.cumsum()])
        positions = np.arange(word_splits[-1]) - np.repeat(word_splits[:-1], counts)  # [word] within its utterance
        own_firsts = np.repeat(firsts, counts)
        labels, piece_ends = (found[name][own_firsts + positions] for name in ("words", "piece_ends"))
        words = np.array(vocabulary.names(labels.tolist()), object)
        if (is_spelled := labels == vocabulary.unknown_word).any():
            sizes = (piece_ends - np.roll(piece_ends, 1) * (positions > 0))[is_spelled]
            ends = sizes.cumsum()
            places = np.arange(ends[-1]) + np.repeat((own_firsts + piece_ends)[is_spelled] - ends, sizes)
            words[is_spelled] = vocabulary.spelled(
                found["pieces"][places].tolist(), (ends - sizes).tolist(), ends.tolist()
            )
        return list(map(words.tolist().__getitem__, map(slice, word_splits[:-1].tolist(), word_splits[1:].tolist())))

    def __getitem__(self, utterance: int) -> BestPath:
        found, (begin, end) = self._found, self._splits[utterance : utterance + 2]
        total, am_score, lm_score = found["path_scores"].reshape(-1, 3)[utterance].tolist()
        if total == -math.inf:
            return NO_PATH
        words = slice(self._room * begin, self._room * begin + found["num_words"][utterance])
        tokens, token_scores, frames = (found[name][begin:end] for name in ("tokens", "token_scores", "frames"))
        times = (found[name][words] for name in ("starts", "ends", "weakest"))
        return BestPath(
            (total, am_score, lm_score), tokens, token_scores, frames, frames[found["word_steps"][words]], *times
        )


def timed_path(
    scores: tuple[float, float, float],
    tokens: Tensor,
    token_scores: Tensor,
    frames: Tensor,
    arc_ends: Tensor,
    rules: WordRules,
) -> BestPath:
    """A path that was found in a word lattice, on the CPU. The arguments are the fields of the same names."""
    count, room = len(arc_ends), len(arc_ends) // len(frames) + 1
    starts, ends, word_steps = (frames.new_zeros(room * len(frames)) for _ in range(3))
    word_steps[:count] = torch.searchsorted(frames, arc_ends)
    times = {"starts": starts, "ends": ends, "weakest": token_scores.new_zeros(len(starts))}
    paths = {
        "step_splits": frames.new_tensor([0, len(frames)]),
        "frames": frames,
        "tokens": tokens,
        "token_scores": token_scores,
        "room": room,
        "num_words": frames.new_tensor([count]),
        "num_pieces": None,
        "word_steps": word_steps,
    }
    _time_words(paths, rules, times)
    columns = tokens, token_scores, frames, arc_ends, *(column[:count] for column in times.values())
    return BestPath(scores, *(column.numpy() for column in columns))
