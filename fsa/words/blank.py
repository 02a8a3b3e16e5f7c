"""Which class is the blank: by the tokens' names, and then by a network's output, where it wins most frames."""

import math
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, steps_of
from fsa.core.symbols import SymbolTable
from fsa.words.token_texts import SPECIAL, WORD_ENDS, WORD_PIECE_MARK
from fsa.words.tokens import DISAMBIGUATION_MARK

_BLANKS = ("<blk>", "<blank>", "[blank]", "<ctc_blank>", "")
_PADS = ("<pad>", "[pad]")
_EPSILONS = "\u03b5\u03f5"
_ENOUGH_FRAMES = 50  # To overrule the tokens' order, or to warn.
_ABSENT = -1

ClassOrder = list[int]  # [class, as the tokens number them] the network's class, or _ABSENT


def default_blank(names: Mapping[int, str]) -> tuple[int, bool]:
    """The blank's id, and whether that is a guess. Where token 0 is needed for words, it follows them all."""
    ids = {name.lower(): index for index, name in names.items()}
    for name in (*_BLANKS, *_PADS):
        if name in ids:
            return ids[name], name in _PADS
    first = names.get(0, "")
    is_letter = len(first) == 1 and (first.isalpha() or first in '!",.') and first not in _EPSILONS
    is_needed = is_letter or _parts_or_joins(first)
    return (max(names) + 1 if is_needed and not any(map(DISAMBIGUATION_MARK.fullmatch, ids)) else 0), True


def _parts_or_joins(name: str) -> bool:
    return name in (*WORD_ENDS, "'") or name.startswith(WORD_PIECE_MARK)


class BlankCheck:
    """Brings a network's output into the order of tokens whose blank was guessed wrongly. A named blank is trusted."""

    def __init__(self, tokens: SymbolTable, blank: int, is_guess: bool, given: int | None = None) -> None:
        """`given` is the network's blank, where the user says that it is another class than the tokens' `blank`."""
        self._names, self._blank, self._is_guess, self._given = tokens._id2sym, blank, is_guess, given
        self._is_checked = blank < 0 or (len(tokens) == 1 and not is_guess)

    def check_given(self) -> None:
        blank, given = self._blank, self._given
        if given is not None and given != blank and not (blank >= 0 and self.is_spare(blank) and self.is_spare(given)):
            raise ValueError(
                f"the graph takes {self._named(blank)} for the blank, and cannot trade it for {self._named(given)}; "
                "compile it again with that blank"
            )

    def is_spare(self, token: int) -> bool:
        """Whether no word needs this class."""
        name = str(self._names.get(token, ""))
        is_written = any(each.isalnum() and each not in _EPSILONS for each in name) and not SPECIAL.fullmatch(name)
        return not (is_written or _parts_or_joins(name))

    def _named(self, token: int) -> str:
        return f"class {token}" + (f" ({self._names[token]!r})" if token in self._names else "")

    def applied(self, dense: DenseFsaVec) -> tuple[DenseFsaVec, ClassOrder | None]:
        """The batch in the tokens' order, and that order unless it was the network's already."""
        durations, rows = dense._duration.tolist(), dense._output.detach()
        wins = [0] * rows.shape[2]
        if self.needs_frames and (longest := max(durations, default=0)) and wins:
            sequence, start = divmod(int(dense._first_rows[durations.index(longest)]), rows.shape[1])
            wins = frames_won(rows[sequence, start : start + longest : -(-longest // _ENOUGH_FRAMES)])
            if not self._is_plausible(wins):
                used = steps_of(dense)[1]
                wins = rows.argmax(2).flatten()[used[used >= 0]].bincount(minlength=len(wins)).tolist()
        order = self.order(wins)
        return dense._reading(in_order(dense._output, order)), order

    @property
    def needs_frames(self) -> bool:
        return self._given is None and not self._is_checked

    def _is_plausible(self, wins: list[int]) -> bool:
        """A blank wins a fiftieth of the frames at least. If it has a word's name, it may win them as that token."""
        if self._blank >= len(wins) or 50 * wins[self._blank] <= sum(wins):
            return False
        if self.is_spare(self._blank):
            return True
        unlisted = [token for token in [len(wins) - 1] if token not in self._names]
        rivals = unlisted if self._is_guess else filter(self.is_spare, range(len(wins)))
        return all(wins[rival] <= 2 * wins[self._blank] for rival in rivals)

    def order(self, wins: list[int]) -> ClassOrder | None:
        """From [class] the number of frames at which it is the likeliest."""
        blank, count, total = self._blank, len(wins), sum(wins)
        if self._given is not None:
            if self._given >= count:
                raise ValueError(f"blank is {self._given}, but log_probs has {count} classes")
            return self._traded(self._given, count)
        if self._is_checked or blank > count or count == 0:
            return None
        if self._is_plausible(wins):
            self._is_checked = not self._is_guess  # Only a warning was at stake.
            return None
        top = max(range(count), key=wins.__getitem__)
        if self._is_guess:
            likely = (token for token in range(count) if 5 * wins[token] >= total > 0 and self.is_spare(token))
            if (rival := max(likely, key=wins.__getitem__, default=None)) is not None:
                if not self.is_spare(blank):
                    raise ValueError(self._complaint(rival, wins))
                if rival > max(self._names) + 1:
                    message = f"the blank is class {rival}, but the tokens end at {max(self._names)}"
                    warnings.warn(f"{message}; if any are missing before that, the words will be wrong", stacklevel=1)
                return self._traded(rival, count)
            follows = blank == count - 1 and str(self._names.get(blank, "<blk:")).startswith("<blk:")
            if follows and top == 0 and 3 * wins[0] > total >= _ENOUGH_FRAMES // 2:  # It is unlisted, and comes first.
                return [*range(1, count), 0]
            if blank == count:
                return self._traded(0, count)
        if total >= _ENOUGH_FRAMES // 2 and 2 * wins[top] > total and (top in self._names or not self._is_guess):
            warnings.warn(self._complaint(top, wins), stacklevel=1)
            self._is_checked = not self._is_guess
        return None

    def _complaint(self, rival: int, wins: list[int]) -> str:
        return (
            f"the blank is taken to be {self._named(self._blank)}, but {self._named(rival)} wins most frames; "
            "name the right one with blank= or --blank"
        )

    def _traded(self, rival: int, count: int) -> ClassOrder | None:
        if rival == self._blank or self._blank > count:
            return None
        order = [*range(count), *[_ABSENT] * (self._blank == count)]
        order[rival], order[self._blank] = order[self._blank], rival
        return order


class StreamBlankCheck:
    """The same for one utterance in chunks. Its first frames decide."""

    def __init__(self, check: BlankCheck) -> None:
        self._check = check
        self._wins: list[int] = []
        self._order: ClassOrder | None = None

    def applied(self, chunk: Tensor) -> Tensor:
        if sum(self._wins) < _ENOUGH_FRAMES and (self._check.needs_frames or not self._wins):
            wins = frames_won(chunk)
            self._wins = [old + new for old, new in zip(self._wins, wins)] if len(self._wins) == len(wins) else wins
            self._order = self._check.order(self._wins)
        return in_order(chunk, self._order)


def frames_won(frames: Tensor) -> list[int]:
    wins = [0] * frames.shape[1]
    for token in frames.argmax(1).tolist() if frames.numel() else ():
        wins[token] += 1
    return wins


def in_order(scores: Tensor, order: ClassOrder | None) -> Tensor:
    if order is None:
        return scores
    columns = torch.tensor(order, device=scores.device)
    return scores.index_select(-1, columns.clamp(min=0)).masked_fill_(columns == _ABSENT, -math.inf)
