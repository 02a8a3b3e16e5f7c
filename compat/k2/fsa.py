from collections.abc import Sequence

from fsa import Fsa
from fsa.io.text import aux_names

__all__ = ["Fsa", "get_aux_label_info"]


def get_aux_label_info(
    acceptor: bool | None, num_aux_labels: int | None, aux_label_names: Sequence[str] | None
) -> tuple[int, list[str]]:
    """The number and names of the aux columns that these arguments of `Fsa.from_str` declare."""
    names = aux_names(acceptor, num_aux_labels, aux_label_names)
    return len(names), names
