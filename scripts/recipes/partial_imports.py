"""Importing a toolkit's k2 code without the rest of it, which needs a newer torch than k2's wheel has."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def skip_initializers(*packages: str) -> None:
    """Registers packages, and those above them, without running their `__init__.py`. Their modules load as usual."""
    for package in packages:
        top, *rest = package.split(".")
        folder = (
            sys.modules[top].__path__[0] if top in sys.modules else Path(importlib.util.find_spec(top).origin).parent
        )
        for depth in range(len(rest) + 1):
            name = ".".join([top, *rest[:depth]])
            if name not in sys.modules:
                stand_in(name, __path__=[str(Path(folder, *rest[:depth]))])


def stand_in(name: str, **contents: Any) -> None:
    """Registers a module that holds only these names."""
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(contents)
