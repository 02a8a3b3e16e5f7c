"""Lets the parts of torch that look for tensors inside other objects find those of a ragged tensor."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.testing import _comparison
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from ragged.methods.base import checked_values
from ragged.operators import is_in_torch_func, is_traced
from ragged.shape import RaggedShape, checked_shape, shape_of
from ragged.tensor import RaggedTensor


def _flatten(tensor: RaggedTensor) -> tuple[list[Tensor], RaggedShape | int]:
    """The values, the row splits of each axis, and the sizes of dense items if those are kept.

    `torch.func` differentiates every leaf, so there the values are the only one.
    """
    shape = tensor._shape
    if is_in_torch_func():
        return [tensor._values], shape
    return [tensor._values, *shape._splits, *([] if shape._boxes is None else [shape._boxes])], shape.num_axes


def _flatten_with_keys(tensor: RaggedTensor) -> tuple[list[tuple[Any, Tensor]], RaggedShape | int]:
    leaves, context = _flatten(tensor)
    return [(pytree.SequenceKey(i), leaf) for i, leaf in enumerate(leaves)], context


def _unflatten(leaves: Iterable[Any], context: RaggedShape | int) -> Any:
    """A map to anything but tensors gives a list. Kernels trust row splits, so mapped ones are checked again."""
    values, *parts = leaves = list(leaves)
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        return leaves
    if isinstance(context, RaggedShape):
        return RaggedTensor(context, values)
    layers, boxes = parts[: context - 1], parts[-1] if len(parts) == context else None
    if is_traced() or is_fake(values) or values.is_meta:
        return RaggedTensor._of(shape_of(layers, values.size(0), boxes), values)
    try:
        shape = checked_shape(layers)
        checked_values(shape, values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the leaves no longer make a RaggedTensor: {error}. Its integer leaves describe the rows; to change the "
            "values alone, use x.map_values(function)"
        ) from None
    layers = [splits.int().contiguous() for splits in layers]  # Not the copies: export knows a leaf by its identity.
    return RaggedTensor._of(shape_of(layers, shape.numel(), None if boxes is None else boxes.cpu()), values)


def _is_ragged(node: Any) -> bool:
    return isinstance(node, RaggedTensor)


def _opened(tree: Any) -> tuple[list[Any], Any]:
    """The leaves, with values in the place of ragged tensors, and what `_closed` needs to put them back."""
    leaves, spec = pytree.tree_flatten(tree, is_leaf=_is_ragged)
    shapes = [leaf._shape if _is_ragged(leaf) else None for leaf in leaves]
    return [leaf._values if _is_ragged(leaf) else leaf for leaf in leaves], (shapes, spec)


def _closed(leaves: Iterable[Any], layout: Any) -> Any:
    shapes, spec = layout
    parts = [leaf if shape is None else RaggedTensor._of(shape, leaf) for leaf, shape in zip(leaves, shapes)]
    return pytree.tree_unflatten(parts, spec)


def _holds_ragged(tree: Any) -> bool:
    return any(map(_is_ragged, pytree.tree_leaves(tree, is_leaf=_is_ragged)))


def _reentrant_checkpoint(cls: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
    """Autograd follows only the tensors that go in and out bare, and would drop the gradients of ragged ones."""
    leaves, inputs = _opened(args) if _holds_ragged(args) else (args, None)
    outputs = None

    def on_values(*leaves: Any) -> Any:
        nonlocal outputs
        result = function(*(leaves if inputs is None else _closed(leaves, inputs)))
        if not _holds_ragged(result):
            return result
        results, outputs = _opened(result)
        return tuple(results)

    result = _torch_checkpoint(cls, on_values, preserve_rng_state, *leaves)
    return result if outputs is None else _closed(result, outputs)


pytree.register_pytree_node(
    RaggedTensor,
    _flatten,
    _unflatten,
    serialized_type_name="ragged.RaggedTensor",
    flatten_with_keys_fn=_flatten_with_keys,
)

# Torch has no hook for the next two. Each leaves calls without a ragged tensor as they are.
_torch_checkpoint = CheckpointFunction.apply.__func__  # type: ignore[attr-defined]
CheckpointFunction.apply = classmethod(_reentrant_checkpoint)  # type: ignore[assignment]

# `assert_close` compares sequences item by item. To be a `Sequence` for all would make loaders take rows apart.
if "sequence_types" in (_defaults := _comparison.not_close_error_metas.__kwdefaults__ or {}):
    _defaults["sequence_types"] += (RaggedTensor,)
