"""Random automata for tests, drawn from torch's generator."""

import torch

from fsa.core.batch import create_fsa_vec
from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from ragged.indexes import check_size
from ragged.launch import eager

_HIGHEST_SCORE = 10
_MEAN_EXTRA_ARCS = 10  # As in k2, whose users' tests determinize these: that is exponential in their size.


def _num_choices(lowest: int, highest: int, name: str) -> int:
    if not 0 <= lowest <= highest:
        raise ValueError(f"min_{name} must be from 0 to max_{name}, but they are {lowest} and {highest}")
    return check_size(highest, name) + 1 - lowest


def _below(limit: int) -> int:
    return int(torch.randint(limit, (), device="cpu"))


@eager
def random_fsa(acyclic: bool = True, max_symbol: int = 50, min_num_arcs: int = 0, max_num_arcs: int = 1000) -> Fsa:
    """A random automaton with labels from 0 to `max_symbol` and scores from 0 to 10. It need not have a path.

    It has up to `max_num_arcs` arcs, but seldom many more than `min_num_arcs`. With `acyclic`, it is top-sorted too.
    """
    if not 0 <= max_symbol < 2**31:
        raise ValueError(f"max_symbol must be a label, 0 or more, not {max_symbol}")
    extra_arcs = int(torch.empty((), dtype=torch.float64, device="cpu").exponential_(1 / _MEAN_EXTRA_ARCS))
    num_arcs = min_num_arcs + extra_arcs % _num_choices(min_num_arcs, max_num_arcs, "num_arcs")
    final_state = 1 + _below(num_arcs // 2 + 1)
    sources = torch.randint(final_state, (num_arcs,), device="cpu")
    lowest = sources + 1 if acyclic else 0
    dests = lowest + torch.randint(2**62, (num_arcs,), device="cpu") % (final_state + 1 - lowest)
    labels = torch.randint(max_symbol + 1, (num_arcs,), device="cpu").masked_fill_(dests == final_state, -1)
    scores = torch.rand(num_arcs, dtype=torch.float32, device="cpu") * _HIGHEST_SCORE
    return from_columns(final_state + 1 if num_arcs else 0, sources, dests, labels, {"scores": scores})


@eager
def random_fsa_vec(
    min_num_fsas: int = 1,
    max_num_fsas: int = 1000,
    acyclic: bool = True,
    max_symbol: int = 50,
    min_num_arcs: int = 0,
    max_num_arcs: int = 1000,
) -> Fsa:
    """A batch of `min_num_fsas` to `max_num_fsas` random automata, each as for `random_fsa`."""
    count = min_num_fsas + _below(_num_choices(min_num_fsas, max_num_fsas, "num_fsas"))
    return create_fsa_vec([random_fsa(acyclic, max_symbol, min_num_arcs, max_num_arcs) for _ in range(count)])
