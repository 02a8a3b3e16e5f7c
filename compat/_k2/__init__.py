"""The part of k2's native module that its users' files and tests name."""

import torch
from torch import Tensor

import fsa
from _k2 import ragged
from fsa import DeterminizeWeightPushingType, Fsa, RaggedShape, RaggedTensor
from fsa.core.arcs import RaggedArc
from fsa.core.fsa import assemble, fit_labels
from ragged.indexes import count_up


def as_float(tensor: Tensor) -> Tensor:
    """The bits of an int32 tensor as float32, in the same memory."""
    return _viewed(tensor, torch.int32, torch.float32)


def as_int(tensor: Tensor) -> Tensor:
    """The bits of a float32 tensor as int32, in the same memory."""
    return _viewed(tensor, torch.float32, torch.int32)


def _viewed(tensor: Tensor, have: torch.dtype, want: torch.dtype) -> Tensor:
    if tensor.dtype != have:
        raise TypeError(f"the tensor must be {have}, not {tensor.dtype}")
    return tensor.view(want)


def float_as_int(f: float) -> int:
    return int(as_int(torch.tensor(f, dtype=torch.float32, device="cpu")))


def int_as_float(i: int) -> float:
    return float(as_float(torch.tensor(i, dtype=torch.int32, device="cpu")))


def fix_final_labels(fsas: RaggedArc, labels: Tensor | None = None) -> None:
    """In place, turn 0 into -1 on final arcs and -1 into 0 on others: in `labels`, or else in the arcs' own."""
    labels = fsas._labels if labels is None else labels
    labels.copy_(fit_labels(assemble(fsas._structure, fsas._labels, {}, {}), labels, "labels"))


def fsa_to_fsa_vec(fsa: RaggedArc) -> RaggedArc:
    return fsa if fsa.num_axes() == 3 else Fsa.from_fsas([Fsa(fsa)]).arcs


def arc_sort(src: RaggedArc, need_arc_map: bool = True) -> tuple[RaggedArc, Tensor | None]:
    result, arc_map = fsa.arc_sort(Fsa(src), ret_arc_map=True)
    return result.arcs, arc_map if need_arc_map else None


def _numbered(src: RaggedArc) -> Fsa:
    graph = Fsa(src)
    graph.arc_map = RaggedTensor(count_up(graph.num_arcs, graph.device)[:, None])
    return graph


def remove_epsilon(src: RaggedArc, properties: int) -> tuple[RaggedArc, RaggedTensor]:
    result = fsa.remove_epsilon(_numbered(src))
    return result.arcs, result.arc_map


def remove_epsilon_and_add_self_loops(src: RaggedArc, properties: int) -> tuple[RaggedArc, RaggedTensor]:
    result = fsa.remove_epsilon_and_add_self_loops(_numbered(src))
    return result.arcs, result.arc_map
