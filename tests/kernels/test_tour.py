"""One run of every kernel, on rows longer than a GPU's team, against the host build. Short enough for a sanitizer."""

from pathlib import Path

import pytest
import torch

import fsa
from examples import dense, host_threads, random_frames, random_fsa
from fsa.search.stream import SearchStream
from gpu_sim import counting
from pretended_gpu import pretended_gpu
from ragged import _native
from ragged.ops import sort


def skewed_graphs(device, dtype):
    graph = random_fsa(0, device, states=40, density=20, labels=range(5), cyclic=True)
    hub = fsa.Fsa.from_str("".join(f"0 {i % 2} {i * 7 % 5} {-i / 64}\n" for i in range(600)) + "1 0 1\n1 2 -1\n2")
    graphs = fsa.arc_sort(fsa.create_fsa_vec([graph, hub.to(device)]))
    graphs.scores = graphs.scores.to(torch.promote_types(dtype, torch.float32))
    return graphs


def scores(seed, *shape, device, dtype):
    return random_frames(seed, *shape, device=device).to(dtype).requires_grad_()


def automata(device, dtype):
    graphs, log_probs = skewed_graphs(device, dtype), scores(0, 2, 22, 5, device=device, dtype=dtype)
    pruned = fsa.intersect_dense_pruned(graphs, dense(log_probs, [22, 3]), 3.0, 2.0, 4, 12)
    exact = fsa.intersect_dense(graphs, dense(log_probs, [3, 2]), 100.0)
    pairs = fsa.top_sort(fsa.connect(fsa.intersect(exact, fsa.linear_fsa([[1, 2, 0], [2, 0]], device), False)))
    results = [lattice.arcs_as_tensor() for lattice in (pruned, exact, pairs, fsa.shortest_path(exact))]
    results.append(fsa.random_paths(exact, True, 5).values)
    for log_semiring in (False, True):
        loss = exact.get_arc_post(True, log_semiring).exp().sum() + pruned.get_tot_scores(True, log_semiring).sum()
        results += [loss, *torch.autograd.grad(loss, log_probs, retain_graph=True)]
    return results


def large_lattices(device, dtype):
    """Of enough states for wide teams."""
    states = torch.arange(1100, device=device)
    graph = fsa.Fsa.from_arcs(
        torch.cat([0 * states, states]), states.repeat(2), states.repeat(2) % 5, final_states=states
    )
    graph.scores = scores(0, graph.num_arcs, device=device, dtype=dtype)
    lattice = fsa.intersect_dense(graph, dense(scores(1, 1, 2, 5, device=device, dtype=dtype), [2]), 100.0)
    for log_semiring in (False, True):
        total = lattice.get_tot_scores(True, log_semiring)
        yield from (total, *torch.autograd.grad(total, graph.scores, retain_graph=True))


def graph_losses(device, dtype):
    graphs, log_probs = skewed_graphs(device, dtype), scores(0, 2, 4, 5, device=device, dtype=dtype)
    for log_semiring in (False, True):
        totals = fsa.dense_tot_scores(graphs, (log_probs, [4, 3]), log_semiring=log_semiring)
        yield from (totals, *torch.autograd.grad(totals.sum(), log_probs))


def distributions(device, dtype):
    graphs, log_probs = skewed_graphs(device, dtype), scores(0, 2, 4, 5, device=device, dtype=dtype)
    yield fsa.dense_sample(graphs, (log_probs, [4, 3]), 300, generator=torch.Generator().manual_seed(0)).values
    for graph in (graphs[1], fsa.ctc_topo(39, device=device)):  # A sparse one for all, and a full one.
        log_probs = 9 * scores(0, 2, 3, 40, device=device, dtype=dtype)
        graph.scores = 9 * scores(1, graph.num_arcs, device=device, dtype=dtype)
        for function in (fsa.dense_tot_scores, fsa.dense_entropy):
            found = function(graph, (log_probs, [2, 3]))
            yield from (found, *torch.autograd.grad(found.sum(), (log_probs, graph.scores)))


def large_graphs(device, dtype):
    """States have from 1 to 40 arcs. Their vector fits in shared memory for the first, and not for the second."""
    for states in (1100, 5200):
        sources = torch.arange(states, device=device)
        sources = sources.repeat_interleave(1 + 39 // (1 + sources % 1100 // 8) + 3 * (sources < 1100))
        dests = (torch.arange(len(sources), device=device) ** 2 // 7) % states
        graph = fsa.Fsa.from_arcs(sources, dests, dests % 5, final_states=range(0, states, 9))
        log_probs = scores(0, 1, 2, 5, device=device, dtype=dtype)
        yield from (total := fsa.dense_tot_scores(graph, log_probs, [2]), *torch.autograd.grad(total, log_probs))


def second_derivatives(device, dtype):
    lattices = fsa.intersect_dense(
        skewed_graphs(device, dtype), dense(scores(0, 2, 3, 5, device=device, dtype=dtype), [3, 2]), 99
    )
    (posteriors,) = torch.autograd.grad(lattices.get_tot_scores().sum(), lattices.scores, create_graph=True)
    return torch.autograd.grad(posteriors.square().sum(), lattices.scores)


def streams(device, dtype):
    for frames_dtype in REALS:
        stream = SearchStream(skewed_graphs(device, dtype)[0], 3.0, 2.0, 4, 12)
        stream.feed(scores(0, 22, 5, device=device, dtype=frames_dtype))
        yield from (*stream.partial(), stream.finish().arcs_as_tensor())
    online = fsa.OnlineDenseIntersecter(skewed_graphs(device, dtype)[0], 2, 3.0, 2.0, 4, 12)
    yield online.decode(dense(scores(0, 2, 8, 5, device=device, dtype=dtype), [8, 7]), [None, None])[0].arcs_as_tensor()


def skewed_rows(device, dtype):
    splits = torch.tensor([0, 0, 3, 5000, 5001, 5100], device=device)
    values = random_frames(1, 5100, device=device)
    return fsa.ragged.from_row_splits((values if dtype.is_floating_point else -32 * values).to(dtype), splits)


def ragged_numbers(device, dtype):
    rows = skewed_rows(device, dtype)
    yield from (rows.sum(), rows.max(), rows.min(), rows.max(-1), rows.min(1), rows.argmax())
    yield from (rows.cumsum().values, rows.sort().indices.values)
    if not dtype.is_floating_point:
        yield (2 * rows + 1).prod()  # Odd factors keep it from wrapping round to 0.
        return
    yield from (rows.logsumexp(), rows.softmax().values, rows.with_values(rows.values[:, None].repeat(1, 6)).mean())
    factors = (1 + rows.values / 4096).requires_grad_()
    products = rows.with_values(factors).prod()
    yield from (products, *torch.autograd.grad(products.sum(), factors))


def ragged_copies(device, dtype):
    rows = skewed_rows(device, dtype)
    return [rows[[2, 4, 0]].values, rows.reverse().values, fsa.ragged.cat([rows, rows], axis=1).values]


def ragged_matrices(device, dtype):
    entries, shapes = (
        random_frames(5, 6000, device=device).mul(-4).round().to(dtype),
        [(3, 5), (0, 2), (40, 150), (1, 1)],
    )
    matrices = fsa.ragged.from_tensors([entries[: height * width].view(height, width) for height, width in shapes])
    yield matrices.mT.values
    if dtype.itemsize > 2:
        yield from ((matrices @ matrices.mT).values, (matrices.mT @ matrices).values)


def ragged_attention(device, dtype):
    values = scores(6, 50, 2, 16, device=device, dtype=dtype)
    rows = fsa.ragged.from_row_lengths(values / 4, [3, 0, 47])
    found = fsa.ragged.nn.scaled_dot_product_attention(rows, rows, rows, is_causal=True).values
    return [found, *torch.autograd.grad(found.square().sum(), values)]


def pruned_transducers(device, dtype):
    lm, am = (30 * scores(2, 1, rows, 300, device=device, dtype=dtype) for rows in (4, 70))
    symbols = torch.tensor([[7, 299, 7]], device=device)
    losses = fsa.pruned_transducer_loss(lm, am, symbols, [3], [70], lambda a, b: fsa.swoosh_r(a + b), s_range=2)
    return [*losses, *torch.autograd.grad(sum(losses), (lm, am))]


def whole_transducers(device, dtype):
    logits = scores(2, 1, 5, 3, 300, device=device, dtype=dtype)
    loss = fsa.rnnt_loss(fsa.swoosh_l(logits).to(dtype), torch.tensor([[7, 299]], device=device), 0)
    return [loss, *torch.autograd.grad(loss, logits)]


def transducer_search(device, dtype):
    table = 3 * random_frames(2, 70, 300, device=device).to(dtype)
    found = fsa.transducer_search(lambda t, _, contexts: table[t + contexts[:, -1] % 9], [4, 2], 300, device=device)
    return [found.arcs_as_tensor()]


def alignments(device, dtype):
    return [fsa.align(random_frames(3, 1, 400, 5, device=device).to(dtype), [400], [[1, 2, 3, 4] * 75])[0].labels]


def decoded_words(device, dtype):
    frames = 3 * random_frames(4, 2, 130, 5, device=device).to(dtype)
    frames[0, 10:120, 0] += 50  # A pause.
    graph = fsa.compile_hlg(["<blk>", "|", "a", "b", "c"])
    for decoding in fsa.Decoder(graph, device=device)(frames.log_softmax(-1), [130, 9]):
        yield torch.tensor([(len(span.text), span.start, span.end, span.confidence) for span in decoding.word_spans])


def language_models(device, dtype):
    for name in ("probing.bin", "version-1.lm"):
        lm = fsa.load_lm(Path(__file__).parents[1] / "formats" / "lm" / name).to(device)
        words = torch.arange(600, device=device) * 7 % 41 % len(lm.vocabulary)
        states = lm.start_state()
        for shift in range(3):
            scores, states = lm.advance(states, words.roll(shift))
        yield from (scores, states, lm.next_scores(states[:5]), lm.score(["a b ab zebra"] * 300))


def lm_searches(device, dtype):
    frames = (2 * random_frames(5, 2, 9, 9, device=device)).log_softmax(-1)
    for name in ("probing.bin", "version-1.lm"):
        path = Path(__file__).parents[1] / "formats" / "lm" / name
        decoder = fsa.Decoder.from_lm(path, ["<blk>", "|", *"abcdef\xe9"], boost=["a b"], max_active=40, device=device)
        yield decoder.lattices(frames, [9, 2], boosts=[{"c": -1}, None]).arcs_as_tensor()


REALS, HALVES = (torch.float32, torch.float64), (torch.float16, torch.bfloat16)
# Each part runs in each of its dtypes.
PARTS = {
    automata: REALS,
    large_lattices: (torch.float32,),
    graph_losses: (*REALS, *HALVES),
    distributions: REALS,
    large_graphs: (torch.float32,),
    second_derivatives: (torch.float64,),
    streams: REALS,
    ragged_numbers: (*REALS, torch.int32, torch.int64),
    ragged_copies: (torch.uint8, torch.int16, torch.int32, torch.int64),
    ragged_matrices: (*REALS, torch.uint8, torch.int16, torch.int64),
    ragged_attention: REALS,
    pruned_transducers: REALS,
    whole_transducers: (*REALS, *HALVES),
    transducer_search: (torch.float32,),
    alignments: REALS,
    decoded_words: REALS,
    language_models: (torch.float32,),
    lm_searches: (torch.float32,),
}
STOPS = [(part, dtype) for part, dtypes in PARTS.items() for dtype in dtypes]
HOST_ONLY = {"DenseTotals<FloatChances>"}  # Utterances side by side in a vector register.


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """So that the longest row is sorted in runs, which are then merged."""
    monkeypatch.setitem(sort.LONGEST_RUN, "cuda", 2000)


@pytest.mark.parametrize(("part", "dtype"), STOPS, ids=lambda each: getattr(each, "__name__", str(each)))
def test_every_kernel_agrees_with_one_host_thread(device, part, dtype):
    found = [result.detach().cpu() for result in part(device, dtype)]
    with host_threads(1):
        expected = list(part(torch.device("cpu"), dtype))
    torch.testing.assert_close(found, expected, rtol=0.02 if dtype in HALVES else 1e-5, atol=1e-4)


def test_the_tour_launches_every_instantiation():
    with pretended_gpu() as device, counting(torch_kernels=False) as costs:
        for part, dtype in STOPS:
            list(part(device, dtype))
    unlaunched = set(_native.host_kernels()) - set(costs.launches)
    assert unlaunched == HOST_ONLY, (
        f"No GPU test is sure to run {sorted(unlaunched - HOST_ONLY)}. In {__file__}, make a call that launches each, "
        "from a function or with a dtype that PARTS lists. If no call can, delete its REGISTER line; "
        "if only a call on the CPU can, add it to HOST_ONLY."
    )
