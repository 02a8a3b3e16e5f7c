"""Functions that treat each number alone: they run once, on `values`."""

from typing import Any

import torch
from torch import Tensor

from ragged.methods.base import Base
from ragged.rules.broadcast import aligned, broadcast
from ragged.rules.table import Function, around, check_only_ragged, refuse, rule, title
from ragged.shape import RaggedShape

# Each of these also has an in-place form, whose name ends in an underscore.
WITH_IN_PLACE = """
abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh bitwise_not ceil cos cosh
deg2rad digamma erf erfc erfinv exp exp2 expm1 fix floor frac i0 lgamma log log10 log1p log2 logical_not logit
nan_to_num neg negative rad2deg reciprocal relu round rsqrt sgn sigmoid sign sin sinc sinh sqrt square tan tanh trunc
add addcdiv addcmul arctan2 atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor clamp
clamp_max clamp_min clip copysign div divide eq float_power floor_divide fmod gcd ge greater greater_equal gt heaviside
hypot lcm ldexp le lerp less less_equal logical_and logical_or logical_xor lt masked_fill mul multiply ne nextafter
not_equal pow remainder sub subtract true_divide xlogy bernoulli
"""
WITHOUT_IN_PLACE = """
angle conj isfinite isinf isnan isneginf isposinf isreal positive signbit fmax fmin isclose logaddexp logaddexp2
maximum minimum hardshrink frexp bfloat16 bool byte char cdouble cfloat double float half int long short contiguous
"""
ONLY_IN_PLACE = "copy_ fill_ zero_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_"
ONLY_FUNCTIONS = """
celu celu_ elu elu_ gelu hardsigmoid hardswish hardtanh hardtanh_ leaky_relu leaky_relu_ log_sigmoid mish relu6 rrelu
rrelu_ selu selu_ silu softplus softshrink softsign tanhshrink threshold threshold_ _threshold dropout dropout_
alpha_dropout alpha_dropout_ clone detach real imag complex polar rsub normal poisson
"""
SPECIAL = """
digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammainc gammaincc gammaln i0 i0e i1 i1e log1p log_ndtr logit ndtr
ndtri psi round sinc xlog1py xlogy zeta
"""
# With a plain tensor on the left; and as the compiler passes them on, reflected or as functions of `operator`.
OPERATORS = """
__and__ __or__ __xor__ __floordiv__ __mod__ __pow__ __eq__ __ne__ __lshift__ __rshift__ __rsub__ __rdiv__ __rpow__
__rfloordiv__ __rmod__ __rlshift__ __rrshift__ and_ or_ xor truediv floordiv mod lshift rshift
"""


def on_values(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], stretches: bool = True
) -> tuple[Base, RaggedShape, Any]:
    """A ragged operand, the shape of the result, and what `function` gives for operands that are lined up."""
    operands = [*args, *kwargs.values()]
    shape, flat = broadcast(operands) if stretches else aligned(operands)
    result = function(*flat[: len(args)], **dict(zip(kwargs, flat[len(args) :])))
    return next(each for each in operands if isinstance(each, Base)), shape, result


def _is_alone(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the first argument is the only tensor of either kind."""
    for each in (*args[1:], *kwargs.values()):
        if isinstance(each, (Base, Tensor)):
            return False
    return len(args) > 0


@rule(WITH_IN_PLACE + WITHOUT_IN_PLACE + ONLY_FUNCTIONS + OPERATORS)
@rule(" ".join(f"special_{name}" for name in SPECIAL.split()))
def pointwise(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """of each element. Operands line up as they do for `+`."""
    if _is_alone(args, kwargs):
        return around(args[0], function(args[0]._values, *args[1:], **kwargs))
    operand, shape, result = on_values(function, args, kwargs)
    return operand._of(shape, result)


@rule(" ".join(f"{name}_" for name in WITH_IN_PLACE.split()) + " " + ONLY_IN_PLACE)
def in_place(function: Function, input: Any, /, *args: Any, **kwargs: Any) -> Any:
    """on `values`, in place; returns this tensor. Operands line up as they do for `+`."""
    if not isinstance(input, Base):
        raise TypeError(f"{title(function)} cannot write a RaggedTensor into a plain tensor: use its values")
    _, (target, *flat) = broadcast([input, *args, *kwargs.values()], keeps_first=True)
    values = input._values
    if target is not values:  # Another operand has more axes.
        if target.numel() != values.numel():
            refuse(function, "cannot write in place, since an operand has more axes", "use the form with no underscore")
        target = target.clone()
    function(target, *flat[: len(args)], **dict(zip(kwargs, flat[len(args) :])))
    if target is not values:
        values.copy_(target.view_as(values))
    return input


@rule("where")
def where(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """for each element. Operands line up as they do for `+`."""
    if len(args) + len(kwargs) == 1:
        refuse(function, "needs a condition and two choices", "use x[mask] for the elements that a mask marks")
    return pointwise(function, *args, **kwargs)


@rule("allclose")
def allclose(function: Function, /, *args: Any, **kwargs: Any) -> bool:
    """over all elements, as one bool."""
    return on_values(function, args, kwargs)[2]


@rule("equal")
def equal(function: Function, /, input: Any, other: Any) -> bool:
    """as one bool: whether the shapes and the values are the same."""
    return isinstance(input, Base) and isinstance(other, Base) and input == other


@rule("empty_like full_like ones_like rand_like randint_like randn_like zeros_like")
def like(function: Function, /, input: Base, *args: Any, **kwargs: Any) -> Any:
    check_only_ragged(function, input, *args, *kwargs.values())
    values = function(input._values, *args, **kwargs)
    return input._of(input._shape if values.device == input.device else input._shape.to(values.device), values)


@rule("embedding one_hot bucketize isin")
def looked_up(function: Function, /, input: Base, *args: Any, **kwargs: Any) -> Any:
    """The other arguments are tables, and do not broadcast."""
    check_only_ragged(function, input, *args, *kwargs.values())
    is_narrow = title(function) == "one_hot" and input.dtype is torch.int32  # As lists of ints become.
    return around(input, function(input._values.long() if is_narrow else input._values, *args, **kwargs))


@rule("prelu")
def prelu(function: Function, /, input: Base, weight: Tensor) -> Any:
    check_only_ragged(function, input, weight)
    if weight.numel() > 1 and input._values.ndim != 2:
        refuse(function, "with a weight for each channel needs one dense dimension, of channels")
    return around(input, function(input._values, weight))


@rule("numel is_floating_point is_complex is_contiguous element_size retain_grad")
@rule("new_empty new_full new_ones new_tensor new_zeros")
def of_values(function: Function, /, input: Base, *args: Any, **kwargs: Any) -> Any:
    """of `values`. The result is not ragged."""
    check_only_ragged(function, input, *args, *kwargs.values())
    return function(input._values, *args, **kwargs)


@rule("type")
def converted(function: Function, input: Base, /, *args: Any, **kwargs: Any) -> Any:
    """of the values: a cast, or with no argument the name of their type."""
    values = function(input._values, *args, **kwargs)
    return values if isinstance(values, str) else input._of(input._shape.to(values.device), values)


@rule("type_as to")
def converted_like(function: Function, input: Any, other: Any, /, *args: Any, **kwargs: Any) -> Any:
    """with the dtype and device of another tensor, which may be ragged."""
    return input.to(other.device, other.dtype, *args, **kwargs)
