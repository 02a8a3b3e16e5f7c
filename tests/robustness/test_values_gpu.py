"""No public call mixes devices. This needs no GPU: CPU tensors pass for CUDA ones."""

import re

import pytest
import torch

from pretended_gpu import pretended_gpu
from public_calls import CALLS, Call
from variations import agree, flattened, tensors_in

pytestmark = pytest.mark.filterwarnings("ignore")


def answer_and_gradients(text, device):
    call = Call(text, 0, device)
    arguments, leaves = call.arguments(), []
    if not re.search(r"^determinize|^minimize|_\(|__set|index_add", text):
        leaves = [x.requires_grad_() for x in tensors_in(arguments) if x.is_floating_point()]
    result = call(arguments)
    outputs = [x.where(x.isfinite(), 0).sum() for x in tensors_in(result) if x.requires_grad]
    gradients = torch.autograd.grad(outputs, leaves, allow_unused=True) if outputs else None
    return [part for part in flattened([result, gradients]) if not isinstance(part, str)]


@pytest.mark.parametrize("text", [text for text in CALLS if not re.search(r"\.is_(cpu|cuda|pinned)\(", text)])
def test_a_call_on_cuda_tensors_mixes_in_none_from_the_cpu(text):
    expected = answer_and_gradients(text, torch.device("cpu"))
    with pretended_gpu() as device:
        assert agree(answer_and_gradients(text, device), expected)


@pytest.mark.parametrize("slip", [lambda x: x + torch.ones(2), lambda x: torch.ones(2)[x.long()], torch.Tensor.numpy])
def test_the_pretence_refuses_what_cuda_would(slip):
    with pretended_gpu() as device, pytest.raises((RuntimeError, TypeError), match="CUDA"):
        slip(torch.ones(2, device=device))
