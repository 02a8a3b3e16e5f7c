"""Results that are kept between calls, which may come on different CUDA streams."""

from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

T = TypeVar("T")


def is_capturing() -> bool:
    """Whether kernels are being recorded for a CUDA graph rather than run, so that no result may be kept."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Kept(Generic[T]):
    """A value whose tensors the current stream has just been asked to fill."""

    def __init__(self, value: T, device: torch.device) -> None:
        self._value = value
        self._stream = (
            torch.cuda.current_stream(device) if torch.cuda.is_initialized() and device.type == "cuda" else None
        )
        self._filled = None if self._stream is None else self._stream.record_event()

    def get(self) -> T:
        """Another stream first waits for it, and then keeps its memory from being reused too soon."""
        if self._stream is not None and not is_capturing():  # A capture begins by waiting for all streams.
            stream = torch.cuda.current_stream(self._stream.device)
            if stream != self._stream and self._filled is not None:
                stream.wait_event(self._filled)
                for each in tree_leaves(self._value):
                    if isinstance(each, Tensor) and each.is_cuda:
                        each.record_stream(stream)
        return self._value
