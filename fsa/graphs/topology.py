"""Topologies: how a token is spread over frames."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.core.attributes import Origin, carry
from fsa.core.fsa import Fsa, survey_of
from fsa.words.lexicon import Lexicon
from fsa.words.tokens import DISAMBIGUATION_MARK, as_token
from ragged.arguments import as_int, checked
from ragged.indexes import count_up, first_true, gather, splits_from_ids, true_positions
from ragged.launch import eager
from ragged.rows import select_rows

CTC_KINDS = ("ctc", "modified_ctc", "compact_ctc")
HMM_KINDS = ("hmm", "two_state_hmm")


class _Arcs(NamedTuple):
    """Columns of arcs between the states of `_Expansion`."""

    sources: Tensor
    dests: Tensor
    labels: Tensor
    origins: Tensor  # The arc of the token graph that this one begins, or -1.


@dataclass(frozen=True)
class Topology:
    """How tokens become a class at each frame. `kind` is one of these:

        ==============  ======================================================================
        ctc             Classes 0 to `max_token` are the tokens and the `blank`. A token lasts
                        one frame or more, blanks come anywhere, and one parts equal tokens.
        modified_ctc    The same, but equal tokens need no blank.
        compact_ctc     The paths of modified_ctc, with arcs linear in the number of tokens.
        hmm             Token k, from 1 to `max_token`, is class k - 1 for one frame or more.
        two_state_hmm   Token k is class 2k - 2 for a frame, then class 2k - 1 for any number.
        ==============  ======================================================================

    In graphs over tokens 0 is epsilon, so where the blank is another class, token 0 goes by its number.

    >>> Topology("ctc", max_token=5).num_classes, Topology("two_state_hmm", max_token=5).num_classes
    (6, 10)
    """

    kind: str
    max_token: int
    blank: int = 0

    def __post_init__(self) -> None:
        for name in ("max_token", "blank"):  # A NumPy integer would overflow in a size.
            object.__setattr__(self, name, as_int(getattr(self, name), name))
        if self.kind not in CTC_KINDS + HMM_KINDS:
            raise ValueError(f"kind must be one of {', '.join(CTC_KINDS + HMM_KINDS)}, not {self.kind!r}")
        if not 0 < self.max_token < 1 << 30:
            raise ValueError(f"max_token must be from 1 to {(1 << 30) - 1}, not {self.max_token}")
        if self.kind in HMM_KINDS and self.blank != 0:
            raise ValueError(f"an HMM has no blank, but blank is {self.blank}")
        if not 0 <= self.blank <= self.max_token:
            raise ValueError(f"blank must be a class from 0 to {self.max_token}, not {self.blank}")

    @staticmethod
    @checked
    def for_lexicon(kind: str, lexicon: Lexicon) -> "Topology":
        """The topology of this `kind` for the tokens and blank of `lexicon`. Marks such as #0 are not tokens."""
        ids = [i for i, name in lexicon.tokens._id2sym.items() if not DISAMBIGUATION_MARK.fullmatch(str(name))]
        return Topology(kind, max([*ids, lexicon.blank]), lexicon.blank if kind in CTC_KINDS else 0)

    @property
    def num_classes(self) -> int:
        """How many outputs the network needs."""
        return {"hmm": self.max_token, "two_state_hmm": 2 * self.max_token}.get(self.kind, self.max_token + 1)

    @eager
    def expand(self, token_graphs: Fsa) -> Fsa:
        """Graphs over frames, from graphs over tokens that have no epsilons.

        The arc that reads a token's first frame takes its score and attributes, and has the token as its
        aux label unless `token_graphs` has its own. The arcs of later frames have `_is_repeat_token_`.
        """
        survey_of(token_graphs)
        tokens = token_graphs.labels
        if (wrong := (tokens == 0) | (tokens > self.max_token)).any():
            arc = first_true(wrong)
            raise ValueError(
                f"arc {arc} of token_graphs has the label {tokens[arc]}, but tokens are from 1 to {self.max_token}"
            )
        return connect(_Expansion(self, token_graphs).graphs())

    def _classes(self, tokens: Tensor, repeated: bool) -> Tensor:
        """The class of each token's first frame, or of its later ones. The final label stays."""
        if self.kind in CTC_KINDS:
            return as_token(tokens, self.blank)
        return (tokens - 1 if self.kind == "hmm" else 2 * tokens - 2 + repeated).masked_fill(tokens < 0, -1)


class _Expansion:
    """States of the token graph, which are between tokens, and then a *unit* for each token that enters each."""

    def __init__(self, topology: Topology, token_graphs: Fsa) -> None:
        self.topology, self.token_graphs, self.structure = topology, token_graphs, token_graphs._structure
        self.tokens, self.sources = token_graphs.labels, self.structure.sources()
        self.dests = self.structure.start_of_arcs() + self.structure.dests
        self.spoken = true_positions(self.tokens > 0)  # The arcs that are not final.
        pairs, unit_of = (self.dests.long() << 32 | self.tokens)[self.spoken].unique(return_inverse=True)
        self.unit_states, self.unit_tokens = (pairs >> 32).int(), (pairs & 0xFFFFFFFF).int()
        self.units = self.structure.num_states + count_up(len(pairs), pairs.device)
        self.entered = self.dests.clone()  # [arc] its unit, or the final state
        self.entered[self.spoken] = self.units[unit_of]

    def _beginning(self, sources: Tensor, dests: Tensor, origins: Tensor) -> _Arcs:
        return _Arcs(sources, dests[origins], self.topology._classes(self.tokens[origins], False), origins)

    def _parts(self) -> list[_Arcs]:
        kind, blank, units = self.topology.kind, self.topology.blank, self.units

        def lasting(sources: Tensor, dests: Tensor, labels: Tensor) -> _Arcs:
            return _Arcs(sources, dests, labels, torch.full_like(sources, -1))

        repeats = self.topology._classes(self.unit_tokens, True)
        parts = [lasting(units, units, repeats)]
        parts.append(self._beginning(self.sources, self.entered, count_up(len(self.tokens), units.device)))
        if kind in CTC_KINDS:
            between = true_positions(self.structure.arc_splits.diff() > 0)
            parts.append(lasting(between, between, torch.full_like(between, blank)))
        if kind == "compact_ctc":  # A token's last frame, which may be its first, leaves the unit.
            parts.append(self._beginning(self.sources[self.spoken], self.dests, self.spoken))
            return [*parts, lasting(units, self.unit_states, repeats)]
        if kind in CTC_KINDS:
            parts.append(lasting(units, self.unit_states, torch.full_like(units, blank)))
        (splits,), onward = select_rows([self.structure.arc_splits], self.unit_states)
        owners = torch.repeat_interleave(splits.diff()).int()
        if kind == "ctc":
            differs = self.tokens[onward] != self.unit_tokens[owners]
            owners, onward = owners[differs], onward[differs]
        return [*parts, self._beginning(units[owners], self.entered, onward)]

    def graphs(self) -> Fsa:
        """Each unit is numbered just after its state, so the start stays first and the final state last."""
        arcs = _Arcs(*map(torch.cat, zip(*self._parts())))
        old = self.structure
        places, order = torch.cat([count_up(old.num_states, old.device), self.unit_states]).sort(stable=True)
        numbers = order.argsort().int()
        state_splits = torch.searchsorted(places, old.state_splits, out_int32=True)
        sources, arc_order = numbers[arcs.sources].sort(stable=True)
        starts = state_splits[old.fsa_of_states()[places[sources]]]
        dests, labels, origins = (column[arc_order] for column in arcs[1:])
        structure = old.like(state_splits, splits_from_ids(sources, len(places)), numbers[dests] - starts)
        is_repeat = origins < 0
        if self.topology.kind in CTC_KINDS:
            is_repeat &= labels != self.topology.blank
        given = {"_is_repeat_token_": is_repeat}
        if not hasattr(self.token_graphs, "aux_labels"):
            given["aux_labels"] = gather(self.tokens, origins)
        graphs = carry(structure, labels, Origin(self.token_graphs, origins, without=("labels_sym",)), given=given)
        graphs.blank = self.topology.blank if self.topology.kind in CTC_KINDS else -1  # For the delay penalty.
        return graphs
