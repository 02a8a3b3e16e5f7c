"""A linear-chain conditional random field, with the calls of pytorch-crf."""

import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from fsa.core.fsa import Fsa
from fsa.losses.modules import FsaModule
from fsa.losses.structured import dense_best_labels, dense_marginals
from fsa.losses.totals import dense_tot_scores
from ragged import RaggedTensor, from_row_lengths
from ragged.arguments import checked, checked_count
from ragged.indexes import check_range, check_same_device, check_size, first_true, gather, int_tensor
from ragged.launch import eager

Allowed = Tensor | Collection[Sequence[int]] | Collection[int] | None


def _allowed(given: Allowed, name: str, *shape: int) -> Tensor:
    """Bools of this shape, from such bools or from a list of the places that are true."""
    if given is None:
        return torch.ones(shape, dtype=torch.bool, device="cpu")
    places = int_tensor(list(given) if isinstance(given, (set, frozenset)) else given, name, torch.device("cpu")).cpu()
    if places.dtype == torch.bool and places.shape == shape:
        return places
    fits = places.numel() == 0 or places.shape[1:] == (2,) * (len(shape) - 1)
    if places.dtype == torch.bool or places.is_floating_point() or not fits:
        listed = "tags" if len(shape) == 1 else "pairs of tags"
        raise ValueError(f"{name} must be bools of the shape {list(shape)}, or a list of {listed}")
    check_range(places.flatten(), shape[0], name, lowest=0)
    allowed = torch.zeros(shape, dtype=torch.bool, device="cpu")
    allowed[tuple(places.reshape(-1, len(shape)).T.long())] = True
    if places.shape == shape and places.max() <= 1 and allowed.sum() < len(places):
        raise ValueError(f"{name} looks like a mask of 0 and 1, but integers are read as tags; give a mask as bools")
    return allowed


class CRF(FsaModule):
    """A conditional random field over sequences of `num_tags` tags.

    A sequence scores its emissions, and the parameters `start_transitions`, `transitions`, which is [from][to], and
    `end_transitions`. It loads the `state_dict` of pytorch-crf's, and has its calls. Padded input is [time][sequence],
    or with `batch_first` [sequence][time]. `graph` is the automaton, for `dense_entropy`, `dense_sample` and the like.

    `allowed_transitions` is [from][to] bools, or a list of pairs. `allowed_starts` and `allowed_ends` are [tag] bools,
    or lists of tags. The default for each is all. What is not allowed has no probability, in training as in decoding.

    >>> crf = CRF(3, batch_first=True, allowed_transitions=[(0, 1), (1, 2), (2, 0)], allowed_starts=[1])
    >>> emissions = torch.randn(1, 4, 3)
    >>> crf.decode(emissions)
    [[1, 2, 0, 1]]
    """

    _places: Tensor
    _arcs: Tensor

    @checked
    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        allowed_transitions: Allowed = None,
        allowed_starts: Allowed = None,
        allowed_ends: Allowed = None,
    ) -> None:
        size = checked_count(num_tags, "num_tags") + 1
        check_size(size * size, "arcs")
        # [source][destination - 1]. State 0 is the start, state 1 + k follows tag k, and the last is final.
        allowed = torch.ones(size, size, dtype=torch.bool, device="cpu")
        allowed[0, :-1] = _allowed(allowed_starts, "allowed_starts", num_tags)
        allowed[1:, :-1] = _allowed(allowed_transitions, "allowed_transitions", num_tags, num_tags)
        allowed[1:, -1] = _allowed(allowed_ends, "allowed_ends", num_tags)
        sources, tags = allowed.nonzero().T
        super().__init__(Fsa.from_arcs(sources, tags + 1, tags.masked_fill(tags == num_tags, -1)), learned=False)
        self.num_tags, self.batch_first = num_tags, batch_first
        self._places = (sources * size + tags).int()  # [arc] -> its place in `allowed`
        self._arcs = (allowed.flatten().cumsum(0) * allowed.flatten() - 1).int()  # The inverse, or -1.
        self.start_transitions = nn.Parameter(torch.empty(num_tags, device=torch.get_default_device()))
        self.end_transitions = nn.Parameter(torch.empty(num_tags, device=torch.get_default_device()))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags, device=torch.get_default_device()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from -0.1 to 0.1."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def arc_scores(self) -> Tensor:
        """[arc] the parameter of each arc that is allowed. An empty sequence scores 0."""
        if self._places.device != self.transitions.device:
            with torch.inference_mode(False):
                self._places, self._arcs = (each.to(self.transitions.device) for each in (self._places, self._arcs))
        onward = torch.cat([self.transitions, self.end_transitions[:, None]], 1).flatten()
        return gather(torch.cat([self.start_transitions, onward.new_zeros(1), onward]), self._places)

    def _unpadded(self, emissions: Tensor | RaggedTensor, mask: Tensor | None) -> tuple[RaggedTensor, Tensor | None]:
        """[sequence][time] of [tag] scores, and if they were padded, [sequence][time] which are kept."""
        check_same_device(**{"the CRF": self.transitions.device, "emissions": emissions.device})
        if not emissions.dtype.is_floating_point:
            raise TypeError(f"emissions must be floats, not {emissions.dtype}")
        shape = (
            [*emissions.shape.tot_sizes(), *emissions.values.shape[1:]]
            if isinstance(emissions, RaggedTensor)
            else [*emissions.shape]
        )
        if len(shape) != 3 or shape[2] != self.num_tags or getattr(emissions, "num_axes", 2) != 2:
            raise ValueError(
                f"emissions must have 3 dimensions, the last of {self.num_tags} tags, not the shape {shape}"
            )
        if isinstance(emissions, RaggedTensor):
            if mask is not None:
                raise TypeError("a mask goes only with padded emissions")
            return emissions, None
        kept = emissions.new_ones(shape[:2], dtype=torch.bool) if mask is None else mask != 0
        kept = self._sequences_first(kept, "mask", emissions)
        return from_row_lengths(self._sequences_first(emissions, "emissions", emissions)[kept], kept.sum(1)), kept

    def _sequences_first(self, padded: Tensor, name: str, emissions: Tensor) -> Tensor:
        if padded.shape[:2] != emissions.shape[:2] or (padded is not emissions and padded.ndim != 2):
            raise ValueError(f"{name} must have the shape {list(emissions.shape[:2])}, not {list(padded.shape)}")
        check_same_device(**{"emissions": emissions.device, name: padded.device})
        return padded if self.batch_first else padded.transpose(0, 1)

    def _score(self, graph: Fsa, frames: RaggedTensor, tags: Tensor) -> Tensor:
        """[sequence] float64: that of the path of its `tags`, which are end to end."""
        if tags.is_floating_point() or tags.dtype == torch.bool:
            raise TypeError(f"tags must be integers, not {tags.dtype}")
        check_range(tags := tags.long(), self.num_tags, "the unmasked tags", lowest=0)
        splits, rows, size = frames.shape.row_splits(1), frames.shape.row_ids(1), self.num_tags + 1
        states = torch.cat([tags.new_zeros(1), tags + 1])  # [position] after the tag before it
        is_first = splits[rows] == torch.arange(len(tags), device=tags.device)
        last_states = states[splits[1:]].masked_fill(splits.diff() == 0, 0)
        steps = torch.cat([states[:-1].masked_fill(is_first, 0) * size + tags, last_states * size + self.num_tags])
        if (arcs := self._arcs[steps]).numel() and arcs.min() < 0:
            step = first_true(arcs < 0)
            row, (state, tag) = (
                int(rows[step]) if step < len(tags) else step - len(tags),
                divmod(int(steps[step]), size),
            )
            ends = (
                "the start" if state == 0 else f"tag {state - 1}",
                "the end" if tag == self.num_tags else f"tag {tag}",
            )
            raise ValueError(f"the tags of sequence {row} go from {ends[0]} to {ends[1]}, which is not allowed")
        moves, endings = gather(graph.scores, arcs).double().split([len(tags), len(frames)])
        return endings + frames.with_values(moves + frames.values.gather(1, tags[:, None])[:, 0]).sum()

    @eager
    def forward(  # type: ignore[override]
        self,
        emissions: Tensor | RaggedTensor,
        tags: Tensor | RaggedTensor,
        mask: Tensor | None = None,
        reduction: str = "sum",
    ) -> Tensor:
        """The log-likelihood of `tags` given `emissions`. Its negative is the loss.

        `emissions` has a score for each tag at each time, and `tags` an integer. They are padded, and then times where
        `mask` is 0 are left out; or they are RaggedTensors [sequence][time]. `reduction` is "none", or over sequences
        "sum" or "mean", or "token_mean". The result is float32, or float64 if the emissions are.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"reduction must be 'none', 'sum', 'mean' or 'token_mean', not {reduction!r}")
        (frames, kept), graph = self._unpadded(emissions, mask), self.graph
        check_same_device(emissions=emissions.device, tags=tags.device)
        if isinstance(tags, Tensor) and isinstance(emissions, Tensor):
            flat_tags = self._sequences_first(tags, "tags", emissions)[kept]
        elif isinstance(tags, RaggedTensor) and tags.shape == frames.shape and tags.values.ndim == 1:
            flat_tags = tags.values
        else:
            raise ValueError("tags must be padded as emissions is, or be a RaggedTensor with its lengths")
        likelihoods = self._score(graph, frames, flat_tags) - dense_tot_scores(graph, frames)
        if reduction != "none":
            divisor = {"sum": 1, "mean": len(frames), "token_mean": len(flat_tags)}[reduction]
            likelihoods = likelihoods.sum() / max(divisor, 1)
        return likelihoods.to(torch.promote_types(frames.dtype, torch.float32))

    @eager
    def decode(self, emissions: Tensor | RaggedTensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best tags of each sequence, with `emissions` and `mask` as for `forward`.

        It is a ValueError if the constraints leave a sequence none.
        """
        frames = self._unpadded(emissions, mask)[0]
        if not (frames.values < math.inf).all():
            raise ValueError("emissions holds NaN or +inf")
        best = dense_best_labels(self.graph, frames)
        if len(best.values) < len(frames.values):
            row = first_true(best.shape.row_splits(1) != frames.shape.row_splits(1)) - 1
            raise ValueError(f"no tags are allowed for sequence {row}")
        return best.tolist()

    @eager
    def marginals(self, emissions: Tensor | RaggedTensor, mask: Tensor | None = None) -> Tensor | RaggedTensor:
        """Each tag's differentiable probability at each time, in the form of `emissions`; 0 where `mask` is 0."""
        frames, kept = self._unpadded(emissions, mask)
        found = dense_marginals(self.graph, frames)
        if kept is None:
            return found
        padded = found.values.new_zeros(*kept.shape, self.num_tags).masked_scatter(kept[..., None], found.values)
        return padded if self.batch_first else padded.transpose(0, 1)

    def extra_repr(self) -> str:
        """The number of tags."""
        return f"num_tags={self.num_tags}"
