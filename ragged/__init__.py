"""Ragged tensors for PyTorch: rows of different lengths, on row splits and row ids."""

from importlib.util import find_spec

if find_spec("ragged._native") is None:
    raise ImportError(
        f"the extension ragged._native is not built for this Python in {__path__[0]}. In the checkout, run "
        "`python -m pip install --editable .`; or, to use an installed copy, start Python from another folder."
    )

from ragged import compiler, ecosystem, nn  # noqa: F401
from ragged.create import (
    arange,
    from_arrow,
    from_awkward,
    from_nested,
    from_offsets,
    from_packed,
    from_padded,
    from_row_ids,
    from_row_lengths,
    from_row_splits,
    from_sparse_csr,
    from_tensors,
    group_by,
)
from ragged.data import collate
from ragged.methods.base import Sorted
from ragged.shape import RaggedShape, create_ragged_shape2, random_ragged_shape, regular_ragged_shape
from ragged.tensor import RaggedTensor, cat, create_ragged_tensor, index, index_and_sum, stack

__all__ = [
    "RaggedShape",
    "RaggedTensor",
    "Sorted",
    "arange",
    "cat",
    "collate",
    "create_ragged_shape2",
    "create_ragged_tensor",
    "from_arrow",
    "from_awkward",
    "from_nested",
    "from_offsets",
    "from_packed",
    "from_padded",
    "from_row_ids",
    "from_row_lengths",
    "from_row_splits",
    "from_sparse_csr",
    "from_tensors",
    "group_by",
    "index",
    "index_and_sum",
    "nn",
    "random_ragged_shape",
    "regular_ragged_shape",
    "stack",
]
