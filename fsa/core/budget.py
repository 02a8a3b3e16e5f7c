"""How large a result may grow before its algorithm gives up, rather than exhaust the machine's memory."""

import functools
import operator
import os
import resource
from pathlib import Path

from ragged.indexes import MAX_ELEMENTS

# Building an arc takes up to 64 bytes with its attributes, and the caller needs memory too.
_BYTES_PER_ARC = 128
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def _machine_memory() -> int:
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if os.access(path, os.R_OK)]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, texts))])


def usable_memory() -> int:
    """The bytes that the machine, its container and `ulimit -v` allow this process."""
    capped = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if capped == resource.RLIM_INFINITY else min(capped, _machine_memory())


def arc_budget(max_arcs: int | None) -> int:
    """The caller's, or by default what fits comfortably in memory."""
    if max_arcs is not None and operator.index(max_arcs) < 0:
        raise ValueError(f"max_arcs must be 0 or more, not {max_arcs}")
    return min(usable_memory() // _BYTES_PER_ARC if max_arcs is None else max_arcs, MAX_ELEMENTS)
