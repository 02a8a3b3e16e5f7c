"""What `size` gives for a ragged axis."""

from typing import Any, NoReturn

from ragged.ops.join import check_same_axes
from ragged.shape import RaggedShape


class RaggedSize:
    """Stands for the lengths on a ragged axis. `view`, `reshape` and `expand` take it, and it is no number."""

    __slots__ = ("_axis", "_shape")

    def __init__(self, shape: RaggedShape, axis: int) -> None:
        self._shape, self._axis = shape, axis

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedSize) or other._axis != self._axis:
            return False
        try:
            check_same_axes(self._shape, other._shape, self._axis + 1, "one size", "the other")
        except ValueError:
            return False
        return True

    def __hash__(self) -> int:
        return self._axis

    def __repr__(self) -> str:
        return "ragged"

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"dim {self._axis} is ragged, and has no one size: use x.row_lengths({self._axis}), or "
            f"x.shape.max_size({self._axis}) for the longest"
        )

    __index__ = __int__ = __float__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _refuse

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        raise TypeError(
            f"{func.__name__} was given the size of a ragged axis, which is no number. A module of torch's needs "
            "batch_first=True, or else use its namesake in ragged.nn"
        )
