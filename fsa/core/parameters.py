"""Attributes that follow a parameter, so that a graph can be built once and trained for many steps."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import gather
from ragged.ops.move import move


class _Follow(torch.autograd.Function):
    """`move`, with a backward pass that saves nothing, and so can run any number of times."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, arc_map: Tensor) -> Tensor:
        ctx.maps = arc_map.argsort()[len(arc_map) - len(parameter) :].int(), arc_map
        return gather(parameter.detach(), arc_map)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return move(grad, *ctx.maps), None


class _Link:
    def __init__(self, parameter: Tensor, arc_map: Tensor) -> None:
        self.parameter, self.arc_map = parameter, arc_map
        self._derive()

    def _derive(self) -> None:
        with torch.inference_mode(False), torch.enable_grad():
            self.value: Tensor = _Follow.apply(self.parameter, self.arc_map)
        self.version = self.value._version

    def current(self) -> Tensor:
        """It stays one tensor. Optimizers may leave no trace of a step, so it is refilled each time."""
        parameter, value = self.parameter, self.value
        if parameter.device != value.device:
            raise ValueError(
                f"this Fsa is on {value.device}, but its parameter has moved to {parameter.device}; use an FsaModule"
            )
        if (parameter.requires_grad, parameter.dtype) != (value.requires_grad, value.dtype):
            self._derive()
        else:
            value.data.copy_(gather(parameter.detach(), self.arc_map))
        return self.value


class LinkedAttributes:
    """Stands in for an Fsa's `_tensor_attr`. An attribute that is assigned or edited stops following its parameter."""

    def __init__(self, per_arc: dict[str, Any], links: dict[str, _Link]) -> None:
        self.per_arc, self.links = per_arc | {name: link.value for name, link in links.items()}, links

    def current(self) -> dict[str, Any]:
        for name, link in list(self.links.items()):
            if self.per_arc.get(name) is link.value and link.value._version == link.version:
                self.per_arc[name] = link.current()
            else:
                self.links.pop(name, None)
        return self.per_arc


def link_parameters(fsa: Any, given: Mapping[str, Any], arc_map: Tensor) -> None:
    """Make the attributes of `fsa` follow the parameters among `given`. `arc_map` has each of their entries once."""
    links = {
        name: _Link(value, arc_map)
        for name, value in given.items()
        if isinstance(value, torch.nn.Parameter)
        or (isinstance(value, Tensor) and value.is_leaf and value.requires_grad)
        if torch.is_grad_enabled() and fsa.get_filler(name) == 0
    }
    if links:
        fsa.__dict__["_linked"] = LinkedAttributes(fsa.__dict__.pop("_tensor_attr"), links)
