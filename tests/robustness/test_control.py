"""Ctrl-C, threads, worker processes, torch.compile, and long training."""

import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fsa
from examples import dense, random_frames, random_fsa
from processes import python


def wide(size=3000):
    """Two million arcs, all of which stay active."""
    states = torch.arange(size)
    dests = torch.randint(size, (size * 700,), generator=torch.Generator().manual_seed(0))
    labels = torch.cat([torch.ones_like(dests), torch.tensor([-1])])
    return fsa.Fsa.from_arcs(
        torch.cat([states.repeat_interleave(700), states[:1]]), torch.cat([dests, torch.tensor([size])]), labels
    )


def frames(*lengths):
    return dense(torch.zeros(len(lengths), max(lengths), 2), lengths)


def epsilon_chain(size=200_000):
    """Each state's closure is the rest of the chain, and yields a single arc."""
    states = torch.arange(size)
    sources, dests = torch.cat([0 * states, states + 1]), torch.cat([states + 1, states + 2])
    return fsa.Fsa.from_arcs(sources, dests, [1] * size + [0] * (size - 1) + [-1])


def slow_sum():
    graph = wide()
    graph.scores = graph.scores.double() - torch.tensor(700.01).log()
    return graph


# Each would take minutes. A short utterance beside a long one leaves the calling thread waiting for another.
LONG_JOBS = {
    "intersect_dense": lambda: (fsa.intersect_dense, wide(), frames(1, 20_000), 1.0),
    "intersect_dense_pruned": lambda: (fsa.intersect_dense_pruned, wide(), frames(20_000), 1.0, 0.0, 1, 3000),
    "dense_tot_scores": lambda: (fsa.dense_tot_scores, wide(), frames(*[20_000] * 8)),
    "tropical totals": lambda: (
        lambda *inputs: fsa.dense_tot_scores(*inputs, log_semiring=False),
        wide(),
        frames(1, 50_000),
    ),
    "remove_epsilon": lambda: (lambda graph: fsa.remove_epsilon(graph, max_arcs=2**31), epsilon_chain()),
    "push_weights": lambda: (lambda graph: fsa.push_weights(graph, log_semiring=True), slow_sum()),
}


class Stop(Exception):
    pass


@pytest.mark.parametrize("name", LONG_JOBS)
def test_a_signal_stops_a_long_native_call(name):
    """The handler raises only from within the extension, and at once after that, so a call that ignores it fails."""
    function, *arguments = LONG_JOBS[name]()
    calls = []

    def handler(_, frame):
        calls.append((frame, frame.f_lasti))
        if calls[-3:] == calls[-1:] * 3:  # Python has not moved on, so this is one native call.
            raise Stop

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(Stop):
            function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert fsa.shortest_path(fsa.linear_fsa([1])).num_arcs == 2


def step(seed, graph):
    """A loss, a lattice and a search, on a graph that is shared. Its loss and gradient."""
    log_probs = random_frames(seed, 3, 12, 4).requires_grad_()
    lattice = fsa.intersect_dense_pruned(graph, dense(log_probs, [12, 5, 9]), 10, 5, 3, 100)
    words = fsa.get_aux_labels(fsa.shortest_path(fsa.remove_epsilon(lattice)))
    loss = fsa.mmi_loss(fsa.ctc_graph(words), graph, (log_probs, [12, 5, 9])) + fsa.entropy(lattice).sum()
    loss = loss + fsa.rnnt_loss_simple(log_probs[:, :3], log_probs, torch.tensor([[1, 2]] * 3), 0)
    return loss.detach(), torch.autograd.grad(loss, log_probs)[0]


def test_threads_may_share_a_graph():
    expected, graph = [step(seed, fsa.ctc_topo(3)) for seed in range(24)], fsa.ctc_topo(3)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            torch.testing.assert_close(list(pool.map(step, range(24), [graph] * 24)), expected)
    finally:
        sys.setswitchinterval(interval)


WORKERS = """
import torch, fsa
from test_control import step

class Steps(torch.utils.data.Dataset):
    graph = None
    def __len__(self):
        return 4
    def __getitem__(self, seed):
        return step(seed, self.graph), fsa.ctc_graph([[seed + 1]])

if __name__ == "__main__":
    torch.set_num_threads(2)
    steps = Steps()
    steps.graph = fsa.ctc_topo(3)
    expected = [steps[i] for i in range(4)]  # The threads have started before the fork.
    for method in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(steps, None, num_workers=2, multiprocessing_context=method, timeout=120)
        for (found, graph), (wanted, same) in zip(loader, expected, strict=True):
            torch.testing.assert_close(found, wanted)
            assert str(graph) == str(same)
"""


def test_forked_and_spawned_workers_compute_and_return_automata(tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    python(tmp_path / "workers.py", PYTHONPATH=os.pathsep.join([os.path.dirname(__file__), "tests", "."]))


def test_a_compiled_model_may_call_losses_and_algorithms():
    graph, layer = fsa.ctc_topo(3), torch.nn.Linear(4, 4)

    def model(features, scale):
        log_probs = fsa.swoosh_l(layer(features)).log_softmax(-1)
        scaled = fsa.arc_sort(fsa.invert(fsa.invert(graph)))
        scaled.scores = scaled.scores - scale
        lattice = fsa.intersect_dense(scaled, dense(log_probs, [6, 4]), 20.0)
        loss = (
            fsa.ctc_loss(fsa.ctc_graph([[1], [2, 3]]), (log_probs, [6, 4])) + lattice.get_tot_scores(False, True).sum()
        )
        return loss + fsa.rnnt_loss_simple(log_probs[:, :2], log_probs, torch.tensor([[1], [2]]), 0)

    compiled = torch.compile(model, backend="aot_eager")
    for seed in range(2):
        losses = [each(random_frames(seed, 2, 6, 4), seed) for each in (compiled, model)]
        torch.testing.assert_close(*((loss, *torch.autograd.grad(loss, layer.weight)) for loss in losses))


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_training_leaks_nothing_even_with_the_collector_off():
    """FSA_STEPS=10000 makes it a long run."""
    graph, steps = fsa.ctc_topo(3), int(os.environ.get("FSA_STEPS", 300))
    gc.collect()
    gc.disable()
    try:
        marks = []
        for seed in range(steps + 100):
            step(seed, graph)
            if seed in (99, steps + 99):
                marks.append((len(gc.get_objects()), resident_bytes()))
    finally:
        gc.enable()
    assert marks[1][0] - marks[0][0] < 100 and marks[1][1] - marks[0][1] < 4 * 2**20


@pytest.mark.parametrize("write", [fsa.save, fsa.write_openfst])
def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch, write):
    write(random_fsa(0), tmp_path / "graph")
    before = (tmp_path / "graph").read_bytes()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(random_fsa(1), tmp_path / "graph")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
