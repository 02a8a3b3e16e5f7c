"""The compiler, export, torch.func, checkpointing, distributed training, and whatever else looks inside objects."""

import copy
import dataclasses
import io

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import ragged
from processes import python, torchrun
from ragged import RaggedTensor

LENGTHS = [[3, 1, 5, 2], [6, 2, 1, 4], [1, 7, 2, 2, 9, 3], [2, 3]]


def batch(lengths, width=6):
    values = torch.randn(sum(lengths), width, generator=torch.Generator().manual_seed(sum(lengths)))
    return ragged.from_row_lengths(values.requires_grad_(), lengths)


def with_gradients(result, *leaves):
    flat = result.values if isinstance(result, RaggedTensor) else result
    return result, torch.autograd.grad(flat.sin().sum(), leaves) if flat.requires_grad else None


class Model(nn.Module):
    """Pointwise, dense and ragged work, with a ragged result."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.block = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 6))
        self.score = nn.Linear(6, 1, bias=False)

    def forward(self, x):
        x = x + self.block(x - x.mean(1, keepdim=True))
        return x * self.score(x).softmax(1) + x.amax(1, keepdim=True)


TRACED = {
    "pointwise": lambda x: torch.where(x > 0, F.silu(x), x.clamp(min=-1)).float().mul_(2) / 3,
    "dense": lambda x: torch.cat(x.unflatten(-1, (2, 3)).mT.flatten(2).chunk(2, -1)[::-1], -1)[..., 1:],
    "view": lambda x: x.view(x.size(0), x.size(1), 2, 3).sum(dim=-1).softmax(-1),
    "totals": lambda x: x.sum(dim=1) + x.mean(1) + x.prod(1) + x.logsumexp(dim=1) + x.std(1, False) + x.norm(dim=1),
    "extremes": lambda x: x.max(dim=1) + torch.min(x, 1).values + torch.argmax(x, 1) + (x > 0).any(1) + x.argmin(),
    "scans": lambda x: x.softmax(1) + x.log_softmax(1) + x.cumsum(1) + x.flip(1) + x.roll(1, 1),
    "sort": lambda x: torch.sort(x, 1).values * x.argsort(1) + x.row_ids().float().mean(),
    "topk": lambda x: x.topk(2, 1).values,
    "ends": lambda x: x[:, 0] * x[:, -1],
    "slices": lambda x: x[:, 1:4],
    "mask": lambda x: x[x[..., 0] > 0].exp(),
    "rows": lambda x: x[x.row_lengths().argsort(stable=True)],
    "join": lambda x: torch.cat([x, x.mean(1, keepdim=True), x.exp()], 1),
    "join batches": lambda x: torch.cat([x, -x]),
    "pad": lambda x: x.to_padded(length=9) + x.to_mask(length=9)[..., None],
    "pad to the longest": lambda x: x.to_padded(2.0).sum(1),
    "unpad": lambda x: ragged.from_padded(x.to_padded(length=9).cumsum(1), x.row_lengths()),
    "build": lambda x: ragged.from_row_lengths(x.values * 2, x.row_lengths().long().flip(0)).softmax(1),
    "loss": lambda x: F.cross_entropy(x, x.argmin(dim=-1)) + F.mse_loss(x, torch.ones_like(x)),
}
each_traced = pytest.mark.parametrize("name", TRACED)


def compiled_once(function, backend, **options):
    """It raises if it is compiled again."""
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=backend, **options)
    return torch._dynamo.config.patch(error_on_recompile=True)(lambda *args: compiled(*args))


@each_traced
def test_one_whole_graph_serves_all_lengths(name):
    compiled = compiled_once(TRACED[name], "aot_eager")
    for x in map(batch, LENGTHS):
        assert_close(with_gradients(compiled(x), x.values), with_gradients(TRACED[name](x), x.values))


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", None), ("aot_eager", True)])
def test_a_compiled_model_trains_on_empty_rows_and_checks_its_operands(backend, dynamic):
    model = Model()
    function = lambda x, y: model(x) * y  # noqa: E731
    compiled = compiled_once(function, backend, dynamic=dynamic)
    for lengths in [[3, 0, 5, 2], [0, 0, 9], [1, 7, 2, 2, 9, 3]]:
        x, y = batch(lengths), batch(lengths)
        leaves = x.values, *model.parameters()
        found, expected = (with_gradients(each(x, y), *leaves) for each in (compiled, function))
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="has size 4 on axis 1, but the left has size 3"):
        compiled(batch([3, 4]), batch([4, 3]))


@pytest.mark.parametrize("backend", ["eager", "strict export"])
def test_traced_operators_keep_the_order_of_their_operands(backend):
    class Operators(nn.Module):
        def forward(self, x, i, w, n):
            results = [x @ w, w @ x, x @ x.exp(), ~(x > 1), ~i]
            for a, b in [(x, w), (w, x), (x, x.exp())]:
                results += [a + b, a - b, a * b, a / b, a**b, a // b, a % b, a < b, a <= b, a > b, a >= b]
            for a, b in [(i, n), (n, i)]:
                results += [a & b, a | b, a ^ b, a << b, a >> b, a == b, a != b]
            return results

    x = batch([2, 0, 3], 4).detach().unflatten(-1, (2, 2)).exp()
    args = x, (x * 3).long() % 5, torch.tensor([[1.0, 2.0], [0.5, 3.0]]), torch.tensor([1, 2])
    is_compiled, module = backend == "eager", Operators()
    traced = compiled_once(module, backend) if is_compiled else torch.export.export(module, args, strict=True).module()
    assert_close(traced(*args), module(*args))


@pytest.mark.parametrize("imports", ["torch, ragged", "torch._dynamo, ragged"])
def test_the_compiler_is_prepared_whichever_is_imported_first(imports):
    program = f"""import sys, {imports}
assert ("torch._dynamo" in sys.modules) == {"dynamo" in imports}
x = ragged.from_tensors([torch.ones(1, 2), torch.ones(2, 2)])
print(torch.compile(lambda x, w: x @ w, backend="eager", fullgraph=True)(x, torch.ones(2, 1)).tolist())"""
    assert python("-c", program).stdout.strip() == "[[[2.0]], [[2.0], [2.0]]]"


def test_compiled_code_takes_one_row_and_no_elements():
    function = lambda x: model(x[x[..., 0] > -9]).max(dim=1) + x[:, :2].to_padded(length=2).sum(1)  # noqa: E731
    model = Model()
    torch.compiler.reset()
    for x in map(batch, [[2, 3], [0, 0], [1], [1, 0]]):
        found = torch.compile(function, fullgraph=True, backend="aot_eager")(x)
        assert_close(with_gradients(found, x.values), with_gradients(function(x), x.values))


def test_two_ragged_axes_compile():
    function = lambda x: (x.softmax(2) * x.sum(dim=2)).merge_axes(1, 2).mean(1)  # noqa: E731
    compiled = compiled_once(function, "aot_eager")
    for lengths, groups in zip(LENGTHS, [[1, 3], [2, 0, 2], [5, 1]]):
        x = ragged.from_row_lengths(batch(lengths), groups)
        assert_close(with_gradients(compiled(x), x.values), with_gradients(function(x), x.values))


def test_what_needs_the_host_runs_between_graphs():
    function = lambda x: (x[1:].cumprod(1) * 2)[:, :2].sum(dim=1) + x[0].sum()  # noqa: E731
    torch.compiler.reset()
    for x in map(batch, LENGTHS[:2]):
        assert_close(torch.compile(function, backend="aot_eager")(x), function(x))


def exported(module, **options):
    sizes = [{0: torch.export.Dim.AUTO}] * 2
    return torch.export.export(module, (batch(LENGTHS[0]).detach(),), dynamic_shapes=[sizes], **options)


@each_traced
def test_an_exported_program_serves_all_lengths(name):
    class Wrapped(nn.Module):
        def forward(self, x):
            return TRACED[name](x)

    module = exported(Wrapped()).module()
    for x in map(batch, LENGTHS[1:]):
        assert_close(with_gradients(module(x), x.values), with_gradients(TRACED[name](x), x.values))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_can_be_saved_and_loaded(strict):
    model, file, x = Model(), io.BytesIO(), batch([0, 4, 9])
    torch.export.save(exported(model, strict=strict), file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(x), model(x))


@each_traced
def test_func_grad_equals_autograd(name):
    def flat(x):
        result = TRACED[name](x)
        return result.values if isinstance(result, RaggedTensor) else result

    x = batch(LENGTHS[0])
    _, (expected,) = with_gradients(flat(x), x.values)
    assert_close(torch.func.grad(lambda x: flat(x).sin().sum())(x.detach()), x.with_values(expected))
    result, pull_back = torch.func.vjp(lambda values: flat(x.with_values(values)), x.values.detach())
    assert_close(pull_back(result.cos()), (expected,))


def test_func_takes_gradients_of_parameters_hessians_and_ensembles():
    model, x = Model(), batch([3, 0, 2]).detach()
    weights = dict(model.named_parameters())
    loss = lambda weights: torch.sum(torch.func.functional_call(model, weights, (x,)).sin())  # noqa: E731
    expected = dict(zip(weights, torch.autograd.grad(loss(weights), list(weights.values()))))
    assert_close(torch.func.grad(loss)(weights), expected)
    pooled = lambda values: torch.sum(x.with_values(values).softmax(1).cumsum(1) ** 2)  # noqa: E731
    hessian = torch.func.jacrev(torch.func.jacrev(pooled))(x.values)
    assert_close(hessian, torch.autograd.functional.hessian(pooled, x.values))
    stacked = torch.stack([x.values, x.values.exp()])
    assert_close(torch.vmap(pooled)(stacked), torch.stack([pooled(each) for each in stacked]))


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("ends", ["ragged", "plain input", "plain output", "nested", "sequential"])
def test_checkpointing_gives_the_same_gradients(ends, use_reentrant):
    model, dropout, x = Model(), nn.Dropout(0.3), batch([3, 0, 4])

    def gradients(run):
        torch.manual_seed(1)
        x.values.grad = None
        model.zero_grad()
        result = {
            "ragged": lambda: run(lambda x: dropout(model(x)), x),
            "plain input": lambda: run(lambda values: model(x.with_values(values)), x.values),
            "plain output": lambda: run(lambda x, scale: model(x).mean(1) * scale, x, 2),
            "nested": lambda: run(lambda pair: {"sum": model(pair[0]) + pair[1], "name": ends}, (x, -x))["sum"],
            "sequential": lambda: checkpoint_sequential([model, dropout, model], segments, x, use_reentrant),
        }[ends]()
        torch.sum(result.sin()).backward()
        return [each.grad for each in (x.values, *model.parameters())]

    segments = 1
    expected = gradients(lambda function, *args: function(*args))
    segments = 3
    assert_close(gradients(lambda *args: checkpoint(*args, use_reentrant=use_reentrant)), expected)


DISTRIBUTED = """
import copy, torch, ragged
torch.distributed.init_process_group("gloo")

def batch(rank, step):
    values = torch.randn(7 + rank, 4, generator=torch.Generator().manual_seed(2 * step + rank))
    return ragged.from_row_lengths(values, [3 + rank, 0, 4])

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3).requires_grad_(bool(options))

    def forward(self, x):
        return self.used(x).softmax(1)

for options in [{}, {"static_graph": True}, {"find_unused_parameters": True}]:
    torch.manual_seed(0)
    alone = Model()
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), **options)
    for step in range(3):
        model.zero_grad(), alone.zero_grad()
        torch.sum(model(batch(torch.distributed.get_rank(), step)) ** 2).backward()
        sum(torch.sum(alone(batch(rank, step)) ** 2) / 2 for rank in range(2)).backward()
        torch.testing.assert_close(model.module.used.weight.grad, alone.used.weight.grad)
    print("averaged")
torch.distributed.destroy_process_group()
"""


def test_two_processes_average_the_gradients_of_a_ragged_result(tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    assert torchrun(tmp_path / "train.py").stdout.count("averaged") == 6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_lightnings_conversion_of_a_batch_reaches_the_values(dtype):
    """Its precision plugins convert their input with this call."""
    convert = pytest.importorskip("lightning_utilities.core.apply_func").apply_to_collection
    x, ids = batch([2, 0, 3]).detach(), RaggedTensor([[1], []])
    found = convert(
        {"x": x, "ids": ids}, torch.Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each
    )
    assert_close(found, {"x": x.to(dtype), "ids": ids})
    assert (found["x"].shape is x.shape, x.dtype, Model().to(dtype)(found["x"]).dtype) == (True, torch.float32, dtype)


def test_autocast_trains_as_it_does_on_each_row():
    model, x = Model(), batch([3, 1, 4])
    with torch.autocast("cpu", torch.bfloat16):
        assert model.block(x).dtype is torch.bfloat16
        found, expected = model(x), torch.cat([model(row[None])[0] for row in x])
    assert_close(with_gradients(found.values, x.values), with_gradients(expected, x.values), atol=0.1, rtol=0.05)


def test_the_leaves_of_the_pytree_are_tensors_and_come_back():
    matrices = ragged.from_tensors([torch.ones(0, 5), torch.ones(2, 3)])
    for x in (batch([2, 0, 1]).detach(), matrices):
        leaves, spec = pytree.tree_flatten({"x": x})
        assert all(isinstance(leaf, torch.Tensor) for leaf in leaves)
        assert_close(pytree.tree_unflatten([leaf.clone() for leaf in leaves], spec), {"x": x})
        assert_close(dataclasses.replace(x), copy.deepcopy(x))
    assert pytree.tree_map(torch.Tensor.dim, batch([2])) == [2, 1]
    for change in (lambda leaf: leaf * 2, torch.Tensor.double, lambda leaf: leaf.flip(0)):
        with pytest.raises(ValueError, match="map_values"):
            pytree.tree_map(change, batch([2, 1]))


def test_assert_close_compares_rows_values_and_dtypes():
    x = RaggedTensor([[1.0, 2.0], [], [3.0]])
    assert_close(x, x + 1e-7)
    for other in (x + 1e-3, x.double(), x[:2], RaggedTensor([[1.0], [2.0], [3.0]])):
        with pytest.raises(AssertionError):
            assert_close(x, other)
