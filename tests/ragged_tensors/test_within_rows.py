import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import fsa
import ragged
import strategies
from ragged import RaggedTensor
from strategies import at_depth, build, flattened

pytestmark = pytest.mark.kernels


def logsumexp(row):
    return math.log(sum(map(math.exp, row))) if row else -math.inf


REDUCTIONS = {
    "sum": sum,
    "mean": lambda row: sum(row) / max(len(row), 1),
    "prod": math.prod,
    "max": lambda row: max(row, default=torch.finfo(torch.float64).min),
    "min": lambda row: min(row, default=torch.finfo(torch.float64).max),
    "logsumexp": logsumexp,
}
TRANSFORMS = {
    "softmax": (RaggedTensor.softmax, lambda row: [math.exp(x - logsumexp(row)) for x in row]),
    "log_softmax": (lambda t: t.normalize(True), lambda row: [x - logsumexp(row) for x in row]),
    "normalize": (lambda t: t.normalize(False), lambda row: [x / (sum(row) or 1) for x in row]),
    "cumsum": (RaggedTensor.cumsum, lambda row: list(itertools.accumulate(row))),
    "exclusive": (lambda t: t.cumsum(exclusive=True), lambda row: list(itertools.accumulate(row, initial=0))[:-1]),
    "sort": (lambda t: t.sort().values, sorted),
    "sort indices": (lambda t: t.gather(t.sort(descending=True).indices), lambda row: sorted(row, reverse=True)),
    "topk": (lambda t: t.topk(2).values, lambda row: sorted(row, reverse=True)[:2]),
    "topk indices": (lambda t: t.gather(t.topk(2, largest=False).indices), lambda row: sorted(row)[:2]),
    "reverse": (RaggedTensor.reverse, lambda row: row[::-1]),
    "tile": (lambda t: t.tile(3), lambda row: row * 3),
    "tile per row": (lambda t: t.tile(t.row_lengths(-1) % 3), lambda row: row * (len(row) % 3)),
    "unique_values": (RaggedTensor.unique_values, lambda row: sorted(set(row))),
}
EVERY = {name: getattr(RaggedTensor, name) for name in REDUCTIONS} | {
    name: pair[0] for name, pair in TRANSFORMS.items()
}


def flat(result):
    return result.values if isinstance(result, RaggedTensor) else result


@pytest.mark.parametrize("name", REDUCTIONS)
@given(strategies.deep)
def test_reductions_equal_pythons(device, name, example):
    lists, depth = example
    expected = list(map(REDUCTIONS[name], flattened(lists, depth - 2)))
    assert EVERY[name](build(lists, depth, device, torch.float64)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", TRANSFORMS)
@given(strategies.deep)
def test_transforms_equal_pythons(device, name, example):
    lists, depth = example
    found = EVERY[name](build(lists, depth, device, torch.float64))
    expected = build(at_depth(depth - 1, TRANSFORMS[name][1], lists), depth, device, torch.float64)
    assert found.shape == expected.shape
    assert_close(found.values, expected.values)


@given(strategies.rows, strategies.numbers)
def test_positions_of_extremes_are_the_last_of_a_tie(device, rows, bound):
    tensor, items = build(rows, 2, device), iter(enumerate(flattened(rows, 1)))
    placed = [[(value, i) for i, value in itertools.islice(items, len(row))] for row in rows]
    assert tensor.argmax(initial_value=bound).tolist() == [max([(bound, -1), *row])[1] for row in placed]
    assert tensor.argmin().tolist() == [max(((-x, i) for x, i in row), default=(0, -1))[1] for row in placed]


@given(strategies.rows)
def test_counts_of_unique_values(device, rows):
    _, counts = build(rows, 2, device).unique_values(return_counts=True)
    assert counts.tolist() == [[row.count(value) for value in sorted(set(row))] for row in rows]


@given(st.lists(st.lists(st.lists(st.integers(0, 1), max_size=5), max_size=7), max_size=3))
def test_unique_rows(device, lists):
    def distinct(rows):
        return [list(row) for row in sorted(set(map(tuple, rows)), key=lambda row: (len(row), row))]

    rows = flattened(lists, 1)
    found, repeats, firsts = build(lists, 3, device).unique(True, True)
    assert found.tolist() == list(map(distinct, lists))
    assert repeats.tolist() == [[group.count(row) for row in distinct(group)] for group in lists]
    assert [rows[i] for i in firsts.tolist()] == flattened(found.tolist(), 1)
    found, repeats, firsts = build(rows, 2, device).unique(True, True)
    assert (found.tolist(), firsts.tolist()) == (distinct(rows), list(map(rows.index, distinct(rows))))
    assert repeats.tolist() == [list(map(rows.count, distinct(rows)))]


def example(device, *dense, lengths=(3, 0, 1, 4)):
    values = torch.randn(sum(lengths), *dense, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return ragged.from_row_lengths(values.to(device), lengths)


@pytest.mark.parametrize("dense", [(), (2,)])
@pytest.mark.parametrize("name", EVERY)
def test_gradcheck(device, name, dense):
    tensor = example(device, *dense, lengths=(3, 1, 4) if name in ("logsumexp", "max", "min") else (3, 0, 1, 4))
    tensor.values[0] = 0  # A product's gradient must not divide.
    function = lambda values: flat(EVERY[name](tensor.with_values(values)))  # noqa: E731
    assert torch.autograd.gradcheck(function, tensor.values.requires_grad_(), nondet_tol=1e-12, fast_mode=True)


@pytest.mark.parametrize("lengths", [(3, 0, 1, 4), (0, 0), ()])
@pytest.mark.parametrize("name", [name for name in EVERY if name != "unique_values"])
def test_dense_columns_are_each_treated_alone(device, name, lengths):
    tensor = example(device, 2, 3, lengths=lengths).requires_grad_()
    columns = [flat(EVERY[name](tensor[..., i, j])) for i in range(2) for j in range(3)]
    assert_close(flat(EVERY[name](tensor)), torch.stack(columns, -1).unflatten(-1, (2, 3)))


@pytest.mark.parametrize("name", EVERY)
def test_rows_that_are_empty_or_minus_infinity_give_no_nan_gradient(device, name):
    tensor = RaggedTensor([[-math.inf] * 3, [], [1, -math.inf, 2]], device=device).requires_grad_()
    result = flat(EVERY[name](tensor))
    for upstream in (torch.ones_like(result), result.detach().isfinite().float()):
        assert not torch.autograd.grad(result, tensor.values, upstream, retain_graph=True)[0].isnan().any()
    assert not result.isnan().any()


def test_results_for_rows_that_are_not_finite(device):
    tensor = RaggedTensor([[-math.inf, -math.inf], [1e6, 1e6], [1, math.inf], [math.nan, 1]], device=device)
    assert_close(
        tensor.logsumexp().cpu(), torch.tensor([-math.inf, 1e6 + math.log(2), math.inf, math.nan]), equal_nan=True
    )
    assert_close(tensor.max().cpu(), torch.tensor([-math.inf, 1e6, math.inf, math.nan]), equal_nan=True)
    assert tensor.argmax().tolist() == [-1, 3, 5, 6]
    assert tensor[:2].softmax().tolist() == [[0, 0], [0.5, 0.5]]
    assert tensor[:1].log_softmax().tolist() == [[-math.inf] * 2]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.float16, torch.bfloat16])
def test_narrow_dtypes_give_what_torch_gives(device, dtype):
    dense = torch.tensor([[200, 0, 100], [1, 1, 1]], device=device).to(dtype)
    tensor = RaggedTensor(dense)
    assert_close([tensor.sum(), tensor.max(), tensor.min()], [dense.sum(1), dense.amax(1), dense.amin(1)])
    assert_close(
        [tensor.cumsum().values, tensor.sort().values.values], [dense.cumsum(1).flatten(), dense.sort(1)[0].flatten()]
    )
    if dtype.is_floating_point:
        assert_close([tensor.mean(), tensor.softmax().to_padded()], [dense.mean(1), dense.softmax(1)])


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_values_move_and_add(device, dtype):
    tensor = RaggedTensor([[1 + 2j, 3j], [], [4]], dtype, device)
    assert (tensor.sum().tolist(), tensor.cumsum()[[0]].tolist()) == ([1 + 5j, 0, 4], [[1 + 2j, 1 + 5j]])
    assert tensor.to_padded(7).tolist() == [[1 + 2j, 3j], [7, 7], [4, 7]]
    with pytest.raises(TypeError, match="complex"):
        tensor.max()


def test_sorting_in_place_reaches_views_and_autograd(device):
    matrix = torch.tensor([[3.0, 0], [1, 0], [2, 0]], device=device)
    assert ragged.from_row_lengths(matrix[:, 0], [2, 1]).sort_(need_new2old_indexes=True).tolist() == [1, 0, 2]
    assert matrix[:, 0].tolist() == [1, 3, 2]
    tensor, weight = RaggedTensor([[2.0, 1.0]], device=device), torch.ones(2, device=device, requires_grad=True)
    product = (tensor.values * weight).sum()
    tensor.sort_()
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


@pytest.mark.parametrize("name", ["sum", "mean", "max", "argmin", "logsumexp", "softmax", "cumsum"])
def test_dim_defaults_to_the_last_ragged_axis(device, name):
    tensor = example(device, 2)
    assert_close(flat(getattr(tensor, name)(dim=1)), flat(getattr(tensor, name)()))


def test_an_initial_value_must_fit_the_dtype(device):
    with pytest.raises(ValueError, match=r"300 cannot be stored as torch\.int8"):
        RaggedTensor([[1]], torch.int8, device).max(300)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_is_refused_rather_than_dropped(device):
    tensor = example(device)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        tensor.map_values(torch.autograd.forward_ad.make_dual, tensor.values).sum()


def test_logsumexp_gradient_with_a_fully_masked_row():
    """One row is all -inf and the loss uses only the other row."""
    values = torch.tensor([-math.inf, -math.inf, 1.0, 2.0], requires_grad=True)
    sums = fsa.RaggedTensor(fsa.RaggedShape("[ [x x] [x x] ]"), values).logsumexp()
    assert sums.tolist() == pytest.approx([-math.inf, math.log(math.e + math.e**2)])
    sums[1].backward()
    assert values.grad.tolist() == pytest.approx([0, 0, 1 / (1 + math.e), math.e / (1 + math.e)])


def test_ragged_values_taken_from_a_matrix_column():
    """The values are a strided view of a tensor that needs gradients."""
    matrix = torch.tensor([[1.0, 10.0], [2.0, 20.0], [3.0, 30.0]], requires_grad=True)
    sums = fsa.RaggedTensor(fsa.RaggedShape("[ [x x] [] [x] ]"), matrix[:, 1]).sum()
    assert sums.tolist() == [10 + 20, 0, 30]
    (sums * torch.tensor([2.0, 5.0, 7.0])).sum().backward()
    assert matrix.grad.tolist() == [[0, 2], [0, 2], [0, 7]]
