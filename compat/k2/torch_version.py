"""The torch that k2 was built with. This one works with any, so it is whichever is running."""

import torch

k2_torch_version = str(torch.__version__)
k2_torch_cuda_version = torch.version.cuda or ""
