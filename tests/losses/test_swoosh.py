import math

import pytest
import torch
from torch.testing import assert_close

import fsa

CURVES = {"l": (4.0, 0.035), "r": (1.0, 0.313261687)}


def definition(x, side):
    """The values and the derivative, in float64."""
    (shift, offset), x = CURVES[side], x.detach().double()
    return torch.logaddexp(x - shift, x.new_zeros(())) - 0.08 * x - offset, (x - shift).sigmoid() - 0.08


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("side", CURVES)
def test_values_and_derivatives_follow_the_definition(device, side, dtype):
    x = torch.cat([torch.linspace(-20, 20, 97), torch.tensor([-6e4, -200, 200, 6e4, 0])]).to(device, dtype)
    x = x.view(6, 17).T.requires_grad_()
    values, slopes = (each.to(torch.promote_types(dtype, torch.float32)) for each in definition(x, side))
    with torch.autocast(device.type, torch.bfloat16):
        found = getattr(fsa, f"swoosh_{side}")(x)
    assert_close(found, values)
    assert_close(torch.autograd.grad(found.sum(), x)[0], slopes.to(dtype))
    assert_close(getattr(fsa, f"swoosh_{side}_forward")(x.detach()), values)
    assert_close(getattr(fsa, f"swoosh_{side}_forward_and_deriv")(x), (values, slopes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_read_and_rounded_as_torch_does(device, dtype):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    assert_close(fsa.swoosh_r(every), fsa.swoosh_r(every.float()), rtol=0, atol=0, equal_nan=True)
    grad = torch.cat([every.float(), every.float() * 1.37]) / 0.92
    half, single = (torch.full_like(grad, 50, dtype=each, requires_grad=True) for each in (dtype, torch.float32))
    fsa.swoosh_r(half).backward(grad), fsa.swoosh_r(single).backward(grad)
    assert_close(half.grad, single.grad.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("swoosh", [fsa.swoosh_l, fsa.swoosh_r])
def test_swoosh_passes_gradcheck(device, swoosh):
    assert torch.autograd.gradcheck(swoosh, torch.linspace(-6, 9, 16, device=device).double().requires_grad_())


def test_infinities_nan_and_odd_shapes(device):
    x = torch.tensor([-math.inf, math.inf, math.nan], device=device, requires_grad=True)
    values = fsa.swoosh_l(x)
    assert_close(values, x.abs(), equal_nan=True)
    assert_close(torch.autograd.grad(values.sum(), x)[0], x.new_tensor([-0.08, 0.92, math.nan]), equal_nan=True)
    assert fsa.swoosh_r(x.new_zeros(())).item() == pytest.approx(0, abs=1e-6)
    assert fsa.swoosh_r(x.new_zeros(0, 3)).shape == (0, 3)


def test_dropout_zeroes_values_and_gradients_together_and_scales_the_rest(device):
    torch.manual_seed(0)
    x = torch.full((4000,), 6.0, device=device, requires_grad=True)
    found = fsa.swoosh_l(x, dropout_prob=0.25)
    scale = (found != 0) / 0.75
    assert scale.mean().item() == pytest.approx(1, abs=0.05) and not scale.all()
    assert_close(
        [found, *torch.autograd.grad(found.sum(), x)],
        [scale * y.float() for y in definition(x, "l")],
        rtol=0,
        atol=2e-5,
    )


def test_bad_arguments_are_named(device):
    with pytest.raises(TypeError, match="x must be a float16"):
        fsa.swoosh_l(torch.ones(2, dtype=torch.int64, device=device))
    with pytest.raises(ValueError, match="dropout_prob"):
        fsa.swoosh_r(torch.ones(2, device=device), 1.5)


@pytest.mark.parametrize("swoosh", [fsa.swoosh_l, fsa.swoosh_r])
def test_input_that_needs_no_gradient_gets_no_dropout(device, swoosh):
    x = torch.linspace(-5, 5, 100, device=device)
    assert torch.equal(swoosh(x, 0.5), swoosh(x))
    with torch.no_grad():  # As in k2, it is the input that decides.
        assert not swoosh(x.requires_grad_(), 0.5).all()
