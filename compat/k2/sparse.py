import torch
from torch import Tensor


def abs(sparse_tensor: Tensor) -> Tensor:
    """The absolute values of a COO tensor. Differentiable."""
    merged = sparse_tensor.coalesce()
    return torch.sparse_coo_tensor(
        merged.indices(), merged.values().abs(), merged.shape, is_coalesced=True, check_invariants=False
    )
