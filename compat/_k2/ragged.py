"""k2's home for RaggedTensor. Importing it makes `torch.save` and `torch.load` exchange files with real k2."""

import torch

from fsa import RaggedShape, RaggedTensor, SymbolTable
from fsa.core.k2_pickles import K2_NAMES, pickle_as
from fsa.io.torch_files import K2_CLASSES
from ragged import (
    cat,
    create_ragged_shape2,
    create_ragged_tensor,
    index,
    index_and_sum,
    random_ragged_shape,
    regular_ragged_shape,
)
from ragged.methods import reductions

reductions.warns_of_axes = False  # In a k2 program, the first argument is meant as the initial value.
for _ours, _names in K2_NAMES.items():
    pickle_as(_ours, _names)
torch.serialization.add_safe_globals([RaggedShape, RaggedTensor, SymbolTable, *K2_CLASSES])
