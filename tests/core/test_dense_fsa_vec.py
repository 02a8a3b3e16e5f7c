import math

import pytest
import torch

import fsa
from examples import ints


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
