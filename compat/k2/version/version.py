"""The k2 release whose API this is. Recipes compare these fields, and print them when training starts."""

import importlib.util

import torch

__version__ = "1.24.4"
__build_type__ = "Release"
__git_sha1__ = __git_date__ = "none (ragged-fsa)"

with_cuda = torch.version.cuda is not None and importlib.util.find_spec("cupy") is not None


def main() -> None:
    from fsa.cli.main import main as fsa_command

    print(f"k2 version: {__version__}, provided by ragged-fsa")
    fsa_command(["info"])
