"""What a ragged tensor is made of."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import torch
from torch import Tensor

from ragged import text
from ragged.arguments import checked
from ragged.indexes import check_same_device
from ragged.operators import is_traced
from ragged.shape import RaggedShape, check_axis, layers_of, shape_of, unpickled_shape
from ragged.sizes import RaggedSize

if TYPE_CHECKING:
    from typing_extensions import Self

    from ragged.tensor import RaggedTensor


class Sorted(NamedTuple):
    """What `sort`, `topk` and `torch.max` return: the chosen `values`, and as `indices` the place of each in its row.

    The two have one shape, and are plain tensors where no ragged axis is left. `gather` takes such positions.
    """

    values: RaggedTensor
    indices: RaggedTensor


# DistributedDataParallel, FSDP and Lightning look for tensors in dataclasses, but not in pytrees.
@dataclass(init=False, repr=False, eq=False, match_args=False)
class Base:
    __slots__ = ("_shape", "_values")
    _shape: RaggedShape
    _values: Tensor  # [element][dense dimensions...]

    @classmethod
    def _of(cls, shape: RaggedShape, values: Tensor) -> Self:
        """From parts that are known to fit."""
        tensor = object.__new__(cls)
        tensor._shape, tensor._values = shape, values
        return tensor

    @property
    def _splits(self) -> Tensor:
        """Those of the innermost rows."""
        return self._shape._splits[-1]

    def _is_innermost(self, dim: Any) -> bool:
        """Whether `dim` is absent, or names the last ragged axis."""
        if dim is None:
            return True
        return type(dim) is int and check_axis(dim, self.ndim, name="dim") == self._shape.num_axes - 1

    def _dim_or_innermost(self, dim: Any) -> Any:
        return self._shape.num_axes - 1 if dim is None else dim

    def _with_rows(self, splits: Tensor, values: Tensor) -> Self:
        """With as many innermost rows, but other elements in them."""
        return self._of(shape_of([*layers_of(self._shape)[:-1], splits], values.shape[0]), values)

    @property
    def shape(self) -> RaggedShape:
        """How the elements are grouped into rows."""
        return self._shape

    @property
    def values(self) -> Tensor:
        """The storage itself, [element][dense dimensions...]: writing to it changes the ragged tensor."""
        return self._values

    @property
    def dim0(self) -> int:
        """The size of axis 0, which `len` also gives."""
        return self._shape.dim0

    @property
    def num_axes(self) -> int:
        """The axes of `shape`, without the dense dimensions."""
        return self._shape.num_axes

    @property
    def ndim(self) -> int:
        """The axes of `shape`, and the dense dimensions after them."""
        return self._shape.num_axes + self._values.ndim - 1

    def dim(self) -> int:
        """The same as `ndim`."""
        return self.ndim

    @overload
    def size(self, dim: None = None) -> tuple[int | RaggedSize, ...]: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Any:
        """The size of dimension `dim`, or a tuple of them all.

        A ragged axis has a stand-in that `view` and `expand` take, and that is no number: see `row_lengths`.
        """
        shape = self._shape
        ragged = [RaggedSize(shape, axis) for axis in range(1, shape.num_axes)]
        sizes = (shape._splits[0].size(0) - 1, *ragged, *self._values.shape[1:])
        return sizes if dim is None else sizes[check_axis(dim, len(sizes), name="dim")]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of `values`."""
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        """Where the values and the shape are."""
        return self._values.device

    @property
    def is_cuda(self) -> bool:
        """Whether the tensor is on a GPU."""
        return self._values.is_cuda

    @property
    def is_cpu(self) -> bool:
        """Whether the tensor is on the CPU."""
        return self._values.is_cpu

    @property
    def grad_fn(self) -> Any:
        """The node of autograd that made `values`, or None for a leaf."""
        return self._values.grad_fn

    @property
    def grad(self) -> Tensor | None:
        """The gradient of `values`, as a plain tensor of their shape."""
        return self._values.grad

    @property
    def requires_grad(self) -> bool:
        """Whether autograd follows `values`. It can be set."""
        return self._values.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._values.requires_grad_(requires_grad)

    @checked
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on the values, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    def numel(self) -> int:
        """The number of scalars, those in dense dimensions included."""
        return self._values.numel()

    def tot_size(self, axis: int) -> int:
        """How many elements `axis` has, over all its rows."""
        return self._shape.tot_size(axis)

    def row_splits(self, axis: int = 1) -> Tensor:
        """int32 [row + 1]: where each row begins among the elements of `axis`, and where the last ends. Read-only."""
        return self._shape.row_splits(axis)

    def row_ids(self, axis: int = 1) -> Tensor:
        """int32 [element]: the row that each element of `axis` is in. Read-only."""
        return self._shape.row_ids(axis)

    def row_lengths(self, axis: int = 1) -> Tensor:
        """int32 [row]: how many elements of `axis` each row has."""
        return self._shape.row_lengths(axis)

    def with_values(self, values: Tensor) -> Self:
        """The same shape around other `values`, [element]..., which may have other dense dimensions."""
        return self._of(self._shape, checked_values(self._shape, values))

    @checked
    def map_values(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Self:
        """Apply `function`, such as an `nn.Linear`, to `values`. It must keep their first dimension."""
        return self.with_values(function(self._values, *args, **kwargs))

    @checked
    def to(
        self, device: Any = None, dtype: torch.dtype | None = None, non_blocking: bool = False, copy: bool = False
    ) -> Self:
        """On another `device`, with another `dtype`, or both; or with those of a tensor that is given first.

        `non_blocking` and `copy` mean what they do in torch.
        """
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        elif isinstance(device, (Tensor, Base)):
            device, dtype = device.device, device.dtype
        values = self._values.to(device=device, dtype=dtype, non_blocking=non_blocking, copy=copy)
        if values is self._values:
            return self
        return self._of(self._shape if device is None else self._shape.to(values.device, non_blocking), values)

    def cpu(self) -> Self:
        """On the CPU; this tensor itself if it is there already."""
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Self:
        """On the GPU `device`, or the current one. `non_blocking` means what it does in torch."""
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def pin_memory(self) -> Self:
        """A copy in page-locked memory. A DataLoader with `pin_memory=True` calls this."""
        layers = [splits.pin_memory() for splits in layers_of(self._shape)]
        return self._of(shape_of(layers, self._shape.numel(), self._shape._boxes), self._values.pin_memory())

    def is_pinned(self) -> bool:
        """Whether the values are in page-locked memory."""
        return self._values.is_pinned()

    def clone(self) -> Self:
        """With a copy of the values. The shape never changes, and is shared."""
        return self._of(self._shape, self._values.clone())

    def detach(self) -> Self:
        """The same values, cut off from autograd."""
        return self._of(self._shape, self._values.detach())

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        return text.nest([splits.tolist() for splits in layers_of(self._shape)], self._values.tolist())

    def __len__(self) -> int:
        return self._shape.dim0

    def __bool__(self) -> bool:
        """True even with no rows, as in k2. A mask has no truth, so that `if rows > 0` is an error."""
        if self.dtype is torch.bool:
            raise ValueError("the truth of a ragged mask is ambiguous; use .any() or .all()")
        return True

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Lightning lists the parts in `memo`, so that it copies neither."""
        return self._of(deepcopy(self._shape, memo), deepcopy(self._values, memo))

    def __getstate__(self) -> dict[str, Any] | tuple[Any, ...]:
        """k2's state, as `k2_state` describes it, where that loses nothing."""
        if _fits_k2(self) and self._shape._boxes is None and not self._values.requires_grad:
            return k2_state(self)
        return {"version": 1, "shape": self._shape, "values": self._values}

    def __setstate__(self, state: dict[str, Any] | tuple[Any, ...]) -> None:
        shape, values = _from_k2_state(state) if isinstance(state, tuple) else (state["shape"], state["values"])
        if not isinstance(shape, RaggedShape):
            raise TypeError(f"the shape must be a RaggedShape, not {type(shape)}")
        self._shape, self._values = shape, checked_values(shape, values)

    def to_str_simple(self) -> str:
        """`repr` on one line."""
        return self._format(indent=None)

    def __repr__(self) -> str:
        return self._format(indent=len("RaggedTensor("))

    def _format(self, indent: int | None) -> str:
        def show(item: Any) -> Any:
            if isinstance(item, list):
                return text.shortened(item, show)
            return f"{item:g}" if isinstance(item, (float, complex)) else str(item)

        shape, values = self._shape, self._values
        rows = text.outline(
            layers_of(shape), shape.tot_sizes(), lambda i: show(values[i].tolist()), values.shape[1:].numel()
        )
        device = f", device='{self.device}'" if self.is_cuda else ""
        return f"RaggedTensor({text.listed(rows, indent)}{device}, dtype={self.dtype})"


def _fits_k2(tensor: Base) -> bool:
    dtypes = (torch.int32, torch.float32, torch.float64)
    return tensor.num_axes <= 3 and tensor.values.ndim == 1 and tensor.dtype in dtypes


def k2_state(tensor: Base) -> tuple[Any, ...]:
    """What k2 pickles: `(row_splits1, "row_ids1", values)`, with `row_splits2, "row_ids2"` too for 3 axes."""
    if not _fits_k2(tensor):
        raise ValueError(
            "k2 pickles ragged tensors of 2 or 3 axes with int32, float32 or float64 scalars, but this one has "
            f"{tensor.num_axes} axes and {tensor.dtype} values of the shape {list(tensor.values.shape)}"
        )
    layers = [part for axis, splits in enumerate(layers_of(tensor.shape), 1) for part in (splits, f"row_ids{axis}")]
    return (*layers, tensor.values.detach().contiguous())


def _from_k2_state(state: tuple[Any, ...]) -> tuple[RaggedShape, Any]:
    placeholders = [part for part in state[1::2] if isinstance(part, str)]
    if (len(state), placeholders) not in ((3, ["row_ids1"]), (5, ["row_ids1", "row_ids2"])):
        raise ValueError("k2's state of a RaggedTensor is (row_splits1, 'row_ids1', [row_splits2, 'row_ids2',] values)")
    return unpickled_shape(state[:-1:2]), state[-1]


def checked_values(shape: RaggedShape, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        raise TypeError(f"the values must be a tensor, not {type(values)}")
    sizes = values.shape
    if sizes and is_traced():
        torch._check(sizes[0] == shape._sizes[-1])
    elif not sizes or sizes[0] != shape._sizes[-1]:
        last = f"row_splits[{shape.tot_size(-2)}]"
        raise ValueError(f"the shape has {shape.numel()} elements ({last}), but the values have {list(values.shape)}")
    if not (values.is_cpu and shape._splits[0].is_cpu) and values.device != shape.device:
        check_same_device(shape=shape.device, values=values.device)
    return values
