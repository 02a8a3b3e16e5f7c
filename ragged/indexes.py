"""Flat index arithmetic: row splits, row ids, and gathering through maps in which -1 means "nothing"."""

from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ragged.arguments import checked
from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import is_traced, operator
from ragged.operators import needs_grad as needs_grad

MAX_ELEMENTS = 2**31 - 1

# Kernels that only move values see them as integers of their size, and a complex128 as two.
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}


def empty_ints(size: int, device: torch.device) -> Tensor:
    return torch.empty(size, dtype=torch.int32, device=device)


def zero_ints(size: int, device: torch.device) -> Tensor:
    return torch.zeros(size, dtype=torch.int32, device=device)


def count_up(size: int, device: torch.device) -> Tensor:
    return torch.arange(size, dtype=torch.int32, device=device)


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, with no wait for a GPU where none is needed: CUDA copies unpinned memory aside at once."""
    if tensor.device == device:
        return tensor
    return tensor.to(
        device, non_blocking=device.type == "cuda" and tensor.is_cpu and not (is_traced() or tensor.is_pinned())
    )


def check_size(size: int, what: str) -> int:
    if is_dynamo_compiling() or type(size) is torch.SymInt:
        torch._check(size <= MAX_ELEMENTS)
    elif size > MAX_ELEMENTS:
        raise RuntimeError(f"the result would have {size:,} {what}; the limit is {MAX_ELEMENTS:,}")
    return size


def check_same_device(**devices: torch.device) -> None:
    if len({*devices.values()}) > 1:
        raise ValueError("mixed devices: " + ", ".join(f"{name} is on {device}" for name, device in devices.items()))


def first_true(mask: Tensor) -> int:
    return int(mask.nonzero()[0, 0])


def as_ints(tensor: Tensor, name: str) -> Tensor:
    """A caller's 1-D int32 or int64 tensor as contiguous int32, which may be the tensor itself."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be an int32 or int64 tensor, not {getattr(tensor, 'dtype', type(tensor))}")
    if tensor.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {list(tensor.shape)}")
    return tensor.contiguous() if tensor.dtype is torch.int32 else _narrowed(tensor, name)


@operator("narrowed(Tensor tensor, str name) -> Tensor", lambda tensor, _: empty_ints(tensor.size(0), tensor.device))
def _narrowed(tensor: Tensor, name: str) -> Tensor:
    narrow = tensor.int().contiguous()
    if not torch.equal(narrow.long(), tensor):
        position = first_true(narrow != tensor)
        raise IndexError(f"{name}[{position}] is {int(tensor[position])}, out of the range of int32")
    return narrow


def int_tensor(given: Any, name: str, device: torch.device) -> Tensor:
    """A tensor as it is, and a caller's integers as one on `device`. Nothing is rounded."""
    if isinstance(given, Tensor):
        return given
    try:
        tensor = torch.tensor(given, device=device)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TypeError(f"{name} must be a tensor, or hold integers of up to 64 bits: {error}") from None
    return tensor if tensor.numel() else tensor.int()


def check_range(indexes: Tensor, size: int, name: str, lowest: int = -1) -> None:
    """A caller's 1-D indexes need it before torch uses them: on a GPU, torch's own check ends the CUDA context."""
    if indexes.numel() == 0:
        return
    least, most = indexes.aminmax()
    if int(least) < lowest or int(most) >= size:
        position = first_true((indexes < lowest) | (indexes > min(max(size, 0) - 1, MAX_ELEMENTS)))
        raise IndexError(f"{name}[{position}] is {int(indexes[position])}, out of range for a size of {size}")


def empty_splits(sizes: Tensor, *_: Any) -> Tensor:
    return empty_ints(sizes.size(0) + 1, sizes.device)


def total_of(splits: Tensor) -> int:
    """The last of the row splits, which a tracer takes as a new size."""
    total = cast(int, splits[-1].item())
    if is_traced():
        torch._check(total >= 0)
    return total


@operator("splits_from_sizes(Tensor sizes, str what) -> Tensor", empty_splits)
def _splits_from_sizes(sizes: Tensor, what: str) -> Tensor:
    return splits_from_sizes(sizes, what)[0]


def splits_from_sizes(sizes: Tensor, what: str = "elements") -> tuple[Tensor, int]:
    """Row splits for rows of these sizes (or bools), and the total, which must fit in 32 bits."""
    if is_traced():
        splits = _splits_from_sizes(sizes, what)
        return splits, total_of(splits)
    if sizes.dtype == torch.bool:
        splits = unchecked_splits(sizes)
        return splits, int(splits[-1])
    total = check_size(int(sizes.sum()), what)
    return unchecked_splits(sizes), total


def unchecked_splits(sizes: Tensor) -> Tensor:
    """Row splits for sizes whose total is known to fit in 32 bits. It does not wait for a GPU."""
    splits = empty_splits(sizes)
    splits[:1].zero_()
    torch.cumsum(sizes, 0, dtype=torch.int32, out=splits[1:])
    return splits


def splits_from_ids(row_ids: Tensor, num_rows: int) -> Tensor:
    return torch.searchsorted(row_ids, count_up(num_rows + 1, row_ids.device), out_int32=True)


@operator(
    "ranges(Tensor splits, SymInt total, Tensor? starts, SymInt step) -> Tensor",
    lambda splits, total, *_: splits.new_empty(total),
)
def ranges(splits: Tensor, total: int, starts: Tensor | None, step: int) -> Tensor:
    """Fill row r with starts[r], starts[r] + step, ... With no `starts` and a step of 0, these are row ids."""
    out, device = splits.new_empty(total), splits.device
    launch(
        "Ranges",
        device,
        teams_for(splits.numel() - 1 + total, device),
        splits=splits,
        starts=starts,
        step=step,
        out=out,
    )
    return out


def true_positions(mask: Tensor) -> Tensor:
    return mask.nonzero().flatten().int()


def inverse(indexes: Tensor, size: int) -> Tensor:
    """Where each of `size` items stands in `indexes`, which holds none twice; -1 for those absent."""
    positions = torch.full((size,), -1, dtype=torch.int32, device=indexes.device)
    positions[indexes] = count_up(indexes.size(0), indexes.device)
    return positions


def materialized(values: Tensor) -> Tensor:
    """Contiguous, and with no negation or conjugation that torch has only noted."""
    if values.is_neg() or values.is_conj():
        values = values.resolve_neg().resolve_conj()
    return values.contiguous()


def in_words(values: Tensor) -> tuple[str, int]:
    """The C type as which a kernel moves these values, and how many of it make one entry of dimension 0."""
    size = values.itemsize
    return C_NAMES[BITS[size]], (1 if values.ndim == 1 else values.shape[1:].numel()) * (2 if size == 16 else 1)


def empty_rows(like: Tensor, count: int, dtype: torch.dtype | None = None) -> Tensor:
    size = count if like.ndim == 1 else (count, *like.shape[1:])
    return like.new_empty(size) if dtype is None else like.new_empty(size, dtype=dtype)  # A keyword takes time.


@lru_cache(maxsize=64, typed=True)
def checked_filler(value: float, dtype: torch.dtype) -> float:
    """The value as the dtype holds it. Floats round, as far as infinity; integers must be exact."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.tensor(value, dtype=dtype, device="cpu").item()
    lowest, highest = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if value % 1 != 0 or not lowest <= value <= highest:
        raise ValueError(f"a padding, default or initial value of {value} cannot be stored as {dtype}")
    return int(value)


@lru_cache(maxsize=64, typed=True)
def _bits_of(value: float, dtype: torch.dtype) -> int:
    return int(torch.tensor(checked_filler(value, dtype), dtype=dtype, device="cpu").view(BITS[dtype.itemsize]))


def _save_indexes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    source, indexes = inputs[:2]
    ctx.save_for_backward(indexes.clone() if indexes.is_inference() else indexes)
    ctx.num_rows = source.size(0)


def _gather_backward(ctx: Any, grad: Tensor) -> Tensor:
    (indexes,) = ctx.saved_tensors
    wide = grad.float() if grad.itemsize < 4 else grad  # A half-precision sum stalls after a few hundred terms.
    sums = wide.new_zeros((ctx.num_rows + 1, *grad.shape[1:]))  # Row 0 takes what -1 gathered.
    return sums.index_add_(0, indexes + 1, wide)[1:].to(grad.dtype)


@operator(
    "gather(Tensor source, Tensor indexes, Scalar filler, bool checked) -> Tensor",
    lambda source, indexes, *_: empty_rows(source, indexes.numel()),
    _save_indexes,
    _gather_backward,
)
def _gather(source: Tensor, indexes: Tensor, filler: float, checked: bool) -> Tensor:
    if filler and source.dtype is torch.complex128:
        out = _gather(source, indexes, 0, checked)
        out[indexes < 0] = filler
        return out
    device, num_rows, count = source.device, source.shape[0], indexes.numel()
    out, (word, width) = empty_rows(source, count), in_words(source)
    teams = teams_for(count * width, device)
    failed = empty_ints(teams, device) if checked else None
    launch(
        f"Gather<{word}>",
        device,
        teams,
        source=materialized(source),
        indexes=indexes,
        num_rows=num_rows,
        width=width,
        filler=_bits_of(filler, source.dtype) if filler else 0,
        out=out,
        failed=failed,
    )
    if failed is not None and (teams == 0 or any(failed.tolist())):
        check_range(indexes, num_rows, "index")
    return out


def gather(source: Tensor, indexes: Tensor, filler: float = 0, *, checked: bool = False) -> Tensor:
    """`index_select` for maps of our own, which needs no wait for the device to report a bad index."""
    return _gather(source, indexes, filler, checked)


@checked
def index_select(src: Tensor, index: Tensor, default_value: float = 0) -> Tensor:
    """`src[index]` along the first dimension, with `default_value` where the index is -1. Differentiable."""
    index = as_ints(index, "index")
    check_same_device(src=src.device, index=index.device)
    if src.ndim == 0:
        raise ValueError("src must have at least one dimension")
    return gather(src, index, default_value, checked=True)
