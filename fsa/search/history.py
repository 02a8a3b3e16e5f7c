"""The memory in which a beam search stands, as cuda/fsa/search_history.h describes it."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fsa.search.utterances import Outcome
from ragged.indexes import check_size, empty_ints
from ragged.launch import launch, words_in

_NOTE_FIELDS = 3
_LEAST_MAPPED_INTS = 1 << 18


class Progress(NamedTuple):
    """The header's struct, with its floats as bits."""

    outcome: int = Outcome.UNFINISHED.value
    step: int = 0
    pruned_step: int = 0
    num_tokens: int = 0
    num_links: int = 0
    needed: int = 0
    widening: int = 0
    narrowing: int = 0
    leader: int = 0
    steps_led: int = 0
    depth: int = 0
    widest: int = 0


_PROGRESS = np.dtype([(name, np.int32) for name in Progress._fields])


class History(NamedTuple):
    """One utterance's search, with no room to spare."""

    progress: Progress
    tokens: Tensor
    links: Tensor
    notes: Tensor
    token_splits: Tensor
    link_splits: Tensor
    places: Tensor | None = None  # None where states have none.

    @property
    def size(self) -> int:
        return max(len(self.tokens), len(self.links))

    def clone(self) -> "History":
        return History(self.progress, *(part.clone() for part in self.parts()))

    def parts(self) -> list[Tensor]:
        return [part for part in self[1:] if part is not None]

    def upgraded(self) -> "History":
        """With any fields that the tokens and notes of an earlier release lack."""
        tokens = pad(self.tokens, (0, words_in("Token") - self.tokens.shape[1]))
        return self._replace(tokens=tokens, notes=pad(self.notes, (0, _NOTE_FIELDS - self.notes.shape[1])))

    def since(self, step: int) -> "History":
        """A copy without what comes before `step`, and numbered from there."""
        old, token, link = self.progress, int(self.token_splits[step]), int(self.link_splits[step])
        progress = old._replace(
            step=old.step - step,
            pruned_step=old.pruned_step - step,
            num_tokens=old.num_tokens - token,
            num_links=old.num_links - link,
        )
        links = self.links[link:].clone()
        links[:, :2] -= token
        splits = self.token_splits[step:] - token, self.link_splits[step:] - link
        places = None if self.places is None else self.places[token:].clone()
        return History(progress, self.tokens[token:].clone(), links, self.notes[link:].clone(), *splits, places)


def structs(name: str, count: int, device: torch.device) -> Tensor:
    return torch.empty((count, words_in(name)), dtype=torch.int32, device=device)


def passing_ints(size: int, device: torch.device) -> Tensor:
    """As `empty_ints`, but a large block goes back to the system when it is freed. The heap would grow at each call."""
    if device.type == "cpu" and size >= _LEAST_MAPPED_INTS:
        with suppress(OSError):  # Torch then says how much was asked for.
            return torch.frombuffer(mmap.mmap(-1, 4 * size, access=mmap.ACCESS_COPY), dtype=torch.int32)
    return empty_ints(size, device)


def uploaded(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device, made without waiting for it."""
    return torch.from_numpy(array.copy()).to(device, non_blocking=True)


def _splits(sizes: np.ndarray) -> np.ndarray:
    splits = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=splits[1:])
    return splits


class _Pool(NamedTuple):
    """The header's `HistoryPool`."""

    starts: Tensor
    tokens: Tensor
    links: Tensor
    notes: Tensor
    places: Tensor | None


class Histories:
    """A batch of searches, at their start, each of which may take its `num_steps`.

    `progress` is the host's copy of where they stand: an array, with the fields of `Progress`.
    """

    def __init__(
        self, num_steps: Sequence[int] | np.ndarray, device: torch.device, with_notes: bool = False, place_size: int = 0
    ) -> None:
        self.device, self.with_notes, self.count, self.place_size = device, with_notes, len(num_steps), place_size
        self.step_starts = _splits(np.asarray(num_steps, np.int64))
        total = int(self.step_starts[-1])
        self._token_splits = empty_ints(check_size(total + 2 * self.count, "frames"), device)
        self._link_splits = empty_ints(total + self.count, device)
        self.set_progress(np.zeros(self.count, _PROGRESS))
        self._arena_room = 0  # That of the pool's arenas together, which end it.

    @classmethod
    def resumed(
        cls, pasts: Sequence[History | None], frames: Sequence[int], device: torch.device, place_size: int = 0
    ) -> "Histories":
        """Copies of searches with notes, or new ones for None, that may take so many more frames and then end."""
        progress = np.array([past.progress if past else Progress() for past in pasts], _PROGRESS)
        histories = cls(progress["step"] + np.asarray(frames) + 1, device, True, place_size)
        histories.set_progress(progress)
        histories._fill(pasts)
        return histories

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "rooms" in state:  # The first release's, which only a stream held: one search, at the pool's start.
            (progress,), room = state["progress"], state["step_starts"][1]
            tokens, links = slice(progress.num_tokens), slice(progress.num_links)
            records = state["tokens"][tokens], state["links"][links], state["notes"][links]
            splits = state["token_splits"][: progress.step + 2], state["link_splits"][: progress.step + 1]
            past = History(progress, *records, *splits).upgraded()
            state = vars(Histories.resumed([past], [room - progress.step - 1], past.tokens.device))
        vars(self).update(state)

    @property
    def sizes(self) -> np.ndarray:
        """[utterance] how much of the pool it takes."""
        return np.maximum(self.progress["num_tokens"], self.progress["num_links"]).astype(np.int64)

    def set_progress(self, progress: np.ndarray) -> None:
        self.progress = progress
        self._progress = uploaded(progress.view(np.int32).reshape(-1, len(Progress._fields)), self.device)

    def fetch_progress(self) -> None:
        """Wait for the search, and replace `progress` with a new array."""
        self.progress = self._progress.cpu().numpy().copy().view(_PROGRESS)[:, 0]

    @cached_property
    def _pool(self) -> _Pool:
        return self._new_pool(0)

    def _new_pool(self, spare: int) -> _Pool:
        """Empty, with a place for each history and then `spare` more."""
        starts = _splits(self.sizes)
        room, device = int(starts[-1]) + spare, self.device
        notes = torch.empty((room, _NOTE_FIELDS * self.with_notes), dtype=torch.float64, device=device)
        places = self._rows(room, self.place_size) if self.place_size else None
        records = self._rows(room, words_in("Token")), self._rows(room, words_in("Link"))
        return _Pool(uploaded(starts[:-1], device), *records, notes, places)

    def _rows(self, count: int, width: int) -> Tensor:
        """A batch touches only a part of its room. On the heap each call would touch another part, and keep it."""
        return (passing_ints if self.count > 1 else empty_ints)(count * width, self.device).view(count, width)

    def views(self) -> list[History]:
        views, pool = [], self._pool
        for i, (start, first_step) in enumerate(zip(pool.starts.tolist(), self.step_starts.tolist())):
            progress = Progress(*self.progress[i].item())
            tokens, links = slice(start, start + progress.num_tokens), slice(start, start + progress.num_links)
            token_splits = self._token_splits.narrow(0, first_step + 2 * i, progress.step + 2)
            link_splits = self._link_splits.narrow(0, first_step + i, progress.step + 1)
            records = pool.tokens[tokens], pool.links[links], pool.notes[links]
            places = None if pool.places is None else pool.places[tokens]
            views.append(History(progress, *records, token_splits, link_splits, places))
        return views

    @torch.inference_mode()  # The pool may have been made in that mode.
    def _fill(self, pasts: Sequence[History | None]) -> None:
        for view, past in zip(self.views(), pasts):
            for own, given in zip(view.parts(), past.parts() if past else ()):
                own.copy_(given)

    def forget(self, steps: int) -> None:
        """Drop the first steps of a lone search, which may then take as many more."""
        rest = self.views()[0].since(steps)
        self.set_progress(np.array([rest.progress], _PROGRESS))
        self._fill([rest])

    def allow_steps(self, steps: int) -> None:
        """Let a lone search take so many steps in all. Growing costs a constant for each."""
        if steps > self.step_starts[1]:
            more = check_size(2 * steps + 2, "frames") - len(self._token_splits)
            self._token_splits, self._link_splits = (
                pad(self._token_splits, (0, more)),
                pad(self._link_splits, (0, more)),
            )
            self.step_starts = np.array([0, 2 * steps])

    def arenas(self, lanes: int, room: int, least_free: int) -> dict[str, Any]:
        """The kernel's `Arenas`, of `room` each. A lone search stays where it is, if it has `least_free` there."""
        taken = int(self.sizes.sum())
        if self.count == 1 and taken + least_free <= self._arena_room:
            room = self._arena_room
        else:
            old = self._pool if taken else None
            self._pool, self._arena_room = self._new_pool(lanes * room), lanes * room
            if old:
                pools = {"source": old._asdict(), "target": self._pool._asdict()}
                launch("MoveHistories", self.device, self.count, progress=self._progress, **pools)
        used = torch.zeros(lanes, dtype=torch.int64, device=self.device)
        first = self._pool.tokens.shape[0] - self._arena_room
        return {"first": first, "room": room, "least_free": least_free, "used": used}

    def drop_places(self) -> None:
        """For searches that have ended."""
        self._pool = self._pool._replace(places=None)

    def per_token(self) -> Tensor:
        """Scratch memory, laid out as the pool's tokens."""
        return empty_ints(len(self._pool.tokens), self.device)

    def per_link(self, name: str) -> Tensor:
        """Structs, laid out as the pool's links."""
        return self._rows(len(self._pool.links), words_in(name))

    def arguments(self) -> dict[str, Any]:
        """The kernels' `Histories`."""
        return {
            "progress": self._progress,
            "pool": self._pool._asdict(),
            "token_splits": self._token_splits,
            "link_splits": self._link_splits,
        }
