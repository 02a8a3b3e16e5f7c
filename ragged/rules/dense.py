"""Functions of each element's dense dimensions. They run once, on `values`, and are refused on a ragged axis."""

from typing import Any

import torch
from torch import Tensor

from ragged.methods.base import Base
from ragged.ops.join import check_same_axes
from ragged.ops.lanes import by_length
from ragged.rules.broadcast import aligned, spread_from
from ragged.rules.matrices import item_by_item
from ragged.rules.table import Function, around, check_dense, check_only_ragged, dense_dim, refuse, rule


@rule("linear")
def on_vectors(function: Function, /, input: Base, *args: Any, **kwargs: Any) -> Any:
    check_only_ragged(function, input, *args, *kwargs.values())
    check_dense(function, input, 1)
    return around(input, function(input._values, *args, **kwargs))


@rule("tril triu")
def on_matrices(function: Function, /, input: Base, *args: Any, **kwargs: Any) -> Any:
    """of the last two dimensions, which must be dense."""
    check_dense(function, input, 2)
    return around(input, function(input._values, *args, **kwargs))


@rule("layer_norm rms_norm")
def normalized(function: Function, /, input: Base, normalized_shape: Any, *args: Any, **kwargs: Any) -> Any:
    check_only_ragged(function, input, *args, *kwargs.values())
    check_dense(function, input, 1 if isinstance(normalized_shape, int) else len(normalized_shape))
    return around(input, function(input._values, normalized_shape, *args, **kwargs))


@rule("pad")
def padded(function: Function, /, input: Base, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    if len(pad) // 2 >= input._values.ndim:
        refuse(function, "reaches a ragged axis", "use x.to_padded(), or torch.cat with a plain tensor along that axis")
    return around(input, function(input._values, pad, mode, value))


@rule("glu")
def glu(function: Function, /, input: Base, dim: int = -1) -> Any:
    return around(input, function(input._values, dense_dim(function, input, dim)))


@rule("gumbel_softmax")
def gumbel_softmax(function: Function, /, logits: Base, dim: int = -1, **kwargs: Any) -> Any:
    return around(logits, function(logits._values, dim=dense_dim(function, logits, dim), **kwargs))


@rule("bilinear")
def bilinear(function: Function, /, input1: Any, input2: Any, *args: Any, **kwargs: Any) -> Any:
    like, (left, right) = _vectors(function, input1, input2)
    return around(like, function(left, right, *args, **kwargs))


@rule("pairwise_distance")
def pairwise_distance(function: Function, /, x1: Any, x2: Any, *args: Any, **kwargs: Any) -> Any:
    like, (left, right) = _vectors(function, x1, x2)
    return around(like, function(left, right, *args, **kwargs))


@rule("cosine_similarity")
def cosine_similarity(function: Function, /, x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    like, (left, right) = _vectors(function, x1, x2)
    return around(like, function(left, right, dense_dim(function, like, dim, "pass dim=-1"), eps))


def _vectors(function: Function, left: Any, right: Any) -> tuple[Base, list[Tensor]]:
    """Two operands lined up, of which one at least is ragged, and a ragged tensor like the two together."""
    for each in (left, right):
        if isinstance(each, Base):
            check_dense(function, each, 1)
    shape, flat = aligned([left, right])
    operand, values = (left, flat[0]) if isinstance(left, Base) else (right, flat[1])
    return operand._of(shape, values), flat


@rule("matmul __matmul__ linalg_matmul bmm")
def matmul(function: Function, /, input: Any, other: Any) -> Any:
    """as `@`: each item times a plain vector or matrix, or times its own item of the other operand."""
    if isinstance(input, Base) and isinstance(other, Tensor) and input._values.ndim > 1:
        values = input._values
        if other.ndim <= max(2, values.ndim - 1):
            return around(input, values @ other)
        if other.ndim == input.ndim and all(size == 1 for size in other.shape[1 : input.num_axes - (values.ndim == 2)]):
            return around(input, _times_own_matrix(function, input, other))
    if isinstance(input, Tensor) and isinstance(other, Base) and max(input.ndim, 2) < other._values.ndim:
        return around(other, input @ other._values)
    if isinstance(input, Base) and isinstance(other, Base):
        dims = input._values.ndim, other._values.ndim
        if input.num_axes == other.num_axes and dims[0] == dims[1] > 2:
            check_same_axes(other._shape, input._shape, input.num_axes, "the right operand", "the left")
            return around(input, input._values @ other._values)
    return item_by_item(function, input, other)


@rule("__rmatmul__")
def reflected_matmul(function: Function, other: Any, input: Any, /) -> Any:
    return matmul(torch.matmul, input, other)


def _times_own_matrix(function: Function, input: Base, matrices: Tensor) -> Tensor:
    """The values of `input @ matrices`, where those have an entry for each item, or one for all."""
    shape, values = input._shape, input._values
    if matrices.size(0) != input.size(0) and matrices.size(0) != 1:
        refuse(function, f"has {len(input)} rows, but {len(matrices)} matrices", "give one for each row, or just one")
    matrices = matrices.flatten(0, input.num_axes - 1 - (values.ndim == 2))
    if matrices.size(0) == 1:
        return values @ matrices[0]
    if values.ndim > 2:
        return values @ spread_from(matrices, shape, 0, values.size(0))
    while shape.num_axes > 2:
        shape = shape.remove_axis(1)
    return by_length(shape._splits[0], values, torch.bmm, matrices)[0]


@rule("einsum")
def einsum(function: Function, equation: str, /, *operands: Any) -> Any:
    """Every ragged operand, and the result, must begin with the same letters for the ragged axes, or with `...`."""
    operands = tuple(operands[0]) if isinstance(operands[0], (list, tuple)) else operands
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    first, term = next((each, term) for each, term in zip(operands, terms) if isinstance(each, Base))
    lead = "..." if term.startswith("...") else term[: first.num_axes]
    fits = bool(arrow) and result.startswith(lead) and len(terms) == len(operands)
    for each, term in zip(operands, terms):
        rest = term.removeprefix(lead) if isinstance(each, Base) else term
        fits = fits and not set(lead) & set(rest) and (lead == "..." or len(set(lead) - {"."}) == first.num_axes)
        if isinstance(each, Base):
            fits = fits and term.startswith(lead) and each.num_axes == first.num_axes
            fits = fits and (lead != "..." or each.ndim - len(rest) == first.ndim - _named(operands, terms, first))
            fits = fits and len(rest.replace("...", "")) < each._values.ndim
    if not fits:
        refuse(function, f"{equation!r} must keep the ragged axes first, in the result and in ragged operands only")
    for each in operands:
        if isinstance(each, Base):
            check_same_axes(each._shape, first._shape, first.num_axes, "an operand", "the first")
    flat = [each._values if isinstance(each, Base) else each for each in operands]
    return around(first, function(f"{given}->{result}".replace(lead, "..." if lead == "..." else lead[0]), *flat))


def _named(operands: tuple[Any, ...], terms: list[str], operand: Base) -> int:
    """How many dimensions of an operand have letters."""
    return next(len(term.replace("...", "")) for each, term in zip(operands, terms) if each is operand)
