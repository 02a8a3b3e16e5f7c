"""Layers and ragged matrices under `torch.compile`, `torch.export` and `torch.func`."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ragged
from layer_checks import rows_of, seeded

LENGTHS = [[3, 1, 5, 2], [6, 0, 1, 4], [1, 7, 2, 2, 19, 3]]


class Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self.layer, x)


def by_heads(_, x):
    heads = x.unflatten(-1, (2, 2)).transpose(1, 2)
    return functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)


def classes_of(x):
    return (x[..., 0] > 0).long() + 1


MODELS = {
    "encoder": lambda: ragged.nn.TransformerEncoderLayer(4, 2, 8, 0.0),
    "decoder": lambda: Calling(
        lambda f, x: f(x, x.exp(), tgt_is_causal=True), ragged.nn.TransformerDecoderLayer(4, 2, 8, 0.0)
    ),
    "heads": lambda: Calling(by_heads),
    "short rows": lambda: Calling(lambda _, x: functional.scaled_dot_product_attention(*[torch.cat([x, -x], -1)] * 3)),
    "convolution": lambda: ragged.nn.Conv1d(4, 3, 3, padding=1),
    "strided": lambda: ragged.nn.Conv1d(4, 3, 3, 2, 1),
    "channels first": lambda: Calling(lambda f, x: f(x.mT).mT, nn.Conv1d(4, 3, 3, padding=1)),
    "max": lambda: ragged.nn.MaxPool1d(2),
    "mean": lambda: ragged.nn.AvgPool1d(3, 1, 1, count_include_pad=False),
    "adaptive mean": lambda: ragged.nn.AdaptiveAvgPool1d(2),
    "adaptive max": lambda: ragged.nn.AdaptiveMaxPool1d(2),
    "products": lambda: Calling(lambda _, x: (x @ x.mT).softmax(-1) @ x),
    "labels": lambda: Calling(lambda f, x: f(x.mean(1), classes_of(x)), ragged.nn.BCEWithLogitsLoss()),
    "cross entropy": lambda: Calling(lambda f, x: f(x, classes_of(x)), ragged.nn.CrossEntropyLoss()),
    "bags": lambda: Calling(lambda f, x: f(classes_of(x)) + x.mean(1), nn.EmbeddingBag(3, 4)),
}
# These run between graphs.
EAGER_MODELS = {
    "lstm": lambda: Calling(lambda f, x: f(x)[0], ragged.nn.LSTM(4, 3, bidirectional=True)),
    "ctc": lambda: Calling(lambda f, x: f(x.log_softmax(-1), classes_of(x)[:, ::3]), ragged.nn.CTCLoss()),
}


def built(name):
    seeded(0)
    return (MODELS | EAGER_MODELS)[name]().double()


def total(result):
    return (result.values if isinstance(result, ragged.RaggedTensor) else result).sin().sum()


def with_gradients(model, call, x):
    result = call(x)
    return result, torch.autograd.grad(total(result), [x.values, *model.parameters()])


@pytest.mark.parametrize("name", MODELS | EAGER_MODELS)
def test_one_graph_serves_all_lengths(name):
    torch.compiler.reset()
    model = built(name)
    compiled = torch.compile(model, fullgraph=name in MODELS, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=name in MODELS):
        for lengths in LENGTHS:
            x = rows_of(lengths, "cpu", 4)
            assert_close(with_gradients(model, compiled, x), with_gradients(model, model, x))


def test_compiled_dropout_drops_the_same_weights_in_both_passes():
    torch.compiler.reset()
    attend = lambda q, v: ragged.nn.scaled_dot_product_attention(q, q, v, dropout_p=0.5)  # noqa: E731
    q, v = rows_of([9, 4], "cpu", 2), rows_of([9, 4], "cpu", 2)
    result = torch.compile(attend, fullgraph=True, backend="aot_eager")(q, v).values.sum()
    assert_close((torch.autograd.grad(result, v.values)[0] * v.values).sum(), result)  # It is linear in the values.


@pytest.mark.parametrize("name", ["encoder", "strided", "products"])
def test_an_exported_program_serves_all_lengths(name):
    model, batches = built(name), [rows_of(lengths, "cpu", 4).detach() for lengths in LENGTHS]
    program = torch.export.export(model, (batches[0],), dynamic_shapes=[[{0: torch.export.Dim.AUTO}] * 2]).module()
    for x in batches:
        assert_close(program(x), model(x))


@pytest.mark.parametrize("name", MODELS | EAGER_MODELS)
def test_torch_func_agrees_with_autograd(name):
    model = built(name)
    x = rows_of(LENGTHS[1], "cpu", 4)
    loss = lambda x, parameters: total(torch.func.functional_call(model, parameters, x))  # noqa: E731
    of_x, of_parameters = torch.func.grad(loss, (0, 1))(x, dict(model.named_parameters()))
    assert_close((of_x.values, *of_parameters.values()), with_gradients(model, model, x)[1])
