"""The methods of `torch.Tensor` that come straight from the table of rules."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ragged.methods.base import Base, Sorted
from ragged.rules.table import RULES, dispatch

if TYPE_CHECKING:
    from ragged.tensor import RaggedTensor


def _method(name: str) -> Callable[..., Any]:
    """Its docstring is finished by that of its rule."""
    function = getattr(Tensor, name)

    def method(self: Base, *args: Any, **kwargs: Any) -> Any:
        return dispatch(function, name, (self, *args), kwargs)

    method.__name__, method.__qualname__ = name, f"RaggedTensor.{name}"
    method.__doc__ = f"`torch.Tensor.{name}` {RULES[name].__doc__}"
    return method


class _FromTable:
    """Becomes the method of each name that it is assigned to."""

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, _method(name))


# Type checkers learn each method's result from which of these it is assigned.
_FROM_TABLE: Any = _FromTable()
_RAGGED: Callable[..., RaggedTensor] = _FROM_TABLE
_PLAIN: Callable[..., Tensor] = _FROM_TABLE
_EITHER: Callable[..., RaggedTensor | Tensor] = _FROM_TABLE
_SEVERAL: Callable[..., tuple[RaggedTensor, ...]] = _FROM_TABLE
_PAIR: Callable[..., Sorted] = _FROM_TABLE
_ANY: Callable[..., Any] = _FROM_TABLE
_BOOL: Callable[..., builtins.bool] = _FROM_TABLE
_INT: Callable[..., builtins.int] = _FROM_TABLE


class LikeTorch(Base):
    __slots__ = ()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return dispatch(func, f"{func.__name__}", args, kwargs)  # Torch 2.11 cannot trace the bare name.

    # Pointwise
    absolute = acos = acosh = addcdiv = addcmul = angle = arccos = arccosh = arcsin = arcsinh = arctan = _RAGGED
    arctan2 = arctanh = asin = asinh = atan = atan2 = atanh = bernoulli = bfloat16 = bitwise_and = _RAGGED
    bitwise_left_shift = bitwise_not = bitwise_or = bitwise_right_shift = bitwise_xor = bool = byte = cdouble = _RAGGED
    ceil = cfloat = char = clamp = clamp_max = clamp_min = clip = conj = contiguous = copysign = cos = cosh = _RAGGED
    deg2rad = digamma = div = divide = double = erf = erfc = erfinv = exp2 = expm1 = fix = float = float_power = _RAGGED
    floor = floor_divide = fmax = fmin = fmod = frac = gcd = ge = greater = greater_equal = gt = half = _RAGGED
    hardshrink = heaviside = hypot = i0 = int = isclose = isfinite = isinf = isnan = isneginf = isposinf = _RAGGED
    isreal = lcm = ldexp = le = lerp = less = less_equal = lgamma = log10 = log1p = log2 = logaddexp = _RAGGED
    logaddexp2 = logical_and = logical_not = logical_or = logical_xor = logit = long = lt = masked_fill = _RAGGED
    maximum = minimum = mul = multiply = nan_to_num = neg = negative = nextafter = not_equal = positive = pow = _RAGGED
    rad2deg = reciprocal = relu = remainder = round = rsqrt = sgn = short = sigmoid = sign = signbit = sin = _RAGGED
    sinc = sinh = square = sub = subtract = tan = tanh = true_divide = trunc = type_as = where = xlogy = _RAGGED

    # In place
    abs_ = absolute_ = acos_ = acosh_ = add_ = addcdiv_ = addcmul_ = arccos_ = arccosh_ = arcsin_ = arcsinh_ = _RAGGED
    arctan2_ = arctan_ = arctanh_ = asin_ = asinh_ = atan2_ = atan_ = atanh_ = bernoulli_ = bitwise_and_ = _RAGGED
    bitwise_left_shift_ = bitwise_not_ = bitwise_or_ = bitwise_right_shift_ = bitwise_xor_ = cauchy_ = ceil_ = _RAGGED
    clamp_ = clamp_max_ = clamp_min_ = clip_ = copy_ = copysign_ = cos_ = cosh_ = deg2rad_ = digamma_ = div_ = _RAGGED
    divide_ = eq_ = erf_ = erfc_ = erfinv_ = exp2_ = exp_ = expm1_ = exponential_ = fill_ = fix_ = _RAGGED
    float_power_ = floor_ = floor_divide_ = fmod_ = frac_ = gcd_ = ge_ = geometric_ = greater_ = _RAGGED
    greater_equal_ = gt_ = heaviside_ = hypot_ = i0_ = lcm_ = ldexp_ = le_ = lerp_ = less_ = less_equal_ = _RAGGED
    lgamma_ = log10_ = log1p_ = log2_ = log_ = log_normal_ = logical_and_ = logical_not_ = logical_or_ = _RAGGED
    logical_xor_ = logit_ = lt_ = masked_fill_ = mul_ = multiply_ = nan_to_num_ = ne_ = neg_ = negative_ = _RAGGED
    nextafter_ = normal_ = not_equal_ = pow_ = rad2deg_ = random_ = reciprocal_ = relu_ = remainder_ = round_ = _RAGGED
    rsqrt_ = sgn_ = sigmoid_ = sign_ = sin_ = sinc_ = sinh_ = sqrt_ = square_ = sub_ = subtract_ = tan_ = _RAGGED
    tanh_ = true_divide_ = trunc_ = uniform_ = xlogy_ = zero_ = _RAGGED

    # Along dimensions
    argsort = cumprod = diff = flip = index_select = logcumsumexp = repeat_interleave = roll = _RAGGED
    matmul = bmm = scatter = scatter_add = take_along_dim = tril = triu = _RAGGED
    cummax = cummin = _PAIR
    all = any = _EITHER

    # Reshaping
    broadcast_to = expand = expand_as = moveaxis = movedim = narrow = permute = reshape_as = squeeze = _RAGGED
    repeat = swapaxes = swapdims = transpose = unflatten = view_as = _RAGGED
    flatten = reshape = select = view = _EITHER
    chunk = frexp = split = split_with_sizes = tensor_split = _SEVERAL

    # Of the whole
    allclose = equal = is_complex = is_contiguous = is_floating_point = _BOOL
    element_size = _INT
    retain_grad = type = _ANY
    new_empty = new_full = new_ones = new_tensor = new_zeros = _PLAIN

    @property
    def mT(self) -> RaggedTensor:
        """Each matrix transposed: `transpose(-2, -1)`."""
        return self.transpose(-2, -1)

    @property
    def is_nested(self) -> builtins.bool:
        """False: this is not one of torch's nested tensors. Torch's modules ask."""
        return False

    def __matmul__(self, other: RaggedTensor | Tensor) -> RaggedTensor:
        return self.matmul(other) if isinstance(other, (Base, Tensor)) else NotImplemented

    def __rmatmul__(self, other: Tensor) -> RaggedTensor:
        return dispatch(Tensor.matmul, "matmul", (other, self), None) if isinstance(other, Tensor) else NotImplemented
