"""k2's module paths and metadata, over ragged-fsa."""

import importlib.util
from pathlib import Path

if importlib.util.find_spec("fsa") is None:
    raise ImportError("this k2 is only a layer over ragged-fsa; install that too")

import _k2  # Lets torch.load open k2's files.
from fsa import *
from fsa import index_fsa as index  # Gone from k2 itself, but icefall still calls it.
from k2 import _aliases, autograd_utils, fsa, nbest, sparse, torch_version, utils, version
from k2.torch_version import k2_torch_cuda_version, k2_torch_version
from k2.version.version import with_cuda

for _name, _module in _aliases.register().items():
    globals().setdefault(_name, _module)  # `ctc_loss` and its like stay functions.

__dev_version__ = version.__version__
cmake_prefix_path = Path(__file__).parent  # There is no C++ library to find.
