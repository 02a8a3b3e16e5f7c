"""k2's home for RaggedTensor. Importing it makes `torch.save` and `torch.load` exchange files with real k2."""

import copyreg
from typing import Any, SupportsIndex

import torch

from fsa import RaggedShape, RaggedTensor, SymbolTable
from fsa.core.k2_pickles import K2_NAMES, pickle_as
from fsa.io.torch_files import K2_CLASSES
from ragged.methods.base import k2_state

_TORCH_SAVE_PROTOCOL = 2


def _reduce(tensor: RaggedTensor, protocol: SupportsIndex) -> Any:
    """k2's state where it loses nothing. Copies and worker processes use later protocols, and are left alone."""
    fits = tensor.num_axes <= 3 and tensor.values.ndim == 1 and tensor.shape._boxes is None and not tensor.requires_grad
    if protocol == _TORCH_SAVE_PROTOCOL and fits and tensor.dtype in (torch.int32, torch.float32, torch.float64):
        return copyreg.__newobj__, (RaggedTensor,), k2_state(tensor)  # type: ignore[attr-defined]
    return object.__reduce_ex__(tensor, protocol)


RaggedTensor.__reduce_ex__ = _reduce  # type: ignore[method-assign, assignment]
for _ours, _names in K2_NAMES.items():
    pickle_as(_ours, _names)
torch.serialization.add_safe_globals([RaggedShape, RaggedTensor, SymbolTable, *K2_CLASSES])
