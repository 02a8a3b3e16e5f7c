import multiprocessing

import pytest
import torch

import fsa
from examples import dense, ints, random_frames
from ragged.launch import launch


@pytest.mark.parametrize(
    ("splits", "error", "cause"),
    [
        (torch.tensor([0, 2]), TypeError, "splits must be torch.int32"),
        (ints([0, 9, 2, 9])[::2], ValueError, "splits must be contiguous"),
        (ints([0, 2], "meta"), ValueError, "mixed devices: splits is on meta"),
    ],
)
def test_arguments_are_checked_before_a_kernel_sees_them(splits, error, cause):
    with pytest.raises(error, match=cause):
        launch("Ranges", torch.device("cpu"), 1, splits=splits, starts=None, step=0, out=ints([0, 0]))


def total(log_probs):
    lattices = fsa.intersect_dense_pruned(
        fsa.ctc_topo(3, device=log_probs.device), dense(log_probs, [6, 4]), 9, 9, 1, 9
    )
    return lattices.get_tot_scores(True, True).sum()


def total_on_one_thread():
    torch.set_num_threads(1)  # As a DataLoader's workers do.
    return total(random_frames(0, 2, 6, 4)).item()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_runs_kernels_after_its_parent_has():
    expected = total(random_frames(0, 2, 6, 4)).item()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total_on_one_thread).get(timeout=60) == expected


@pytest.mark.real_gpu("torch.compile sees through pretended tensors")
def test_a_compiled_function_calls_through(device):
    log_probs = random_frames(0, 2, 6, 4, device=device).requires_grad_()
    expected, found = total(2 * log_probs), torch.compile(lambda x: total(2 * x), backend="eager")(log_probs)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result, log_probs) for result in (found, expected)))
