"""The property bits of `Fsa.properties`. A batch has those that all of its members have."""

import functools
import operator
from typing import NamedTuple

from torch import Tensor

from fsa.core.structure import Structure
from ragged.arguments import checked
from ragged.indexes import empty_ints, first_true, zero_ints
from ragged.launch import kernel_enum, launch

_Bit = kernel_enum("PropertyBit")
VALID = int(_Bit.VALID)
NONEMPTY = int(_Bit.NONEMPTY)
TOPSORTED = int(_Bit.TOP_SORTED)  # Self-loops are allowed.
TOPSORTED_AND_ACYCLIC = int(_Bit.ACYCLIC)
ARC_SORTED = int(_Bit.ARC_SORTED)
ARC_SORTED_AND_DETERMINISTIC = int(_Bit.DETERMINISTIC)
EPSILON_FREE = int(_Bit.EPSILON_FREE)
ACCESSIBLE = int(_Bit.ACCESSIBLE)  # This and the next test each state's neighbours only, not reachability.
COACCESSIBLE = int(_Bit.COACCESSIBLE)
ALL = sum(_Bit)

__all__ = [
    "VALID",
    "NONEMPTY",
    "TOPSORTED",
    "TOPSORTED_AND_ACYCLIC",
    "ARC_SORTED",
    "ARC_SORTED_AND_DETERMINISTIC",
    "EPSILON_FREE",
    "ACCESSIBLE",
    "COACCESSIBLE",
    "ALL",
    "to_str",
]

_NAMES = (
    "Valid",
    "Nonempty",
    "TopSorted",
    "TopSortedAndAcyclic",
    "ArcSorted",
    "ArcSortedAndDeterministic",
    "EpsilonFree",
    "MaybeAccessible",
    "MaybeCoaccessible",
)


@checked
def to_str(p: int) -> str:
    """The names of the bits in `p`, an `Fsa.properties`, joined by `|` and in double quotes."""
    return '"' + "|".join(name for bit, name in enumerate(_NAMES) if p >> bit & 1) + '"'


class Survey(NamedTuple):
    bits: int
    max_labels: list[int]  # [fsa]
    max_states: int
    max_arcs: int
    max_odd_arcs: int  # Those whose label is not that of the first arc into their destination.


def survey(structure: Structure, labels: Tensor) -> Survey:
    """Look at every arc once; a ValueError if the labels do not fit the structure."""
    device = structure.device
    found = empty_ints(5 * structure.num_fsas, device).view(5, -1)
    launch(
        "Properties",
        device,
        structure.num_fsas,
        graphs=structure.graphs,
        labels=labels,
        scratch=zero_ints(2 * structure.num_states, device),
        found=found,
    )
    lacking, max_labels, *sizes = found.tolist()
    bits = ALL & ~functools.reduce(operator.or_, lacking, 0 if lacking else NONEMPTY)
    if not bits & VALID:
        arc = first_true(((labels == -1) != (structure.dests == structure.final_of_arcs())) | (labels < -1))
        raise ValueError(
            f"arc {arc} enters state {structure.dests[arc]} with the label {labels[arc]}: "
            "the label must be -1 on arcs that enter the final state, and 0 or more on all others"
        )
    return Survey(bits, max_labels, *(max(each, default=0) for each in sizes))
