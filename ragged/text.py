"""Nested lists and their text, such as `[ [ 1 2 ] [ ] ]`."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from torch import Tensor

# As in torch: past this many entries, only the ends of each list are shown.
_MAX_SHOWN, _SHOWN_AT_ENDS = 1000, 3
_MAX_DEPTH = 200  # Printing recurses for each axis.


def parse(text: str, read_item: Callable[[str], Any]) -> list[Any]:
    """The nested lists that a text spells; commas are optional."""
    stack: list[list[Any]] = [[]]
    for match in re.finditer(r"[\[\]]|[^\s,\[\]]+", text):
        token = match[0]
        if token == "[":
            if len(stack) > _MAX_DEPTH:
                raise ValueError(f"the '[' at position {match.start()} is nested more than {_MAX_DEPTH} deep")
            stack.append([])
        elif len(stack) == 1:
            raise ValueError(f"{token!r} at position {match.start()} is outside the brackets")
        elif token == "]":
            row = stack.pop()
            stack[-1].append(row)
        else:
            try:
                stack[-1].append(read_item(token))
            except ValueError:
                raise ValueError(f"{token!r} at position {match.start()} is not a valid element") from None
    if len(stack) > 1 or len(stack[0]) != 1:
        raise ValueError("the text must be one list, with balanced brackets")
    return stack[0][0]


def read_number(token: str) -> int | float:
    number = int(token) if token.lstrip("+-").isdigit() else float(token)
    if "_" in token or (isinstance(number, int) and not -(2**63) <= number < 2**63):
        raise ValueError(f"{token!r} is not a number that a tensor can hold")
    return number


def flatten(rows: list[Any]) -> tuple[list[list[int]], list[Any]]:
    """The row splits of each layer of nested lists, and the items at the bottom."""
    layers: list[list[int]] = []
    items = rows
    while True:
        nested = [issubclass(kind, (list, tuple)) for kind in set(map(type, items))]
        if layers and not any(nested):
            return layers, items
        if not all(nested):
            raise ValueError(
                f"axis {len(layers)} must hold only lists: every number needs one depth, of 2 or more "
                "(for a list of tensors, use ragged.from_tensors)"
            )
        layers.append(list(accumulate(map(len, items), initial=0)))
        items = list(chain.from_iterable(items))


def nest(layers: list[list[int]], items: list[Any]) -> list[Any]:
    for splits in reversed(layers):
        items = [items[begin:end] for begin, end in pairwise(splits)]
    return items


def outline(layers: Sequence[Tensor], sizes: Sequence[int], show: Callable[[int], Any], width: int = 1) -> list[Any]:
    """Nested lists of `show(element)`. In a large tensor, "..." stands for the middle of each long list."""
    ends = _MAX_SHOWN
    if max(*sizes, sizes[-1] * width) > _MAX_SHOWN:
        ends = _SHOWN_AT_ENDS if len(sizes) <= 3 else 1  # What is shown multiplies with every axis.

    def rows(axis: int, begin: int, end: int) -> list[Any]:
        def row(i: int) -> Any:
            return show(i) if axis == len(layers) else rows(axis + 1, *layers[axis][i : i + 2].tolist())

        return shortened(range(begin, end), row, ends)

    return rows(0, 0, sizes[0])


def shortened(items: Sequence[Any], show: Callable[[Any], Any], ends: int = _SHOWN_AT_ENDS) -> list[Any]:
    if len(items) <= 2 * ends:
        return list(map(show, items))
    return [*map(show, items[:ends]), "...", *map(show, items[-ends:])]


def spaced(rows: list[Any] | str) -> str:
    """Nested lists of strings, as `[ [ a b ] [ ] ]`."""
    return rows if isinstance(rows, str) else " ".join(["[", *map(spaced, rows), "]"])


def listed(rows: list[Any] | str, indent: int | None) -> str:
    """Nested lists of strings as Python writes them; given an `indent`, with one innermost list to a line."""
    if isinstance(rows, str):
        return rows
    if indent is None or not rows or isinstance(rows[0], str):
        return "[" + ", ".join(listed(row, None) for row in rows) + "]"
    return "[" + (",\n" + " " * (indent + 1)).join(listed(row, indent + 1) for row in rows) + "]"
