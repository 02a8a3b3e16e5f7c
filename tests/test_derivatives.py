"""Every autograd function of the library has true second derivatives, or refuses them by name."""

import pytest
import torch
from torch.autograd import Function, gradgradcheck

import fsa
import ragged
from examples import from_text, ints

SPLITS, SYMBOLS = ints([0, 2, 2, 5, 6]), torch.tensor([[1]])
ACYCLIC, CYCLIC = "0 1 1; 0 1 2; 0 2 1; 1 2 0; 1 3 -1; 2 3 -1; 3", "0 0 1; 0 1 0; 0 2 -1; 1 0 0; 1 1 1; 1 2 -1; 2"


def scored(text, x):
    graph = from_text(text)
    graph.scores = x[:6] - 3
    return fsa.create_fsa_vec([graph])


def rows(x):
    return ragged.from_row_splits(x[:6], SPLITS)


def frames(x):
    return x[6:].view(1, 3, 2), [3]


def matrices(x):
    return ragged.from_tensors([x[:6].view(2, 3), x[6:].view(3, 2)])


def attended(x):
    return torch.nn.functional.scaled_dot_product_attention(x, x, x).values


def searched(x):
    table = x.view(4, 3)
    return fsa.transducer_search(lambda t, _, contexts: table[t + contexts[:, -1] % 2], [3], 3).get_tot_scores()


TRUE = {
    "total": lambda x: scored(ACYCLIC, x).get_tot_scores(),
    "best total": lambda x: scored(ACYCLIC, x).get_tot_scores(log_semiring=False),
    "cyclic total": lambda x: scored(CYCLIC, x).get_tot_scores(),
    "arc posteriors": lambda x: scored(ACYCLIC, x).get_arc_post(),
    "entropy": lambda x: fsa.entropy(scored(ACYCLIC, x)),
    "epsilon cycles": lambda x: fsa.remove_epsilon(scored(CYCLIC, x), log_semiring=True).scores,
    "lattice": lambda x: fsa.intersect_dense(scored(CYCLIC, x), frames(x), 99).get_tot_scores(),
    "dense total": lambda x: fsa.dense_tot_scores(scored(CYCLIC, x), frames(x)),
    "dense best total": lambda x: fsa.dense_tot_scores(scored(CYCLIC, x), frames(x), log_semiring=False),
    "ctc": lambda x: fsa.ctc_loss(fsa.ctc_graph([[1]]), frames(x), delay_penalty=0.3),
    "mmi": lambda x: fsa.mmi_loss(fsa.ctc_graph([[1]]), scored(CYCLIC, x), frames(x)),
    "parameter": lambda x: fsa.Fsa.from_arcs([1, 0] * 6, [2, 1] * 6, [-1, 1] * 6, x).get_tot_scores(),
    "search": searched,
    "sum": lambda x: rows(x).sum(),
    "logsumexp": lambda x: rows(x).logsumexp()[[0, 2]],
    "cumsum": lambda x: rows(x).cumsum().values,
    "softmax": lambda x: rows(x).softmax().values,
    "log_softmax": lambda x: rows(x).log_softmax().values,
    "products": lambda x: (matrices(x) @ matrices(x).transpose(-1, -2)).values,
}
REFUSED = {
    "prod": lambda x: rows(x).prod(),
    "short attention": lambda x: attended(ragged.from_row_lengths(x.repeat(8).view(6, 16), [1, 2, 3])),
    "swoosh": fsa.swoosh_l,
    "marginals": lambda x: fsa.dense_marginals(scored(CYCLIC, x), frames(x)).values,
    "dense entropy": lambda x: fsa.dense_entropy(scored(CYCLIC, x), frames(x)),
    "transducer": lambda x: fsa.rnnt_loss(x.view(1, 3, 2, 2), SYMBOLS, 0),
    "simple transducer": lambda x: fsa.rnnt_loss_simple(x[:4].view(1, 2, 2), x[4:].view(1, 4, 2), SYMBOLS, 0),
}


def point():
    return torch.randn(12, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)


def curvature(function):
    """Of a sum, whose own gradient needs none: torch's `once_differentiable` gives zero there."""
    x = point()
    (grad,) = torch.autograd.grad(function(x).sum() + x.square().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), x)


@pytest.mark.parametrize("name", TRUE)
def test_second_derivatives_equal_finite_differences(name):
    accuracy = {"eps": 1e-3, "atol": 1e-3} if name == "search" else {"atol": 1e-6}  # It keeps scores in float32.
    assert gradgradcheck(TRUE[name], [point()], **accuracy)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_raise(name):
    with pytest.raises(RuntimeError, match="has no second derivative"):
        curvature(REFUSED[name])


def test_no_autograd_function_is_left_out(monkeypatch):
    ours = {each for each in Function.__subclasses__() if each.__module__.partition(".")[0] in ("fsa", "ragged")}
    ours = {each for each in ours if each.__module__ != "ragged.operators"}  # Their backward passes are operators too.
    applied, apply = set(), Function.apply.__func__
    monkeypatch.setattr(Function, "apply", classmethod(lambda kind, *args: applied.add(kind) or apply(kind, *args)))
    for function in TRUE.values():
        curvature(function)
    for function in REFUSED.values():
        with pytest.raises(RuntimeError):
            curvature(function)
    assert {each.__qualname__ for each in ours - applied} == set()
