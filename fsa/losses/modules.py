"""Graphs with learned scores, as torch modules."""

import torch
from torch import Tensor, nn

from fsa.core.dense import Lengths, NetworkOutput
from fsa.core.fsa import Fsa
from fsa.losses.totals import dense_tot_scores
from ragged.arguments import checked


class FsaModule(nn.Module):
    """Holds `graph`, an automaton or a batch, with a copy of its scores as the parameter `scores`.

    `parameters()`, `state_dict()`, `to()` and DistributedDataParallel then work as for any module. The arcs belong to
    the model's code, as a layer's sizes do, and are not in its `state_dict`. Without `learned`, the scores are a
    buffer. To compute them from parameters of your own, override `arc_scores` as well.

    >>> import fsa
    >>> bigram = FsaModule(fsa.ctc_topo(2))
    >>> bigram(torch.zeros(1, 4, 3), [4]).backward()
    >>> bigram.scores.grad.sum().round()  # Every path takes five arcs.
    tensor(5.)
    """

    scores: Tensor

    @checked
    def __init__(self, graph: Fsa, learned: bool = True) -> None:
        super().__init__()
        self._graph = graph.detach()
        if learned:
            self.scores = nn.Parameter(self._graph.scores.clone())
        else:
            self.register_buffer("scores", self._graph.scores.clone(), persistent=False)

    def arc_scores(self) -> Tensor:
        """[arc] the scores that `graph` has, which by default are `scores`."""
        return self.scores

    @property
    def graph(self) -> Fsa:
        """The automaton with its current scores, on their device. Ask for it at each step, which is cheap."""
        scores = self.arc_scores()
        if self._graph.device != scores.device:
            with torch.inference_mode(False):
                self._graph = self._graph.to(scores.device)
        graph = self._graph._with_scores(self._graph.scores)
        graph.scores = scores if scores.itemsize > 2 else scores.float()
        return graph

    @checked
    def forward(self, dense: NetworkOutput, lengths: Lengths | None = None, *, log_semiring: bool = True) -> Tensor:
        """[utterance] `dense_tot_scores` of the graph, with its `dense`, `lengths` and `log_semiring`."""
        return dense_tot_scores(self.graph, dense, lengths, log_semiring=log_semiring)

    def extra_repr(self) -> str:
        """The size of the graph."""
        return repr(self._graph)
