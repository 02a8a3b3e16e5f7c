"""Where things are. Every script here but compare.py also runs on Python 3.9, which k2's wheel needs."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / ".recipes"
INPUTS = WORK / "inputs"


def _folder(variable: str, default: str) -> Path:
    """Stages run in folders of their own, so they inherit the path in full."""
    os.environ[variable] = os.path.abspath(os.environ.get(variable, ROOT.parent / "shared" / default))
    return Path(os.environ[variable])


def is_under_k2() -> bool:
    """Whether the running stage is on k2's side."""
    return Path.cwd() == (WORK / "k2").resolve()


SPEECH = _folder("FSA_SPEECH", "speech")
ICEFALL = _folder("ICEFALL", "recipes/icefall")
