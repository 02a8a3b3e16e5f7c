"""The table of rules, and the refusal of whatever it lacks.

A rule is called as `rule(function, *args, **kwargs)`, with torch's function and its arguments. Rules go by name, so one
serves `torch.relu`, `functional.relu` and the method `relu`, and `torch.compile` guards only the entries that it uses.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ragged.methods.base import Base, Sorted
from ragged.shape import check_axis

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

RULES: dict[str, Function] = {}

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_ADVICE = {
    "batch_norm": "its statistics span the rows; x.map_values(layer) takes them over all elements, with no padding",
    "group_norm instance_norm local_response_norm": "use x.map_values(layer) to normalize each element, or "
    "x.mean(1, keepdim=True) and x.var(1, keepdim=True) to normalize each row",
    "dropout1d dropout2d dropout3d feature_dropout feature_alpha_dropout": "use dropout, or multiply by a mask of "
    "the shape [rows, 1, channels]",
    "multi_head_attention_forward ctc_loss": "use the layer or function of that name in ragged.nn",
    "nonzero argwhere": "use x[mask] for the elements, or ragged.arange(x.row_lengths())[mask] for their positions",
    "unique unique_consecutive": "use x.unique_values() for the distinct elements of each row",
    "__getitem__": "use functional.embedding(ids, table), or ragged.index(table, ids)",
    "hstack vstack dstack column_stack": "use torch.cat or torch.stack",
    "mm mv dot inner tensordot": "use x @ matrix",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
GENERAL_ADVICE = (
    "use x.map_values(function) if it treats each element alone, x.map(function) to run it on each row, "
    "or x.to_padded()"
)


def rule(names: str) -> Callable[[F], F]:
    """Enter a rule under each of the `__name__`s that `names` lists."""

    def enter(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def dispatch(function: Function, name: str, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    found = RULES.get(name)
    if found is None:
        raise TypeError(f"{name} does not take a RaggedTensor: {ADVICE.get(name, GENERAL_ADVICE)}")
    if not kwargs:
        return found(function, *args)
    if kwargs.get("out") is not None:
        raise TypeError(f"{name} does not take out= with a RaggedTensor: use its result, or the in-place method")
    return found(
        function, *args, **{_NUMPY_KEYWORDS.get(key, key): each for key, each in kwargs.items() if key != "out"}
    )


def title(function: Function) -> str:
    return f"{function.__name__}".removeprefix("special_").removeprefix("linalg_")  # A constant to the compiler.


def refuse(function: Function, reason: str, advice: str = GENERAL_ADVICE) -> NoReturn:
    raise ValueError(f"{title(function)} {reason}: {advice}")


def check_only_ragged(function: Function, input: Any, *others: Any) -> None:
    """Of the arguments, `input` must be ragged and no other may be."""
    if not isinstance(input, Base) or any(isinstance(each, Base) for each in others):
        raise TypeError(f"{title(function)} takes a RaggedTensor only as its input: {GENERAL_ADVICE}")


def axis_of(input: Base, dim: Any, extra: int = 0) -> int:
    """`dim`, counted from the batch, among the dimensions of `input` and `extra` new ones."""
    if isinstance(dim, bool):
        raise TypeError("dim must be an integer, not a bool")
    return check_axis(dim, input.ndim + extra, name="dim")


def dense_dim(function: Function, input: Base, dim: Any, advice: str = GENERAL_ADVICE) -> int:
    """The dimension of `values` that `dim` names."""
    axis = axis_of(input, dim)
    if axis < input.num_axes:
        kind = "is ragged" if axis else "counts the rows"
        refuse(function, f"works on dense dimensions, but dim {dim} {kind}", advice)
    return axis - input.num_axes + 1


def check_dense(function: Function, input: Base, count: int) -> None:
    """The last `count` dimensions must be dense."""
    if input._values.ndim <= count:
        refuse(
            function,
            f"works on the last {count} dimension(s), but dim {input.num_axes - 1} of {input.ndim} is ragged",
            "give each element its features as dense dimensions, with x.unsqueeze(-1) or "
            "from_tensors(..., ragged_dims=1), or use x.map(function) to run it on each row",
        )


def around(input: Base, result: Any) -> Any:
    """The shape of `input` around a result for each element, or around each of a tuple of them."""
    if isinstance(result, (tuple, list)):
        return rebuilt(result, [input._of(input._shape, each) for each in result])
    return input if result is input._values else input._of(input._shape, result)


def rebuilt(like: Any, parts: list[Any]) -> Any:
    """`parts` in the kind of tuple that torch gave."""
    return Sorted(parts[0], parts[1]) if hasattr(like, "indices") else tuple(parts)
