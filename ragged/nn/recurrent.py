"""Recurrent layers. A GPU runs torch's kernel for packed sequences. A CPU has none, and runs a staircase of blocks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.arguments import checked
from ragged.create import from_packed
from ragged.indexes import check_same_device, check_size, inverse, true_positions
from ragged.launch import eager
from ragged.nn.groups import host_lengths
from ragged.nn.inputs import check_features, linked_zero
from ragged.ops.move import move
from ragged.tensor import RaggedTensor

# How many steps of padding cost as much as another call. A ReLU's state could overflow in padding, so it gets none.
CALL_COST = {"LSTM": 96, "GRU": 24, "RNN_TANH": 24, "RNN_RELU": 0}
_SATURATED = 2.0**14  # Its sigmoid is exactly 1 in every dtype.


class Network(NamedTuple):
    """What `torch.lstm` and its like take, in their order."""

    mode: str
    weights: list[Tensor]  # Those of each layer and direction, one after another
    bias: bool
    num_layers: int
    dropout: float
    training: bool
    bidirectional: bool


class Staircase:
    """Time cut into blocks of [step][row]. Rows go longest first, and leave after the block in which they end."""

    def __init__(self, lengths: np.ndarray, call_cost: int) -> None:
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        ends, counts = np.unique(lengths[order], return_counts=True)
        self.shapes: list[tuple[int, int]] = []
        begin, rows, ended, padding, last = 0, len(order), 0, 0, 0
        for end, count in zip(ends.tolist(), counts.tolist()):
            padding += ended * (end - last)
            if padding > call_cost:
                self.shapes.append((last - begin, rows))
                begin, rows, ended, padding = last, rows - ended, 0, 0
            ended, last = ended + count, end
        self.shapes.append((last - begin, rows))

        widths = np.repeat([rows for _, rows in self.shapes], [steps for steps, _ in self.shapes])  # [step]
        self.size, self.order = check_size(int(widths.sum()), "elements, with its padding"), torch.from_numpy(order)
        self._step_starts, self._lengths = widths.cumsum() - widths, lengths
        self._ranks = np.zeros_like(lengths)
        self._ranks[order] = np.arange(len(order))
        self.last_slots = torch.from_numpy(self._step_starts[lengths[order] - 1] + self._ranks[order])

    def maps(self, backwards: bool) -> tuple[Tensor, Tensor]:
        """[slot] -> element, or -1 in padding, and [element] -> slot."""
        lengths = self._lengths
        elements, ends = np.arange(lengths.sum()), lengths.cumsum()
        steps = np.repeat(ends - 1, lengths) - elements if backwards else elements - np.repeat(ends - lengths, lengths)
        slots = torch.from_numpy(self._step_starts[steps] + np.repeat(self._ranks, lengths)).int()
        return inverse(slots, self.size), slots


def _holding_cell(inputs: Tensor, is_padding: Tensor, weights: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """With one more feature, which in padding shuts an LSTM's input gate and opens its forget gate."""
    gates = weights[0].new_tensor([-_SATURATED, _SATURATED, 0, 0]).repeat_interleave(len(weights[0]) // 4)
    marked = torch.cat([inputs, is_padding[:, None].to(inputs.dtype)], 1)
    return marked, [torch.cat([weights[0], gates[:, None]], 1), *weights[1:]]


def _climb(
    layer: Network, stairs: Staircase, inputs: Tensor, weights: list[Tensor], states: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """One direction of one layer. `inputs` and the outputs are [slot][feature], and states [1][sorted row][feature]."""
    kernel, is_lstm = getattr(torch, layer.mode.lower()), layer.mode == "LSTM"
    outputs, cells = [], []
    for block, (steps, rows) in zip(inputs.split([steps * rows for steps, rows in stairs.shapes]), stairs.shapes):
        cells += [states[1][0, rows:]] if is_lstm else []
        states = [state[:, :rows] for state in states]
        options = (layer.bias, 1, 0.0, layer.training, False, False)  # One layer, no dropout, one way, time first.
        output, *states = kernel(block.unflatten(0, (steps, rows)), states if is_lstm else states[0], weights, *options)
        outputs.append(output.flatten(0, 1))
    joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    hidden = joined.index_select(0, stairs.last_slots)
    return joined, [hidden, torch.cat([states[1][0], *cells[::-1]])] if is_lstm else [hidden]


def _by_staircase(layer: Network, rows: RaggedTensor, states: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The output's values, the rows that have elements, and their final states."""
    stairs = Staircase(host_lengths(rows.row_splits()), CALL_COST[layer.mode])
    directions = [stairs.maps(backwards) for backwards in (False, True)[: 1 + layer.bidirectional]]
    values, finals, count = rows.values, [], len(layer.weights) // (layer.num_layers * len(directions))
    states = [state.index_select(1, stairs.order) for state in states]
    for depth in range(layer.num_layers):
        values, outputs = functional.dropout(values, layer.dropout, layer.training) if depth else values, []
        for i, (elements, slots) in enumerate(directions, depth * len(directions)):
            inputs, weights = move(values, elements, slots), layer.weights[i * count : (i + 1) * count]
            if layer.mode == "LSTM" and stairs.size > len(values):
                inputs, weights = _holding_cell(inputs, elements < 0, weights)
            output, final = _climb(layer, stairs, inputs, weights, [state[i : i + 1] for state in states])
            outputs.append(move(output, slots, elements))
            finals.append(final)
        values = torch.cat(outputs, 1) if layer.bidirectional else outputs[0]
    return values, stairs.order, [torch.stack(each) for each in zip(*finals)]


def _by_packing(layer: Network, rows: RaggedTensor, states: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    packed, kernel = rows.to_packed(), getattr(torch, layer.mode.lower())
    assert packed.sorted_indices is not None
    order = true_positions(rows.row_lengths() > 0).long()[packed.sorted_indices]
    chosen = [state.index_select(1, order) for state in states]
    output, *finals = kernel(packed.data, packed.batch_sizes, chosen if len(states) > 1 else chosen[0], *layer[1:])
    return from_packed(packed._replace(data=output), like=rows).values, order, finals


def _initial_states(layer: Network, rows: RaggedTensor, given: Any) -> list[Tensor]:
    gates, hidden = layer.weights[1].shape
    widths = [hidden, gates // 4] if layer.mode == "LSTM" else [hidden]
    shapes = [(layer.num_layers * (1 + layer.bidirectional), len(rows), width) for width in widths]
    if given is None:
        return [rows.values.new_zeros(shape) for shape in shapes]
    if not (isinstance(given, (tuple, list)) and all(isinstance(state, Tensor) for state in given)):
        raise TypeError(f"hx, the initial state, must be a pair of tensors, not {type(given).__name__}")
    if [state.shape for state in given] != shapes:
        raise ValueError(f"hx, the initial state, must have the shape {shapes}, not {[tuple(s.shape) for s in given]}")
    for state in given:
        check_same_device(input=rows.device, hx=state.device)
        if state.dtype != rows.dtype and not torch.is_autocast_enabled(rows.device.type):
            raise TypeError(f"hx holds {state.dtype}, but the input holds {rows.dtype}")
    return list(given)


@eager
def recur(layer: Network, rows: Any, given: Any) -> tuple[RaggedTensor, list[Tensor]]:
    """States are [layer][row][feature], and an empty row keeps its own."""
    check_features("the input", rows, layer.weights[0].size(1), layer.weights[0])
    states = _initial_states(layer, rows, given)
    if len(rows.values) == 0:
        zero = linked_zero([rows.values, *layer.weights, *states])
        output = rows.values.new_zeros(0, states[0].shape[-1] * (1 + layer.bidirectional))
        return rows.with_values(output + zero), [state + zero for state in states]
    if rows.is_cuda:
        values, active, finals = _by_packing(layer, rows, states)
    elif layer.mode == "LSTM" and torch.is_autocast_enabled("cpu"):
        dtype = layer.weights[0].dtype  # On many processors, torch's fused LSTM fails in half precision.
        with torch.autocast("cpu", enabled=False):
            values, active, finals = _by_staircase(layer, rows.to(dtype), [state.to(dtype) for state in states])
    else:
        values, active, finals = _by_staircase(layer, rows, states)
    return rows.with_values(values), [old.to(new.dtype).index_copy(1, active, new) for old, new in zip(states, finals)]


def _network(layer: nn.RNNBase) -> Network:
    layer._update_flat_weights()  # Parametrizations replace them.
    options = (layer.bias, layer.num_layers, float(layer.dropout), layer.training, layer.bidirectional)
    return Network(layer.mode, layer._flat_weights, *options)  # type: ignore[arg-type]


class LSTM(nn.LSTM):
    """Over [row][step][feature]. An empty row's final state is its initial one."""

    def forward(self, input: RaggedTensor, hx: Any = None) -> tuple[RaggedTensor, tuple[Tensor, Tensor]]:  # type: ignore[override]
        """Run `input`, [row][step][feature], from the state `hx`, or from zeros.

        Returns the ragged output and the final (hidden, cell), each [layer][row][feature], as `hx` is.
        """
        output, (hidden, cell) = recur(_network(self), input, hx)
        return output, (hidden, cell)


class GRU(nn.GRU):
    """Over [row][step][feature]. An empty row's final state is its initial one."""

    @checked
    def forward(self, input: RaggedTensor, hx: Tensor | None = None) -> tuple[RaggedTensor, Tensor]:  # type: ignore[override]
        """Run `input`, [row][step][feature], from the state `hx`, or from zeros.

        Returns the ragged output and the final state, which is [layer][row][feature], as `hx` is.
        """
        output, (hidden,) = recur(_network(self), input, None if hx is None else [hx])
        return output, hidden


class RNN(nn.RNN):
    """Over [row][step][feature]. An empty row's final state is its initial one."""

    @checked
    def forward(self, input: RaggedTensor, hx: Tensor | None = None) -> tuple[RaggedTensor, Tensor]:  # type: ignore[override]
        """Run `input`, [row][step][feature], from the state `hx`, or from zeros.

        Returns the ragged output and the final state, which is [layer][row][feature], as `hx` is.
        """
        output, (hidden,) = recur(_network(self), input, None if hx is None else [hx])
        return output, hidden
