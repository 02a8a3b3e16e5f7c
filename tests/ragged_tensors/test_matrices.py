"""Transposes and products of matrices of different shapes, against torch on each item."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import ragged
from layer_checks import assert_same, seeded
from ragged.ops import products


def items_of(shapes, device, dtype=torch.float64):
    if dtype.is_floating_point or dtype.is_complex:
        return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]
    return [torch.randint(0, 5, shape, device=device).to(dtype) for shape in shapes]


def assert_items(found, expected, inputs):
    found = list(found.unbind())
    assert [each.shape for each in found] == [each.shape for each in expected]
    assert_same(found, expected, inputs)


def sizes(rng, count=5):
    return [rng.choice([0, 1, 2, 3, 5, 9, 17, 35]) for _ in range(count)]


@pytest.mark.kernels
@pytest.mark.parametrize("ragged_dims", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_every_permutation_and_its_inverse(device, small_tiles, seed, ragged_dims):
    rng = seeded(seed)
    items = items_of(
        [[rng.randrange(5) for _ in range(ragged_dims)] + [3, 2][: 3 - ragged_dims] for _ in range(5)], device
    )
    batch = ragged.from_tensors(items, ragged_dims)
    for order in itertools.permutations(range(3)):
        axes = [0, *[axis + 1 for axis in order]]
        found = batch.permute(axes)
        assert_same([found.values.flatten()], [torch.cat([each.permute(order).flatten() for each in items])], items)
        assert found.tolist() == [each.permute(order).tolist() for each in items]
        assert found.equal(batch.movedim(axes, (0, 1, 2, 3)))
        back = found.permute([axes.index(axis) for axis in range(4)])
        assert back.shape == batch.shape and torch.equal(back.values, batch.values)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.complex64, torch.complex128])
def test_transposing_takes_any_dtype(device, dtype):
    items = items_of([(2, 3), (0, 5), (4, 0), (3, 1)], device, dtype)
    assert_close(list(ragged.from_tensors(items).conj().mT.unbind()), [each.mH for each in items])


def test_transposing_needs_rectangles_only_where_it_looks(device):
    batch = ragged.RaggedTensor([[[[1], [2, 3]], [[], [4]]], [], [[[5], [6], [7, 8]]]], device=device)
    assert batch.transpose(1, 2).tolist() == [[[[1], []], [[2, 3], [4]]], [], [[[5]], [[6]], [[7, 8]]]]
    with pytest.raises(ValueError, match="not rectangular on dims 2 and 3: matrix 0 has rows of 1 and of 2"):
        batch.transpose(-1, -2)
    with pytest.raises(ValueError, match="transpose would move the batch"):
        batch.transpose(0, 1)


@pytest.mark.kernels
@pytest.mark.parametrize("large", [0, 500, 2**30])
@pytest.mark.parametrize("seed", range(3))
def test_products_equal_those_of_each_pair(device, monkeypatch, small_tiles, seed, large):
    monkeypatch.setitem(products.LARGE, device.type, large)
    rng = seeded(seed)
    heights, depths, widths = [*sizes(rng), 6], [*sizes(rng), 140], [*sizes(rng), 9]
    left, right = items_of(zip(heights, depths), device), items_of(zip(depths, widths), device)
    found = ragged.from_tensors(left, 2) @ ragged.from_tensors(right, 2)
    assert_items(found, [a @ b for a, b in zip(left, right)], left + right)


# A letter is a size that differs among items, and a digit one that does not. Dimensions after "|" are dense.
LAYOUTS = ["m|3 3n", "mk k|4", "m|3 3|4", "mk k", "k kn", "k k|4", "k k", "m|3 3", "hmk hkn", "hm|3 h3n", "h|23 h3n"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_of_vectors_and_with_dense_dimensions(device, layout):
    rng = seeded(1)
    known = {letter: sizes(rng) for letter in "hmkn"} | {digit: [int(digit)] * 5 for digit in "234"}
    known["k"] = [size + (layout == "hmk hkn") for size in known["k"]]
    left, right = (items_of(zip(*[known[each] for each in term.replace("|", "")]), device) for term in layout.split())
    a, b = (ragged.from_tensors(items, len(term.split("|")[0])) for items, term in zip((left, right), layout.split()))
    found, expected = a @ b, [x @ y for x, y in zip(left, right)]
    assert_close(found.tolist(), [each.tolist() for each in expected])
    flat = found if isinstance(found, torch.Tensor) else found.values
    assert_same([flat.flatten()], [torch.cat([each.flatten() for each in expected])], left + right)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (1, 2, 3), (4, 2, 3)])
def test_a_plain_operand_on_either_side(device, shape):
    items, (plain,) = items_of([(3, n) for n in (2, 0, 5, 1)], device), items_of([shape], device)
    batch, own = ragged.from_tensors(items), list(plain.expand(4, 2, 3)) if plain.ndim == 3 else [plain] * 4
    assert_items(plain @ batch, [a @ b for a, b in zip(own, items)], [plain, *items])
    turned = plain if plain.ndim == 1 else plain.mT
    assert_items(batch.mT @ turned, [b.t() @ a.t() for a, b in zip(own, items)], [plain, *items])


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
def test_products_keep_their_dtype(device, dtype):
    seeded(0)
    items = items_of([(2, 3), (70, 80), (0, 2), (3, 0), (5, 1)], device, dtype)
    batch, expected = ragged.from_tensors(items), [(each.cpu() @ each.cpu().t()).to(device) for each in items]
    assert_close(list((batch @ batch.mT).unbind()), expected)
    if dtype.is_complex:
        assert_items(batch @ batch.mT, expected, items)


def test_second_derivatives(device):
    batch = ragged.from_tensors(items_of([(2, 3), (0, 1), (3, 1), (1, 2)], device))

    def cubic(values):
        a = batch.with_values(values)
        return (a @ a.mT @ a).values

    assert torch.autograd.gradgradcheck(cubic, batch.values.detach().requires_grad_())


def test_attention_written_out(device):
    items = items_of([(3, 2, 4), (0, 2, 4), (6, 2, 4)], device)

    def attention(x):
        heads = x.transpose(-2, -3)
        return ((heads @ heads.mT).softmax(-1) @ heads).transpose(-2, -3).flatten(-2)

    found = attention(ragged.from_tensors(items, 1))
    assert found.values.shape == (9, 8)
    assert_items(found, [attention(each) for each in items], items)


def test_a_mismatch_names_the_matrix(device):
    batch = ragged.from_tensors(items_of([(2, 2), (3, 4)], device))
    with pytest.raises(ValueError, match="matrix 1 is 3 x 4 in the left operand, which cannot multiply 3 x 4"):
        batch @ batch
    with pytest.raises(ValueError, match="the right operand has size 1 on axis 0"):
        batch @ batch[:1]
    with pytest.raises(TypeError, match="need one dtype"):
        batch @ batch.mT.float()
    with pytest.raises(ValueError, match="last dimension of the left operand must have the size 2, not 4"):
        batch @ batch.values.new_ones(2, 2)
    tall = ragged.from_row_lengths(torch.zeros(50_000, 1, device=device), [50_000])
    with pytest.raises(RuntimeError, match="2,500,000,000 elements"):
        tall @ tall.mT
