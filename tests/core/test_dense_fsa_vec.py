import math

import pytest
import torch

import fsa
from examples import ints
from fsa.core.dense import as_dense


def test_scores_have_k2s_layout_and_long_segments_are_cut(device):
    log_probs = torch.arange(8.0, device=device).view(2, 2, 2).half()
    dense = fsa.DenseFsaVec(log_probs, ints([[1, 1, 3], [0, 0, 0], [0, 0, 2]]), allow_truncate=2)
    last = [0, -math.inf, -math.inf]
    assert dense.scores.tolist() == [[-math.inf, 6, 7], last, last, [-math.inf, 0, 1], [-math.inf, 2, 3], last]
    assert (dense.duration.tolist(), dense.dim0(), dense.device) == ([1, 0, 2], 3, device)


@pytest.mark.parametrize(
    ("segment", "cause"),
    [
        ([2, 0, 1], "sequence"),
        ([0, 3, 1], "starts"),
        ([0, -1, 1], "starts"),
        ([0, 0, -1], "negative"),
        ([0, 1, 3], "past"),
    ],
)
def test_a_bad_segment_is_named(device, segment, cause):
    with pytest.raises(ValueError, match=rf"supervision_segments\[1\].*{cause}"):
        fsa.DenseFsaVec(torch.zeros(2, 3, 4, device=device), ints([[0, 0, 3], segment]))


def test_the_inner_object_describes_the_layout_of_scores(device):
    dense = fsa.DenseFsaVec(torch.arange(12.0, device=device).view(2, 3, 2) / 7, ints([[0, 0, 1], [1, 1, 1]]))
    inner = dense.dense_fsa_vec
    assert (inner.shape().row_ids(1).tolist(), inner.shape().device) == ([0, 0, 1, 1], device)
    assert (inner.dim0(), inner.scores_dim1()) == (2, 3)
    assert inner.to("cpu").to_str() == str(dense.to("cpu"))
    assert str(dense.to("cpu")) == (
        "num_axes: 2\ndevice_type: kCpu\ndevice_id: -1\nrow_splits1: [ 0 2 4 ]\nrow_ids1: [ 0 0 1 1 ]\nscores:\n"
        "[[ -inf 0 0.142857 ]\n[ 0 -inf -inf ]\n[ -inf 1.14286 1.28571 ]\n[ 0 -inf -inf ]\n]\n"
    )


def test_the_three_forms_of_output_hold_the_same_frames(device):
    log_probs = torch.arange(18.0, device=device).view(3, 3, 2)
    rows = fsa.RaggedTensor(fsa.RaggedShape("[ [x] [x x x] [] ]").to(device), log_probs.flatten(0, 1)[[0, 3, 4, 5]])
    expected = fsa.DenseFsaVec(log_probs, ints([[0, 0, 1], [1, 0, 3], [2, 0, 0]]))
    for form in (expected, rows, (log_probs, [1, 3, 0]), (log_probs, ints([1, 3, 0], device))):
        assert torch.equal(as_dense(form).scores, expected.scores)


@pytest.mark.parametrize(
    ("lengths", "error", "cause"),
    [
        ([1], ValueError, "each of 2"),
        ([1, 4], ValueError, r"lengths\[1\] is 4"),
        ([-1, 2], ValueError, "negative"),
        ([0.5, 1.0], TypeError, "integers"),
        (None, TypeError, "lengths"),
    ],
)
def test_bad_lengths_are_named(device, lengths, error, cause):
    with pytest.raises(error, match=cause):
        as_dense((torch.zeros(2, 3, 4, device=device), lengths))
