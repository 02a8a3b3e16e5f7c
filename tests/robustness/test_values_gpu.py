"""No public call mixes devices, or trips an assert in torch's kernels. CPU tensors pass for CUDA ones."""

import re

import pytest
import torch

import ragged
from pretended_gpu import DeviceAssert, pretended_gpu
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
    gradients = torch.autograd.grad(outputs, leaves, allow_unused=True) if outputs and leaves else None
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


@pytest.mark.parametrize("slip", [lambda x, i: x[i], lambda x, i: x.gather(0, i), lambda x, i: x.index_select(0, i)])
def test_the_pretence_tells_an_assert_on_the_device_from_an_error(slip):
    with pretended_gpu() as device, pytest.raises(DeviceAssert):
        slip(torch.ones(2, device=device), torch.tensor([2], device=device))


def unpacked(rows, indexes):
    return ragged.from_packed(rows.to_packed()._replace(unsorted_indices=indexes))


# Each takes two rows of 3-vectors, and two indexes of which the second is wrong.
INDEXING = {
    "a dense dimension": lambda rows, indexes: rows[:, :, indexes],
    "a dense dimension, by a list": lambda rows, indexes: rows[..., indexes.tolist()],
    "a dense dimension, by a tuple": lambda rows, indexes: rows[:, :, tuple(indexes.tolist())],
    "a dense dimension, by a matrix": lambda rows, indexes: rows[:, :, indexes.cpu().numpy()[None]],
    "one row": lambda rows, indexes: rows[0, indexes],
    "assigning": lambda rows, indexes: rows.__setitem__((..., indexes), 0),
    "unpacking": unpacked,
    "embedding": lambda rows, indexes: ragged.nn.EmbeddingBag(3, 2).to(rows.device)(rows.with_values(indexes)),
    "cross entropy": lambda rows, indexes: ragged.nn.cross_entropy(rows, rows.with_values(indexes)),
}


@pytest.mark.parametrize("wrong", [3, -4])
@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_refused_before_torchs_kernel_sees_it(name, wrong):
    with pretended_gpu() as device:
        rows = ragged.from_row_lengths(torch.ones(2, 3, device=device), [1, 1])
        with pytest.raises(IndexError, match=rf"\[1\] is {wrong}, out of range"):
            INDEXING[name](rows, torch.tensor([0, wrong], device=device))
