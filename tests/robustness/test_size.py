"""Results too large to hold, and memory that runs out."""

import sys

import pytest
import torch

import fsa
from processes import python


def flower(count, label=1, device="cpu"):
    """One state with many loops."""
    labels = torch.full((count + 1,), label, device=device).index_fill(0, torch.tensor(count, device=device), -1)
    return fsa.Fsa.from_arcs(torch.zeros_like(labels), (labels < 0).long(), labels)


def ladder(length):
    """A chain with an epsilon beside each label."""
    states = torch.arange(length)
    return fsa.Fsa.from_arcs(
        [*states.repeat(2), length], [*(states + 1).repeat(2), length + 1], [0] * length + [1] * length + [-1]
    )


def with_epsilon(graph):
    return fsa.concat(fsa.linear_fsa([], graph.device), graph)


OPERATIONS = {
    "intersect": lambda device, **budget: fsa.intersect(flower(40, device=device), flower(40, device=device), **budget),
    "with epsilons": lambda device, **budget: fsa.intersect(with_epsilon(flower(40)), flower(40), **budget),
    "compose": lambda device, **budget: fsa.compose(fsa.ctc_topo(40), fsa.trivial_graph(40), **budget),
    "intersect_device": lambda device, **budget: fsa.intersect_device(
        flower(40), flower(40), torch.tensor([0]), **budget
    ),
    "remove_epsilon": lambda device, **budget: fsa.remove_epsilon(ladder(60), **budget),
    "log remove_epsilon": lambda device, **budget: fsa.remove_epsilon(ladder(60), log_semiring=True, **budget),
    "determinize": lambda device, **budget: fsa.determinize(fsa.remove_epsilon(ladder(60)), **budget),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_budget_is_exact_and_its_error_gives_the_size_and_advice(device, name):
    size = OPERATIONS[name](device).num_arcs
    assert OPERATIONS[name](device, max_arcs=size).num_arcs == size
    with pytest.raises(RuntimeError, match=rf"stopped at a size of {size} arcs, past max_arcs={size - 1}; prune"):
        OPERATIONS[name](device, max_arcs=size - 1)


def test_a_larger_budget_lets_determinization_go_on():
    """Whether the 20th label from the end was 1 takes a million states to remember."""
    arcs = [
        (0, 0, 1),
        (0, 0, 2),
        (0, 1, 1),
        *((i, i + 1, label) for i in range(1, 21) for label in (1, 2)),
        (21, 22, -1),
    ]
    graph = fsa.Fsa.from_arcs(*zip(*arcs))
    with pytest.raises(RuntimeError, match="pass max_arcs to go on"):
        fsa.determinize(graph)
    assert fsa.determinize(graph, max_arcs=10**7).shape[0] == 2**21 + 1


CAPPED = """
import re, resource, torch, fsa
from test_size import flower, ladder, with_epsilon

chains = fsa.linear_fsa([1] * 30_000), fsa.add_epsilon_self_loops(ladder(30_000))
frames = torch.zeros(1, 20_000, 2), [20_000]
blowups = [
    lambda **budget: fsa.intersect(flower(100_000), flower(100_000), **budget),
    lambda **budget: fsa.intersect(with_epsilon(flower(100_000)), flower(100_000), **budget),
    lambda **budget: fsa.intersect(chains[1], chains[1], treat_epsilons_specially=False, **budget),
    lambda **budget: fsa.remove_epsilon(ladder(30_000), **budget),
    lambda **budget: fsa.k_best_paths(ladder(100), 10**9, **budget),
    lambda **budget: fsa.intersect_dense(chains[0], fsa.DenseFsaVec(frames[0], torch.tensor([[0, 0, 20_000]])), 1e3),
    lambda **budget: fsa.random_paths(chains[0], True, 10**9),
    lambda **budget: fsa.ctc_topo(40_000),
]
in_use = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (in_use + 250 * 2**20, resource.RLIM_INFINITY))
for budget in ({}, {"max_arcs": 2**31}):
    for blowup in blowups[bool(budget) :]:
        try:
            blowup(**budget)
        except RuntimeError:
            print(fsa.remove_epsilon(fsa.intersect(ladder(2), ladder(2))).num_arcs > 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_under_a_cap_on_memory_every_failure_is_a_runtime_error_and_the_library_goes_on():
    assert python("-c", CAPPED, PYTHONPATH=f"{__file__.rpartition('/')[0]}:tests:.").stdout == "True\n" * 15


def test_a_chain_of_a_million_states_goes_through_every_algorithm(tmp_path):
    size = 1_000_000
    chain = fsa.linear_fsa(fsa.RaggedTensor((torch.arange(size) % 3)[None]))[0].requires_grad_(True)
    chain.aux_labels = chain.labels.clone()
    backwards = fsa.reverse(fsa.union(chain))
    backwards.get_arc_post(True, True).sum().backward()
    compact = fsa.minimize(fsa.remove_epsilon(fsa.top_sort(fsa.connect(backwards.detach()))))
    assert compact.num_arcs == fsa.determinize(fsa.concat(compact, compact)).num_arcs / 2 == size * 2 // 3 + 1
    assert fsa.shortest_path(fsa.prune(fsa.compose(chain, fsa.trivial_graph(2)), 1)).num_arcs == size + 1
    assert fsa.k_best_paths(fsa.closure(chain), 2).numel() == size + 3
    assert fsa.random_paths(chain, True, 1).numel() == size + 1
