"""torch's layers and losses, taking ragged input. Each has its parent's constructor and `state_dict`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.arguments import checked
from ragged.create import from_packed, from_padded
from ragged.indexes import check_range, check_same_device, true_positions
from ragged.launch import eager
from ragged.ops.join import check_same_axes
from ragged.tensor import RaggedTensor

__all__ = [
    "GRU",
    "LSTM",
    "CTCLoss",
    "CrossEntropyLoss",
    "EmbeddingBag",
    "MultiheadAttention",
    "cross_entropy",
    "ctc_loss",
]


def _check(name: str, rows: Any, dense_dims: int, width: int | None = None) -> None:
    """Features must be floats, and `width` of them if it is given."""
    if not isinstance(rows, RaggedTensor):
        raise TypeError(f"{name} must be a RaggedTensor, not {type(rows)}")
    if (rows.num_axes, rows.ndim) != (2, 2 + dense_dims):
        wanted = "[row][element]" + "[feature]" * dense_dims
        raise ValueError(f"{name} must be {wanted}, but has {rows.num_axes} ragged axes and {rows.ndim} in all")
    if dense_dims and not rows.dtype.is_floating_point:
        raise TypeError(f"{name} must hold floats, not {rows.dtype}")
    if width is not None and rows.values.shape[1] != width:
        raise ValueError(f"{name} has {rows.values.shape[1]} features, but the layer takes {width}")


@eager
def _recur(layer: Any, forward: Any, rows: RaggedTensor, states: list[Tensor]) -> tuple[RaggedTensor, list[Tensor]]:
    """Run the rows that have elements. States are [layer][row][feature], and an empty row keeps its own."""
    nonempty = true_positions(rows.row_lengths() > 0).long()
    if len(nonempty) == 0:
        unused = 0 * sum(weight.sum() for weight in layer.parameters())  # Every weight still gets a gradient.
        states = [state + unused for state in states]
        width = states[0].shape[-1] * (2 if layer.bidirectional else 1)
        return rows.with_values((rows.values.sum(-1, keepdim=True) + unused).expand(0, width)), states
    chosen = [state.index_select(1, nonempty) for state in states]
    packed, finals = forward(rows.to_packed(), tuple(chosen) if len(states) > 1 else chosen[0])
    finals = finals if len(states) > 1 else [finals]
    return from_packed(packed, like=rows), [
        old.to(new.dtype).index_copy(1, nonempty, new) for old, new in zip(states, finals)
    ]


def _initial_states(layer: Any, rows: RaggedTensor, given: Any, widths: list[int]) -> list[Tensor]:
    _check("the input", rows, 1, layer.input_size)
    shapes = [(layer.num_layers * (2 if layer.bidirectional else 1), len(rows), width) for width in widths]
    if given is None:
        return [rows.values.new_zeros(shape) for shape in shapes]
    if [state.shape for state in given] != shapes:
        raise ValueError(f"hx, the initial state, must have the shape {shapes}, not {[tuple(s.shape) for s in given]}")
    return list(given)


class LSTM(nn.LSTM):
    """Over [row][step][feature]. An empty row's final state is its initial one."""

    def forward(self, input: RaggedTensor, hx: Any = None) -> tuple[RaggedTensor, tuple[Tensor, Tensor]]:  # type: ignore[override]
        """Run `input`, [row][step][feature], from the state `hx`, or from zeros.

        Returns the ragged output and the final (hidden, cell), each [layer][row][feature], as `hx` is.
        """
        states = _initial_states(self, input, hx, [self.proj_size or self.hidden_size, self.hidden_size])
        output, (hidden, cell) = _recur(self, super().forward, input, states)
        return output, (hidden, cell)


class GRU(nn.GRU):
    """Over [row][step][feature]. An empty row's final state is its initial one."""

    @checked
    def forward(self, input: RaggedTensor, hx: Tensor | None = None) -> tuple[RaggedTensor, Tensor]:  # type: ignore[override]
        """Run `input`, [row][step][feature], from the state `hx`, or from zeros.

        Returns the ragged output and the final state, which is [layer][row][feature], as `hx` is.
        """
        states = _initial_states(self, input, None if hx is None else [hx], [self.hidden_size])
        output, (hidden,) = _recur(self, super().forward, input, states)
        return output, hidden


class EmbeddingBag(nn.EmbeddingBag):
    """One vector for each row of indexes; an empty row gives zeros."""

    @checked
    def forward(self, input: RaggedTensor, per_sample_weights: RaggedTensor | None = None) -> Tensor:  # type: ignore[override]
        """[row][feature], from `input`, [row][index], and optional `per_sample_weights` of the same shape."""
        _check("the input", input, dense_dims=0)
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"the input must hold int32 or int64 indexes, not {input.dtype}")
        check_same_device(input=input.device, weight=self.weight.device)
        check_range(input.values, len(self.weight), "input.values", lowest=0)
        weights = None
        if per_sample_weights is not None:
            check_same_axes(per_sample_weights.shape, input.shape, 2, "per_sample_weights", "the input")
            weights = per_sample_weights.values
        return super().forward(input.values, input.to_offsets(self.include_last_offset, input.dtype), weights)


class MultiheadAttention(nn.MultiheadAttention):
    """Each row of queries attends to the same row of keys, padded to the longest. With no keys, it gives zeros.

    Returns (output, weights) as torch does, but the weights, which are padded, only on request.
    """

    @checked
    def forward(  # type: ignore[override]
        self,
        query: RaggedTensor,
        key: RaggedTensor | None = None,
        value: RaggedTensor | None = None,
        *,
        need_weights: bool = False,
        is_causal: bool = False,
    ) -> tuple[RaggedTensor, Tensor | None]:
        """`query`, `key` and `value` are [row][step][feature]; the key defaults to the query, and the value to the key.

        With `is_causal`, step i sees keys up to i. `need_weights` also returns weights, [row][query][key].
        """
        key = query if key is None else key
        value = key if value is None else value
        for name, rows, width in (
            ("query", query, self.embed_dim),
            ("key", key, self.kdim),
            ("value", value, self.vdim),
        ):
            _check(name, rows, 1, width)
        check_same_axes(key.shape, query.shape, 1, "key", "query")
        check_same_axes(value.shape, key.shape, 2, "value", "key")
        if len(query) == 0:
            return query.map_values(self.out_proj), None
        # A row with no keys would give NaN, so it attends to one of its padding, and is zeroed after.
        inputs = [_padded_to_one(rows, self.batch_first) for rows in (query, key, value)]
        lengths, steps = key.row_lengths(), torch.arange(inputs[1].shape[self.batch_first], device=key.device)
        queries = torch.arange(inputs[0].shape[self.batch_first], device=key.device)
        keeps_one = self.bias_k is None and not self.add_zero_attn
        output, weights = super().forward(
            inputs[0],
            inputs[1],
            inputs[2],
            key_padding_mask=steps >= lengths.clamp(min=int(keeps_one))[:, None],
            attn_mask=steps > queries[:, None] if is_causal else None,
            need_weights=need_weights,
        )
        result = from_padded(output, query.row_lengths(), batch_first=self.batch_first)
        if not keeps_one:
            return result, weights
        return result * (lengths > 0)[:, None], None if weights is None else weights * (lengths > 0)[:, None, None]


def _padded_to_one(rows: RaggedTensor, batch_first: bool) -> Tensor:
    """Padded, with at least one step."""
    padded = rows.to_padded()
    padded = functional.pad(padded, (0, 0, 0, 1)) if padded.shape[1] == 0 else padded
    return padded if batch_first else padded.transpose(0, 1)


def cross_entropy(input: RaggedTensor, target: RaggedTensor, **options: Any) -> Any:
    """torch's loss, over all elements of the logits `input`, [row][element][class], against `target`, [row][element].

    Other options are torch's. With `reduction="none"` the result is ragged.
    """
    if not (isinstance(input, RaggedTensor) and isinstance(target, RaggedTensor)):
        raise TypeError(f"input and target must be RaggedTensors, not {type(input)} and {type(target)}")
    if input.values.ndim != 2 or target.num_axes != input.num_axes:
        raise ValueError("input needs the shape of target, and one dense dimension of classes")
    check_same_axes(target.shape, input.shape, input.num_axes, "target", "input")
    if len(input.values) == 0 and options.get("reduction", "mean") == "mean":
        return input.values.sum()  # Zero, where torch has 0 / 0.
    targets = target.values if target.values.is_floating_point() else target.values.long()
    if targets.ndim == 1 and not targets.is_floating_point():
        is_ignored = targets == options.get("ignore_index", -100)
        check_range(targets.masked_fill(is_ignored, 0), input.values.shape[1], "target.values", lowest=0)
    losses = functional.cross_entropy(input.values, targets, **options)
    return input.with_values(losses) if losses.ndim else losses


@checked
def ctc_loss(
    log_probs: RaggedTensor, targets: RaggedTensor, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
) -> Tensor:
    """torch's CTC loss, for `log_probs`, [row][frame][class], and `targets`, [row][label].

    `blank`, `reduction` and `zero_infinity` mean what they do in torch.
    """
    _check("log_probs", log_probs, dense_dims=1)
    _check("targets", targets, dense_dims=0)
    if len(targets) != len(log_probs):
        raise ValueError(f"targets has {len(targets)} rows, but log_probs has {len(log_probs)}")
    if (targets.dtype.is_floating_point or targets.dtype.is_complex) and targets.numel():
        raise TypeError(f"targets must be integers, not {targets.dtype}")
    if len(targets) == 0:
        return log_probs.values.sum(1) if reduction == "none" else log_probs.values.sum()
    if not 0 <= blank < log_probs.values.shape[1]:
        raise ValueError(f"blank is {blank}, but log_probs has {log_probs.values.shape[1]} classes")
    labels, num_classes = targets.values.to(log_probs.device, torch.int64), log_probs.values.shape[1]
    if (wrong := (labels < 0) | (labels >= num_classes) | (labels == blank)).any():  # torch would read out of bounds.
        i = int(wrong.nonzero()[0, 0])
        raise ValueError(
            f"targets.values[{i}] is {labels[i]}: it must be one of {num_classes} classes, and not the blank"
        )
    lengths = (rows.row_lengths().cpu().long() for rows in (log_probs, targets))
    frames = _padded_to_one(log_probs, batch_first=False)
    frames = frames.float() if frames.itemsize < 4 else frames
    frames = frames.masked_fill(frames == -torch.inf, -torch.inf)  # Torch's gradient is NaN there.
    return functional.ctc_loss(frames, labels, next(lengths), next(lengths), blank, reduction, zero_infinity)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`cross_entropy` as a module."""

    def forward(self, input: RaggedTensor, target: RaggedTensor) -> Any:  # type: ignore[override]
        """The loss of the logits `input` against `target`, as for `cross_entropy`."""
        names = ("weight", "ignore_index", "reduction", "label_smoothing")
        return cross_entropy(input, target, **{name: getattr(self, name) for name in names})


class CTCLoss(nn.CTCLoss):
    """`ctc_loss` as a module."""

    def forward(self, log_probs: RaggedTensor, targets: RaggedTensor) -> Tensor:  # type: ignore[override]
        """The loss of `log_probs`, [row][frame][class], against `targets`, [row][label]."""
        return ctc_loss(log_probs, targets, self.blank, self.reduction, self.zero_infinity)
