import math

import pytest
import torch
from torch.testing import assert_close

import fsa
from transducer_oracle import assert_same_with_gradients, log_sum, noise, paths

BOXES = [[0, 0, 3, 4], [1, 1, 3, 4], [2, 0, 2, 3], [1, 2, 1, 2], [0, 1, 3, 2]]


def enumerated(px, py, boxes):
    regular = px.shape[2] > py.shape[2]
    scores = [
        [sum((px if emits else py)[b, s, t] for s, t, emits in path) for path in paths(box, regular)]
        for b, box in enumerate(boxes)
    ]
    return torch.stack([log_sum(each, px) for each in scores])


@pytest.mark.kernels
@pytest.mark.parametrize("spread", [1.0, 1000.0])
@pytest.mark.parametrize("regular", [False, True])
def test_totals_and_occupancies_equal_the_sum_over_every_path(device, regular, spread):
    px, py = spread * noise(0, 5, 3, 4 + regular, device=device), spread * noise(1, 5, 4, 4, device=device)
    totals, occupancies = fsa.mutual_information_recursion(px, py, torch.tensor(BOXES), return_grad=True)
    expected = enumerated(px, py, BOXES)
    assert_same_with_gradients(totals, expected, (px, py))
    assert_close(occupancies, torch.autograd.grad(expected.sum(), (px, py)))


@pytest.mark.parametrize("regular", [False, True])
def test_recursions_pass_gradcheck(device, regular):
    px, py = noise(0, 2, 2, 2, 3 + regular, device=device), noise(1, 2, 2, 3, 3, device=device)
    assert torch.autograd.gradcheck(lambda x, y: fsa.mutual_information_recursion(x[0], y[0]), (px, py))
    assert torch.autograd.gradcheck(lambda x, y: fsa.joint_mutual_information_recursion(x, y).sum(0), (px, py))


def test_the_joint_form_splits_the_total_by_expected_score(device):
    px, py = noise(0, 2, 5, 3, 5, device=device).detach(), noise(1, 2, 5, 4, 4, device=device).detach()
    px[1, :, 0, 0] = -math.inf
    px[:, 2, 2] = math.nan  # Outside that utterance's boundary.
    parts = fsa.joint_mutual_information_recursion(list(px), list(py), torch.tensor(BOXES))
    weight = torch.ones(5, 1, 1, dtype=torch.float64, device=device, requires_grad=True)
    expected = enumerated(px[0] + weight * px[1].nan_to_num(neginf=-1e4), py[0] + weight * py[1], BOXES)
    assert_close(parts.sum(0), expected)
    assert_close(parts[1], torch.autograd.grad(expected.sum(), weight)[0].flatten().nan_to_num())


def test_float32_keeps_its_precision_over_5000_frames(device):
    px, py = (noise(i, 1, 300 + i, 5001 - i, device=device, dtype=torch.float32).detach() - 5 for i in range(2))
    total, occupancies = fsa.mutual_information_recursion(px, py, return_grad=True)
    exact, expected = fsa.mutual_information_recursion(px.double(), py.double(), return_grad=True)
    assert_close(total, exact.float())
    assert_close(occupancies, [each.float() for each in expected], rtol=0, atol=1e-4)
    assert_close(occupancies[1].sum(1), py.new_ones(1, 5000), rtol=0, atol=1e-4)


def test_nan_on_a_path_shows_in_its_own_utterance_only(device):
    px, py = noise(0, 2, 2, 4, device=device).detach(), noise(1, 2, 3, 3, device=device).detach()
    expected = enumerated(px, py, [[0, 0, 2, 3]] * 2)
    py[0, 1, 1] = expected[0] = math.nan
    totals, (px_grad, _) = fsa.mutual_information_recursion(px, py, return_grad=True)
    assert_close(totals, expected, equal_nan=True)
    assert px_grad.isnan().flatten(1).any(1).tolist() == [True, False]
