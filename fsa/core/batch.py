"""Making batches of automata, and choosing from them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ragged
from fsa.core.arcs import pack
from fsa.core.attribute_store import AttributeValueError
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa, assemble, with_joins_of
from fsa.core.structure import Structure
from ragged.indexes import check_same_device, count_up, gather, zero_ints
from ragged.launch import eager
from ragged.ops.join import cat_shapes


def _checked(fsas: Iterable[Fsa]) -> list[Fsa]:
    fsas = list(fsas)
    for i, fsa in enumerate(fsas):
        if not isinstance(fsa, Fsa):
            raise TypeError(f"input {i} must be an Fsa, not {type(fsa).__name__}")
    return fsas


def _join(fsas: Sequence[Fsa], names: Iterable[str], others: dict[str, Any]) -> Fsa:
    if len(fsas) == 1:
        structure = Structure(fsas[0]._structure.batch_shape, fsas[0]._structure.dests)
    else:
        shape = cat_shapes([fsa._structure.batch_shape for fsa in fsas])
        structure = Structure(shape, torch.cat([fsa._structure.dests for fsa in fsas]))
    per_arc: dict[str, Any] = {}
    for name in names:
        values = [fsa._tensor_attr[name] for fsa in fsas]
        if len({isinstance(value, Tensor) for value in values}) > 1:
            raise TypeError(f"the attribute {name!r} is ragged in some inputs and a plain tensor in others")
        per_arc[name] = torch.cat(values) if isinstance(values[0], Tensor) else ragged.cat(values, 0)
    return with_joins_of(assemble(structure, torch.cat([fsa.labels for fsa in fsas]), per_arc, others), *fsas)


@eager
def create_fsa_vec(fsas: Sequence[Fsa]) -> Fsa:
    """A batch of the single automata `fsas`.

    It has the per-arc attributes of the last, which every other one with arcs must have too. Their other attributes
    must be equal.
    """
    fsas = _checked(fsas)
    if not fsas:
        cpu = torch.device("cpu")
        structure = Structure.of(zero_ints(1, cpu), zero_ints(1, cpu), zero_ints(0, cpu))
        return assemble(structure, zero_ints(0, cpu), {"scores": torch.zeros(0, device=cpu)}, {})
    others: dict[str, Any] = {}
    model = next((fsa for fsa in reversed(fsas) if fsa.num_arcs), fsas[-1])
    for i, fsa in enumerate(fsas):
        if fsa._structure.batched:
            raise ValueError(f"input {i} is a batch already; `cat` joins batches")
        if missing := [name for name in model._tensor_attr if name not in fsa._tensor_attr]:
            if fsa.num_arcs:
                raise AttributeValueError(f"input {i} lacks the attribute {missing[0]!r}, which a later input has")
            no_values = {name: value[:0].to(fsa.device) for name, value in model.named_tensor_attr()}
            fsas[i] = assemble(fsa._structure, fsa.labels, no_values, {})
        for name, value in fsa.named_non_tensor_attr():
            if others.setdefault(name, value) is not value and np.any(others[name] != value):
                raise ValueError(f"the attribute {name!r} of input {i} differs from that of an earlier input")
    return _join(fsas, model._tensor_attr, others)


@eager
def cat(srcs: Sequence[Fsa]) -> Fsa:
    """One batch with the members of all the batches `srcs`, and the per-arc attributes that they all have."""
    if not (srcs := _checked(srcs)):
        raise ValueError("there is nothing to concatenate")
    names = [name for name in srcs[0]._tensor_attr if all(name in src._tensor_attr for src in srcs)]
    return _join(srcs, names, {name: value for src in reversed(srcs) for name, value in src.named_non_tensor_attr()})


@eager
def index_fsa(src: Fsa, indexes: Tensor) -> Fsa:
    """The members of the batch `src` at `indexes`, in any order and with repeats; -1 gives an empty automaton."""
    shape, arc_map = src._structure.batch_shape.index(0, indexes)
    assert arc_map is not None
    return from_arc_map(src, Structure(shape, gather(src._structure.dests, arc_map)), arc_map)


def paired(**inputs: Fsa) -> tuple[list[Tensor], bool]:
    """For each input, which of its members goes into each output; and whether the outputs make a batch."""
    check_same_device(**{name: fsa.device for name, fsa in inputs.items()})
    structures = [fsa._structure for fsa in inputs.values()]
    sizes = [structure.num_fsas for structure in structures]
    count = next((size for size in sizes if size != 1), 1)
    if not {*sizes} <= {1, count}:
        listed = " and ".join(map(str, sizes))
        raise ValueError(f"the batches must be of one size, or one of them of size 1, but have {listed}")
    chosen = [(zero_ints if size == 1 else count_up)(count, structures[0].device) for size in sizes]
    return chosen, any(structure.batched for structure in structures)


@eager
def to_tensor(fsa: Fsa) -> Tensor:
    """The arcs of `fsa`, packed into the int32 tensor that `Fsa(arcs)` takes. Attributes are left out."""
    return pack(fsa.arcs)
