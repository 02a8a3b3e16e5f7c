"""The kernel launcher. It is internal to `ragged` and `fsa`, and may change in any release."""

from ragged.launch.eager import eager
from ragged.launch.launcher import lanes_for, launch, teams_for
from ragged.launch.signature import C_NAMES, kernel_enum, words_in

__all__ = ["C_NAMES", "eager", "kernel_enum", "lanes_for", "launch", "teams_for", "words_in"]
