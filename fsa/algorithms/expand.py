"""Turning lists of labels into chains of arcs, and the operations on transducers that need it."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from fsa.algorithms.rewire import Insertion, mend_aux_labels_, with_final_marks
from fsa.core.attributes import Origin, carry
from fsa.core.columns import grouped
from fsa.core.fsa import Fsa, survey_of
from ragged import RaggedTensor
from ragged.indexes import count_up, gather, ranges, splits_from_sizes
from ragged.launch import eager


def _is_label_lists(value: Any) -> bool:
    return (
        isinstance(value, RaggedTensor)
        and value.num_axes == 2
        and value.values.ndim == 1
        and value.dtype in (torch.int32, torch.int64)
    )


def _links_needed(rows: RaggedTensor, is_final: Tensor) -> Tensor:
    """[arc] one for each label of its row, and on a final arc one more for the -1 unless the row ends with it."""
    splits = rows.shape.row_splits(1)
    last = gather(rows.values, torch.where(splits.diff() > 0, splits[1:] - 1, -1))
    return splits.diff() + (is_final & (last != -1))


@overload
def expand_ragged_attributes(
    fsas: Fsa, ret_arc_map: Literal[False] = ..., ragged_attribute_names: Sequence[str] | None = ...
) -> Fsa: ...
@overload
def expand_ragged_attributes(
    fsas: Fsa, ret_arc_map: Literal[True], ragged_attribute_names: Sequence[str] | None = ...
) -> tuple[Fsa, Tensor]: ...
@overload
def expand_ragged_attributes(
    fsas: Fsa, ret_arc_map: bool = ..., ragged_attribute_names: Sequence[str] | None = ...
) -> Fsa | tuple[Fsa, Tensor]: ...
@eager
def expand_ragged_attributes(
    fsas: Fsa, ret_arc_map: bool = False, ragged_attribute_names: Sequence[str] | None = None
) -> Fsa | tuple[Fsa, Tensor]:
    """`fsas` with ragged integer attributes made plain, by turning each arc into a chain with a link for each entry.

    The first link has the arc's label, score and other attributes, except that a final arc's -1 comes last.
    `ragged_attribute_names` lists those to expand, by default all. With `ret_arc_map`, returns (result, arc map), with
    -1 for later links.
    """
    attributes = dict(fsas.named_tensor_attr())
    names = ragged_attribute_names
    if names is None:
        names = [name for name, value in attributes.items() if _is_label_lists(value)]
    if wrong := [name for name in names if not (isinstance(name, str) and _is_label_lists(attributes.get(name)))]:
        raise ValueError(
            f"in ragged_attribute_names, {wrong[0]!r} is not an attribute with a ragged row of integers for each arc"
        )
    structure, device = fsas._structure, fsas.device
    if not names:
        return (fsas, count_up(fsas.num_arcs, device)) if ret_arc_map else fsas
    survey_of(fsas)
    is_final = fsas.labels == -1
    lengths = torch.stack([_links_needed(attributes[name], is_final) for name in names]).amax(0).clamp_(min=1)

    room = Insertion(structure, lengths - 1)
    link_splits, num_links = splits_from_sizes(lengths, "arcs")
    firsts, lasts = link_splits[:-1], link_splits[1:] - 1
    sources = ranges(link_splits, num_links, room.first_inserted - 1, 1)
    dests = ranges(link_splits, num_links, room.first_inserted - room.starts, 1)
    sources[firsts], dests[lasts] = room.sources, room.dests - room.starts
    state_splits = room.state_splits if structure.batched else None
    expanded, order = grouped(state_splits, int(room.state_splits[-1]), sources, dests)

    def spread(values: Tensor, links: Tensor, filler: int = 0) -> Tensor:
        return gather(values.new_full((num_links,), filler).index_put_((links,), values), order)

    labels = spread(fsas.labels, torch.where(is_final, lasts, firsts))
    arc_map = spread(count_up(fsas.num_arcs, device), firsts, -1)
    plain = {}
    for name in names:
        rows = attributes[name]
        links = ranges(rows.shape.row_splits(1), rows.numel(), firsts, 1)
        plain[name] = with_final_marks(spread(rows.values, links), labels)
    result = carry(expanded, labels, Origin(fsas, arc_map), given=plain)
    if isinstance(attributes.get("aux_labels"), Tensor):
        mend_aux_labels_(result)
    return (result, arc_map.clone()) if ret_arc_map else result


@overload
def invert(fsa: Fsa, ret_arc_map: Literal[False] = ...) -> Fsa: ...
@overload
def invert(fsa: Fsa, ret_arc_map: Literal[True]) -> tuple[Fsa, Tensor]: ...
@overload
def invert(fsa: Fsa, ret_arc_map: bool = ...) -> Fsa | tuple[Fsa, Tensor]: ...
@eager
def invert(fsa: Fsa, ret_arc_map: bool = False) -> Fsa | tuple[Fsa, Tensor]:
    """`fsa` with `labels` and `aux_labels` swapped, and their symbol tables too.

    Ragged `aux_labels` are first expanded into chains. With `ret_arc_map`, returns (result, arc map).
    """
    is_ragged = isinstance(getattr(fsa, "aux_labels", None), RaggedTensor)
    plain, arc_map = expand_ragged_attributes(fsa, True, ["aux_labels"] if is_ragged else [])
    result = plain.invert_() if is_ragged else plain.invert()
    return (result, arc_map) if ret_arc_map else result


@eager
def project(fsa: Fsa, onto: str = "labels") -> Fsa:
    """The acceptor of one side of the transducer `fsa`: `onto` is "labels" or "aux_labels". Other attributes stay."""
    if onto not in ("labels", "aux_labels"):
        raise ValueError(f'onto must be "labels" or "aux_labels", not {onto!r}')
    result = invert(fsa) if onto == "aux_labels" and hasattr(fsa, onto) else fsa.clone()
    for name in ("aux_labels", "aux_labels_sym"):
        if hasattr(result, name):
            delattr(result, name)
    return result
