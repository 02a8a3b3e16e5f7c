"""The graphs that losses take: a numerator for each transcript, and a denominator for all."""

import torch

from fsa.algorithms.connect import connect
from fsa.algorithms.intersect import intersect
from fsa.core.columns import label_loop
from fsa.core.fsa import Fsa
from fsa.graphs.token_sequences import token_acceptors
from fsa.graphs.topology import Topology
from fsa.words.lexicon import Lexicon
from fsa.words.transcripts import Transcripts
from ragged.indexes import check_size, first_true
from ragged.launch import eager


@eager
def numerator_graphs(
    transcripts: Transcripts,
    topology: Topology,
    *,
    lexicon: Lexicon | None = None,
    lm: Fsa | None = None,
    device: torch.device | str | None = None,
) -> Fsa:
    """A batch of graphs, each of the frame sequences that say one of `transcripts`, scored by the token model `lm`.

    A transcript is a string of words, or a list of items. An item is a token id; a word of the `lexicon`; `...`, for
    any tokens or none; or a set of alternatives, each a token, a string of words or a tuple of items, where an empty
    one makes the place optional. A word has the lexicon's separator after it, and the probability of its spelling. The
    lexicon's silence is optional at the start and after each word. A token sequence counts once, by the best of the
    ways that the transcript allows it.

    The `topology` turns tokens into frames. The default `device` is that of `lm`, or else the CPU.

    >>> topology = Topology("ctc", max_token=5)
    >>> numerator_graphs([[1, {2, (3, 4)}], [..., 5]], topology).shape
    (2, None, None)
    """
    acceptors = token_acceptors(transcripts, topology, lexicon)
    if lm is not None:
        _check_lm(lm, topology)
        acceptors = connect(intersect(lm, acceptors.to(lm.device), treat_epsilons_specially=False))
    return topology.expand(acceptors).to(device or acceptors.device)


@eager
def denominator_graph(topology: Topology, *, lm: Fsa | None = None, device: torch.device | str | None = None) -> Fsa:
    """The graph of all the frame sequences of `topology`, scored by the token model `lm`, for `mmi_loss`.

    With no model it is the bare topology: a transducer from frames to tokens, like `ctc_topo`. The default `device` is
    that of `lm`, or else the CPU.

    >>> import fsa
    >>> topology = Topology("ctc", max_token=2)
    >>> graph = denominator_graph(topology, lm=fsa.estimate_token_lm([[1, 2], [2]], topology))
    >>> sorted(set(graph.labels.tolist()))
    [-1, 0, 1, 2]
    """
    if lm is None:
        check_size(topology.max_token * (4 if topology.kind == "compact_ctc" else topology.max_token + 4), "arcs")
        lm = label_loop(topology.max_token, torch.device("cpu"))
    _check_lm(lm, topology)
    return topology.expand(lm).to(device or lm.device)


def _check_lm(lm: Fsa, topology: Topology) -> None:
    if lm._structure.num_fsas != 1:
        raise ValueError(f"lm must be one automaton, not a batch of {lm._structure.num_fsas}")
    if (wrong := (lm.labels == 0) | (lm.labels > topology.max_token)).any():
        raise ValueError(
            f"lm has the label {lm.labels[first_true(wrong)]}, but must have only the tokens 1 to "
            f"{topology.max_token}, and no epsilons"
        )
