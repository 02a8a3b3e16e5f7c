"""Every function in the table of rules, against the same expression on each row alone."""

import inspect
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import ragged
from ragged import RaggedTensor
from ragged.rules import pointwise, table
from torch_expressions import ALONG, DENSE, IN_FULL_ROWS, LOSSES, POINTWISE, REDUCTIONS, WHOLE

pytestmark = pytest.mark.filterwarnings("ignore:.*(degrees of freedom|'mean' divides|Casting complex)")

RAGGED, PER_ROW, SHARED = "xyzstmijkq", "pb", "wv"
# As many elements as rows, and as many rows as features, must not confuse the broadcasting.
BATCHES = [[2, 0, 1, 1], *([0, *random.Random(seed).choices(range(8), k=2 + 2 * seed), 3] for seed in range(2))]


def operands(lengths, device):
    """Name -> plain tensor; for a ragged operand, its values."""
    generator, count = torch.Generator().manual_seed(sum(lengths)), sum(lengths)
    sizes = {**dict.fromkeys("xyz", (count, 4)), "s": (count,), "t": (count,), "q": (count, 4, 4), "w": (4, 4)}
    sizes |= {"v": (4,), "p": (len(lengths), 1, 4), "b": (len(lengths), 4, 4)}
    found = {name: torch.rand(size, generator=generator).double() * 0.9 + 0.05 for name, size in sizes.items()}
    found |= {name: torch.randint(1, 4, (count, 4), generator=generator) for name in "ij"}
    found |= {"k": torch.randint(4, (count,), generator=generator), "m": found["z"] > 0.4}
    return {name: each.to(device).requires_grad_(each.is_floating_point()) for name, each in found.items()}


def results_of(expression, **names):
    result = eval(expression, {"torch": torch, "F": F, "nn": nn, **names})
    return list(result) if isinstance(result, (tuple, list)) else [result]


def as_ragged(given, lengths):
    shape = ragged.from_row_lengths(given["x"], lengths).shape
    return {name: RaggedTensor(shape, each) if name in RAGGED else each for name, each in given.items()}


def row_alone(given, lengths, row):
    """A plain batch of one."""
    start = sum(lengths[:row])
    alone = {name: given[name][None, start : start + lengths[row]] for name in RAGGED}
    return given | alone | {name: given[name][row : row + 1] for name in PER_ROW}


def dense(item):
    return item.to_padded() if isinstance(item, RaggedTensor) else item


def check_pairs(pairs, given):
    """Equal values, and equal gradients of a weighted sum of them."""
    totals = [0, 0]
    for found, expected in pairs:
        if isinstance(expected, torch.Tensor) and expected.numel() == 0:
            assert (found.numel(), found.dtype) == (0, expected.dtype)
            continue
        if isinstance(expected, str):
            assert found == expected
            continue
        assert_close(found, expected, equal_nan=True)
        if getattr(expected, "requires_grad", False) and expected.isfinite().all():
            weights = torch.arange(1, expected.numel() + 1, device=expected.device).sin().view(expected.shape)
            totals = [total + (each * weights).sum().real for total, each in zip(totals, (found, expected))]
    leaves = [each for each in given.values() if each.requires_grad]
    if isinstance(totals[1], torch.Tensor):
        found, expected = (torch.autograd.grad(total, leaves, materialize_grads=True) for total in totals)
        assert_close(found, expected, atol=1e-6, rtol=1e-5)


def check_each_row(expression, lengths, device, **options):
    given = operands(lengths, device)
    batch, pairs = results_of(expression, **as_ragged(given, lengths), **options), []
    for row, length in enumerate(lengths):
        try:
            alone = results_of(expression, **row_alone(given, lengths, row), **options)
        except (IndexError, RuntimeError):
            if length:
                raise
            continue  # Torch has no maximum of nothing.
        if length or "mean" not in expression:  # Torch's is NaN, and ours 0.
            pairs += [(dense(found[row]), expected[0]) for found, expected in zip(batch, alone, strict=True)]
    assert all(len(found) == len(lengths) for found in batch)
    check_pairs(pairs, given)


def check_end_to_end(expression, lengths, device, **options):
    given = operands(lengths, device)
    (found,) = results_of(expression, **as_ragged(given, lengths), **options)
    if isinstance(found, RaggedTensor):
        assert found.row_lengths().tolist() == lengths
        found = found.values
    check_pairs([(found, *results_of(expression, **given, **options))], given)


@pytest.mark.parametrize("expression", POINTWISE + DENSE)
def test_work_on_elements_equals_that_on_each_row_alone(device, expression):
    for lengths in [*BATCHES[:2], [0, 0]]:
        check_each_row(expression, lengths, device)


@pytest.mark.parametrize("expression", ALONG + REDUCTIONS)
def test_work_along_any_dimension_equals_that_on_each_row_alone(device, expression):
    for lengths, dim in [*zip(BATCHES, [1, -2, 1]), (BATCHES[1], -1), ([0, 0], 1), ([], 1)]:
        for keepdim in [False, True][: 1 + (expression in REDUCTIONS)]:
            check_each_row(expression, lengths, device, d=dim, c=keepdim)


@pytest.mark.parametrize("expression", IN_FULL_ROWS)
def test_picks_from_rows_equal_those_from_each_row_alone(device, expression):
    check_each_row(expression, [2, 1, 5], device)


@pytest.mark.parametrize("expression", LOSSES + WHOLE)
def test_losses_and_totals_equal_those_of_the_rows_end_to_end(device, expression):
    for lengths, reduction in zip(BATCHES, ["none", "mean", "sum"]):
        check_end_to_end(expression, lengths, device, r=reduction)


def test_the_expressions_reach_every_rule_and_every_method_of_the_table(monkeypatch):
    reached, expressions = set(), POINTWISE + DENSE + ALONG + REDUCTIONS + IN_FULL_ROWS + LOSSES + WHOLE
    # Other files test the layers, and the operators as the compiler passes them on.
    elsewhere = {name for name, rule in table.RULES.items() if rule.__module__.startswith("ragged.nn")}
    elsewhere |= {*pointwise.OPERATORS.split(), "__matmul__", "__rmatmul__"}
    for name, rule in table.RULES.items():
        monkeypatch.setitem(table.RULES, name, lambda *a, _n=name, _r=rule, **k: reached.add(_n) or _r(*a, **k))
    given = as_ragged(operands([2, 3], torch.device("cpu")), [2, 3])
    for expression in expressions:
        results_of(expression, **given, d=1, c=True, r="sum")
    torch.masked_select(given["s"], given["s"] > 0)  # Unlike torch's, it keeps the rows.
    assert sorted(set(table.RULES) - reached - elsewhere) == []
    methods = inspect.getmembers(RaggedTensor, inspect.isfunction)
    names = [name for name, method in methods if list(inspect.signature(method).parameters)[1:] == ["args", "kwargs"]]
    assert [name for name in names if f".{name}(" not in "".join(expressions)] == []


@pytest.mark.parametrize(
    "expression", [each for each in ALONG + REDUCTIONS if "(1, " not in each and "stack" not in each]
)
def test_work_along_either_of_two_ragged_axes_equals_that_on_each_matrix_alone(device, expression):
    sizes = [(2, 3), (1, 1), (4, 2), (2, 3)]
    given = operands([rows * columns for rows, columns in sizes], device)
    parts = {name: given[name].split([rows * columns for rows, columns in sizes]) for name in "xymi"}
    items = {name: [part.unflatten(0, size) for part, size in zip(each, sizes)] for name, each in parts.items()}
    batches = {name: ragged.from_tensors(each, 2) for name, each in items.items()}
    for dim, keepdim in [(1, False), (1, True), (2, True)]:
        if dim == 1 and "gather" in expression:
            continue  # It is refused.
        batch, pairs = results_of(expression, **batches, d=dim, c=keepdim), []
        for i in range(len(sizes)):
            alone = results_of(expression, **{name: each[i][None] for name, each in items.items()}, d=dim, c=keepdim)
            pairs += [(dense(found[i]), expected[0]) for found, expected in zip(batch, alone, strict=True)]
        check_pairs(pairs, given)


def test_torchs_modules_take_a_ragged_tensor(device):
    torch.manual_seed(0)
    layers = [nn.Embedding(4, 6), nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8), nn.Dropout(0.0), nn.GLU(), nn.PReLU()]
    layers += [nn.RMSNorm(4), nn.Unflatten(2, (2, 2)), nn.Flatten(2), nn.Softmax(1), nn.LogSoftmax(-1), nn.Identity()]
    model = nn.Sequential(*layers).to(device, torch.float64)
    tokens = RaggedTensor([[1, 0, 3], [], [2, 2]], device=device)
    check_pairs(list(zip(model(tokens), [model(row[None])[0] for row in tokens])), dict(model.named_parameters()))


def test_dropout_drops_each_number_alone(device):
    kept = F.dropout(ragged.from_row_lengths(torch.ones(4000, device=device), [3000, 0, 1000]), 0.25)
    assert kept.unique_values().tolist() == [[0, pytest.approx(4 / 3)], [], [0, pytest.approx(4 / 3)]]
    assert kept.mean().tolist() == pytest.approx([1, 0, 1], abs=0.1)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("torch.fft.fft(x)", "fft does not take a RaggedTensor: use x.map_values"),
        ("nn.BatchNorm1d(4)(x)", "batch_norm .* span the rows"),
        ("nn.MultiheadAttention(4, 1, batch_first=True)(x, x, x)", "ragged.nn"),
        ("torch.sum(x, 0)", "sum along dim 0 would mix rows"),
        ("x.softmax(0)", "softmax along dim 0 would mix rows"),
        ("F.softmax(x)", "softmax needs dim"),
        ("torch.argmax(x)", "argmax needs dim"),
        ("F.linear(s, w)", "linear works on the last 1 dimension.* is ragged"),
        ("F.layer_norm(x, [2, 4])", "layer_norm works on the last 2"),
        ("F.pad(x, (0, 0, 1, 1))", "pad reaches a ragged axis"),
        ("x.transpose(0, 1)", "transpose would move the batch"),
        ("x.permute(1, 0, 2)", "permute would move the batch"),
        ("x.view(4, 1, 4)", "view to .* would move elements between rows"),
        ("x.chunk(2, 1)", "chunk .* is ragged"),
        ("torch.einsum('btd,bsd->bts', x, y)", "einsum"),
        ("F.mse_loss(x, s)", "as many dimensions"),
        ("F.cross_entropy(x, k.values)", "needs a ragged input and a ragged target"),
        ("torch.add(x, x.flip(0))", "has size . on axis 1"),
        ("torch.mul(x, torch.ones(4, 2, 4))", "does not fit"),
        ("torch.exp(x, out=y)", "out="),
        ("v.detach().add_(x)", "cannot write a RaggedTensor into a plain tensor"),
        ("x[:, :1].add_(x)", "has size 2 on axis 1"),
        ("F.mse_loss(x, y[:, :1])", "has size 1 on axis 1"),
        ("x.shape[0]", r"use x.size\(0\)"),
        ("torch.zeros(x.size(1) + 1)", "dim 1 is ragged.*row_lengths"),
    ],
)
def test_what_cannot_treat_rows_alone_is_refused_by_name(expression, message):
    with pytest.raises((TypeError, ValueError), match=message):
        results_of(expression, **as_ragged(operands(BATCHES[0], torch.device("cpu")), BATCHES[0]))


@pytest.mark.parametrize("name", ["sum", "logsumexp", "max", "min", "argmax", "argmin"])
def test_an_initial_value_that_could_be_an_axis_gets_a_warning(name, monkeypatch, recwarn):
    monkeypatch.setattr("ragged.methods.reductions.warns_of_axes", True)  # Another test may have imported k2.
    method = getattr(RaggedTensor([[0.5, 3.0], []]), name)
    for axis in (1, -1):
        with pytest.warns(UserWarning, match=rf"{name}\(dim={axis}\)") as caught:
            assert_close(method(axis), method(initial_value=axis))
        assert [each.filename for each in caught] == [__file__]
    method(1.0), method(2), method(-3), method(dim=1), method(initial_value=1)
    assert len(recwarn) == 0


def test_sizes_and_a_short_repr():
    x = ragged.from_row_lengths(torch.zeros(5000, 3), [5] * 1000)
    assert (x.size(0), x.size(-1), x.dim(), repr(x.size())) == (1000, 3, 3, "(1000, ragged, 3)")
    assert x.size() == x.exp().size() != x[1:].size()
    assert repr(x.shape) == "<RaggedShape of 1000 rows and 5000 elements, with lengths [5, 5, 5, 5, 5, 5, ...]>"
    assert repr(x[:1].shape) == "[ [ x x x x x ] ]"


def test_cat_and_stack_take_dim():
    x = RaggedTensor([[1], [2, 3]])
    assert ragged.cat([x, x], dim=1).tolist() == [[1, 1], [2, 3, 2, 3]]
    assert ragged.stack([x, x], dim=1).tolist() == [[[1], [1]], [[2, 3], [2, 3]]]
    with pytest.raises(TypeError, match="axis or dim"):
        ragged.cat([x, x], 1, dim=1)
