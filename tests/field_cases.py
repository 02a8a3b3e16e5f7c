"""What the tests in tests/field share."""

import contextlib
import re
import signal

import pytest
import torch

import fsa as k2

REFUSALS = (ValueError, IndexError, TypeError, RuntimeError)
NEG_INF = float("-inf")


def i32(data):
    return torch.tensor(data, dtype=torch.int32)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def dense(log_probs, durations):
    return k2.DenseFsaVec(log_probs, i32([[i, 0, d] for i, d in enumerate(durations)]))


def totals(graph, log_semiring):
    if len(graph.shape) == 2:
        graph = k2.create_fsa_vec([graph])
    return graph.get_tot_scores(use_double_scores=True, log_semiring=log_semiring).tolist()


def near(expected):
    return pytest.approx(expected, abs=1e-4, rel=1e-5)


def paths(graph):
    """Sorted (labels, score) of every finite-score path through one acyclic FSA."""
    arcs = list(zip(graph.arcs_as_tensor()[:, :3].tolist(), graph.scores.tolist()))
    found, todo = [], [(0, (), 0.0)]
    while todo:
        state, labels, score = todo.pop()
        for (src, dst, label), weight in arcs:
            if src != state or weight == NEG_INF:
                continue
            if label == -1:
                found.append((labels, round(score + weight, 4)))
            else:
                todo.append((dst, labels + ((label,) if label else ()), score + weight))
    return sorted(found)


def right_or_refused(call, expected, cause):
    """Either the right answer or an exception naming the cause will do."""
    try:
        result = call()
    except REFUSALS as error:
        assert re.search(cause, str(error)), f"the message does not name the cause: {error}"
    else:
        assert result == expected


@contextlib.contextmanager
def deadline(seconds):
    """Fail a call that is still running. Native code is not interrupted by this."""
    if not hasattr(signal, "SIGALRM"):
        pytest.skip("needs an alarm signal")
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("still running"))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
