"""Views into a binary file, none of which can pass its end."""

import struct
import warnings

import torch
from torch import Tensor


class Cursor:
    def __init__(self, data: memoryview, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.data) - self.position:
            needed = f"it has {len(self.data):,} bytes, and its header calls for {self.position + size:,} or more"
            raise ValueError(f"the file is truncated or damaged: {needed}")
        self.position += size
        return self.data[self.position - size : self.position]

    def numbers(self, code: str, count: int) -> list[int]:
        data = self.take(count * struct.calcsize(code))
        return list(struct.unpack(f"<{count}{code}", data))

    def tensor(self, dtype: torch.dtype, count: int) -> Tensor:
        """It shares the file's pages, and must never be written to."""
        data = self.take(count * dtype.itemsize)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given buffer is not writable")
            return torch.frombuffer(data, dtype=dtype) if count else torch.empty(0, dtype=dtype, device="cpu")
