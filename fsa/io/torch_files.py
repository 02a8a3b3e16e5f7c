"""Opening what `torch.save` wrote, without running code from it."""

import io
import os
import pickle
import pickletools
import re
import tarfile
import threading
import zipfile
from typing import Any, BinaryIO

import torch

from fsa.core.k2_pickles import K2_NAMES
from fsa.core.symbols import SymbolTable
from ragged import RaggedShape, RaggedTensor

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)  # The format before torch 1.6.
MAGICS = (_ZIP_MAGIC, _LEGACY_MAGIC)


def _alias(ours: Any, module: str, name: str) -> type:
    """A class of k2's name whose instances are ours."""
    return type(name, (), {"__module__": module, "__new__": lambda _: ours.__new__(ours)})


class _Postponed:
    """Keeps the state of a ragged object. A legacy file fills its tensors last, so it cannot be checked on arrival."""

    state: Any

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _PostponedShape(_Postponed):
    pass


_POSTPONED: dict[tuple[str, ...], type] = {
    K2_NAMES[RaggedTensor]: _Postponed,
    (RaggedTensor.__module__, RaggedTensor.__name__): _Postponed,
    (RaggedShape.__module__, RaggedShape.__name__): _PostponedShape,
}
K2_CLASSES = [_alias(ours, *names) for ours, names in K2_NAMES.items()]
_CLASSES = [RaggedShape, RaggedTensor, SymbolTable, _Postponed, _PostponedShape, *K2_CLASSES]
_ALLOWING = threading.Lock()  # Torch has one list of allowed classes for all threads.


def _unpickled(file: BinaryIO) -> Any:
    with _ALLOWING:
        allowed = torch.serialization.get_safe_globals()
        with torch.serialization.safe_globals([each for each in _CLASSES if each not in allowed]):
            return torch.load(file, map_location="cpu", weights_only=True)


def _with_classes_postponed(data: bytes) -> io.BytesIO:
    """A legacy file is four pickles, the last of which is the contents, and then the tensors' bytes."""
    stream, renamed, copied = io.BytesIO(data), io.BytesIO(), 0
    for _ in range(4):
        for operation, names, position in pickletools.genops(stream):
            if operation.name == "GLOBAL" and (later := _POSTPONED.get(tuple(str(names).split()))):
                renamed.write(data[copied:position] + pickle.GLOBAL + f"{__name__}\n{later.__name__}\n".encode())
                copied = stream.tell()
    renamed.write(memoryview(data)[copied:])
    renamed.seek(0)
    return renamed


def _completed(value: Any) -> Any:
    if isinstance(value, _Postponed):
        kind: Any = RaggedShape if isinstance(value, _PostponedShape) else RaggedTensor
        built = kind.__new__(kind)
        built.__setstate__(_completed(value.state))
        return built
    if type(value) is dict:
        return {key: _completed(item) for key, item in value.items()}
    return type(value)(map(_completed, value)) if type(value) in (list, tuple) else value


def _read(file: BinaryIO) -> Any:
    magic = file.read(len(_LEGACY_MAGIC))
    file.seek(0)
    if magic == _LEGACY_MAGIC:
        renamed = _with_classes_postponed(file.read())
        is_also_tar = tarfile.is_tarfile(renamed)  # Torch 2.5 would unpickle that unguarded.
        renamed.seek(0)
        return None if is_also_tar else _completed(_unpickled(renamed))
    with zipfile.ZipFile(file) as archive:
        is_sound = magic.startswith(_ZIP_MAGIC) and archive.testzip() is None  # torch.load ignores the checksums.
    file.seek(0)
    return _unpickled(file) if is_sound else None


def _is_sound(contents: Any, file_bytes: int) -> bool:
    """With a stride of 0, four bytes can claim any size, which the first copy would then allocate."""
    pending, seen = [contents], set()
    while pending:
        value = pending.pop()
        if isinstance(value, SymbolTable) and not vars(value):  # The pickle gave it no state.
            return False
        if isinstance(value, RaggedTensor):
            value = value.values
        if isinstance(value, torch.Tensor):
            is_plain = value.layout == torch.strided and value.is_cpu and not (value.is_quantized or value.is_nested)
            if not is_plain or max([value.numel(), *value.shape]) > max(file_bytes, value.untyped_storage().nbytes()):
                return False
        elif isinstance(value, (dict, list, tuple)) and id(value) not in seen:
            seen.add(id(value))
            items = value.values() if isinstance(value, dict) else value
            pending += [item for item in items if not isinstance(item, (int, str))]
    return True


def read_torch_file(file: BinaryIO) -> Any:
    """The contents on the CPU, or None if the file is damaged or of another kind."""
    file_bytes = os.fstat(file.fileno()).st_size
    try:
        contents = _read(file)
        return contents if _is_sound(contents, file_bytes) else None
    except MemoryError:
        raise
    except Exception as error:  # Damaged pickles raise errors of every kind.
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise ValueError(f"this is not a graph that loads without running code: it needs {foreign[1]}") from None
        if (wanted := re.search(r"tried to allocate (\d+) bytes", str(error))) and int(wanted[1]) <= file_bytes:
            raise RuntimeError(f"{file.name}: the graph does not fit in memory") from None
        return None
