"""The transducer search, against enumeration and against a plain beam search."""

import itertools
import math
import random

import pytest
import torch

import fsa
import oracle
from examples import from_text, host_threads, numbered, random_fsa, same

WIDE = {"beam": math.inf, "max_states": 10**12, "max_contexts": 10**12}


def row_of(utterance, frame, context, vocab_size):
    """A model whose output depends on all its input. Sums of its scores are exact, and seldom tie."""
    rng = random.Random(str((utterance, frame, tuple(context))))
    return [-rng.randrange(1 << 18) / (1 << 16) for _ in range(vocab_size)]


def model_of(vocab_size, names=None):
    def model(frame, utterances, contexts):
        pairs = zip(utterances.tolist(), contexts.tolist())
        rows = [row_of(names[i] if names else i, frame, context, vocab_size) for i, context in pairs]
        return torch.tensor(rows, device=contexts.device).view(-1, vocab_size)

    return model


def moves(arcs, state, context):
    """(arc or -1, label, graph score, next state, next context) of each way to read a frame."""
    yield -1, 0, 0.0, state, context
    for arc, (source, dest, label, score) in enumerate(arcs):
        if source == state and label >= 0:
            yield arc, label, score, dest, (*context[1:], label) if label else context


def alignments(graph, length, history, row, allow_partial=False):
    """(graph arcs, labels, score) of every way to read `length` frames and end."""
    arcs = oracle.arcs_of(graph)
    paths = [((), (), 0.0, 0, (0,) * history)] if graph.shape[0] else []
    for frame in range(length):
        paths = [
            ((*taken, arc), (*labels, label), total + score + row(frame, context)[label], dest, after)
            for taken, labels, total, state, context in paths
            for arc, label, score, dest, after in moves(arcs, state, context)
        ]
    ended = [
        ((*taken, arc), (*labels, -1), total + score)
        for taken, labels, total, state, _ in paths
        for arc, (source, _, label, score) in enumerate(arcs)
        if source == state and label == -1
    ]
    partial = [((*taken, -1), (*labels, -1), total) for taken, labels, total, _, _ in paths]
    return ended or (partial if allow_partial else [])


def paths_of(lattice):
    numbers, labels, scores = lattice.number.tolist(), lattice.labels.tolist(), lattice.scores.tolist()
    return [
        (tuple(numbers[i] - 1 for i in path), tuple(labels[i] for i in path), sum(scores[i] for i in path))
        for path in oracle.all_paths(lattice)
    ]


def plain_search(graph, length, config, row):
    """Each frame's contexts, and the sorted (label, score) of the lattice's arcs but for the final ones."""
    arcs, alive, contexts, links = oracle.arcs_of(graph), {(0, (0,) * config.decoder_history_len): 0.0}, [], []
    for frame in range(length):
        contexts.append(sorted({context for _, context in alive}))
        rows = {context: row(frame, context) for context in contexts[-1]}
        arrivals = [
            (total + score + rows[context][label], (state, context), (dest, after), arc, label)
            for (state, context), total in alive.items()
            for arc, label, score, dest, after in moves(arcs, state, context)
        ]
        arrivals.sort(reverse=True)
        floor, best = arrivals[0][0] - config.beam, {}
        for total, _, dest, _, _ in arrivals:
            if total >= floor and len(best) < config.max_states:
                best.setdefault(dest, total)
        kept = list(dict.fromkeys(context for _, context in best))[: config.max_contexts]
        reached = {dest: total for dest, total in best.items() if dest[1] in kept}
        links.append(
            [
                (source, dest, label, total - alive[source])
                for total, source, dest, arc, label in arrivals
                if dest in reached and (arc < 0 or total >= floor)
            ]
        )
        alive = reached
    ending = {source for source, _, label, _ in arcs if label == -1}
    live, found = {place for place in alive if place[0] in ending} or set(alive), []
    for layer in reversed(links):
        found += [(label, score) for _, dest, label, score in layer if dest in live]
        live = {source for source, dest, _, _ in layer if dest in live}
    return contexts, sorted(found)


def advance(group, frames, names, vocab_size):
    """Advance by a frame, which is `frames[i]` of the utterance `names[i]` for stream i. Returns the contexts."""
    shape, contexts = group.get_contexts()
    pairs = zip(shape.row_ids(1).tolist(), contexts.tolist())
    rows = [row_of(names[i], frames[i], context, vocab_size) for i, context in pairs]
    group.advance(torch.tensor(rows, device=group.device).view(-1, vocab_size))
    splits = shape.row_splits(1).tolist()
    return [[tuple(each) for each in contexts[begin:end].tolist()] for begin, end in itertools.pairwise(splits)]


def loopy(seed, device, vocab_size=4, **options):
    return numbered(random_fsa(seed, device, labels=range(vocab_size), cyclic=True, **options))


@pytest.fixture
def least_room(monkeypatch):
    monkeypatch.setattr("fsa.search.transducer.logs.FIRST_ROOM", 1)


@pytest.mark.kernels
@pytest.mark.parametrize("allow_partial", [False, True])
@pytest.mark.parametrize("history", [1, 2, 3])
def test_without_pruning_the_lattice_holds_every_alignment_once(device, history, allow_partial, least_room):
    graphs = [loopy(10 * history + seed, device) for seed in range(10)] + [numbered(fsa.trivial_graph(3, device))]
    lengths = [3, 0, 4, 1, 2, 4, 3, 1, 4, 2, 3]
    options = {"context_size": history, "allow_partial": allow_partial, **WIDE}
    lattices = fsa.transducer_search(model_of(4), lengths, 4, graphs, **options)
    for i, (graph, length) in enumerate(zip(graphs, lengths)):
        expected = alignments(graph, length, history, lambda *at, i=i: row_of(i, *at, 4), allow_partial)
        assert sorted(paths_of(lattices[i])) == sorted(expected)
        assert fsa.connect(lattices[i]).shape == lattices[i].shape
    assert lattices.properties & fsa.fsa_properties.TOPSORTED_AND_ACYCLIC


@pytest.mark.kernels
@pytest.mark.parametrize(
    "config",
    [
        fsa.RnntDecodingConfig(12, 2, 1.0, 100, 100),
        fsa.RnntDecodingConfig(12, 2, 20.0, 5, 100),
        fsa.RnntDecodingConfig(12, 1, math.inf, 9, 7),
        fsa.RnntDecodingConfig(12, 3, 2.5, 12, 3),
        fsa.RnntDecodingConfig(12, 2, 0.0, 1, 1),
        fsa.RnntDecodingConfig(1100, 8, 4.0, 4, 3),  # Its contexts would take 81 bits as numbers.
    ],
    ids=str,
)
def test_pruning_equals_a_plain_beam_search(device, config, least_room):
    size, length = config.vocab_size, 9
    graphs = [loopy(seed, device, size, states=12, density=14) for seed in range(2)]
    graphs.append(fsa.trivial_graph(size - 1, device))
    group = fsa.RnntDecodingStreams(map(fsa.RnntDecodingStream, graphs), config)
    contexts = [advance(group, [frame] * 3, range(3), size) for frame in range(length)]
    lattices = group.format_output([length] * 3, allow_partial=True)
    for i, graph in enumerate(graphs):
        arcs = sorted(arc[2:] for arc in oracle.arcs_of(lattices[i]) if arc[2] >= 0)
        expected = plain_search(graph, length, config, lambda *at, i=i: row_of(i, *at, size))
        assert ([each[i] for each in contexts], arcs) == expected


@pytest.mark.kernels
def test_ties_break_alike_in_any_batch_and_build(device):
    def search(device, count):
        graph = loopy(0, device, 6, states=9, density=20, spread=0)
        flat = lambda frame, utterances, contexts: torch.zeros(len(contexts), 6, device=device)  # noqa: E731
        return fsa.transducer_search(flat, [6] * count, 6, graph, max_states=11, max_contexts=4)[count - 1]

    found = search(device, 5)
    assert found.num_arcs > 6
    for threads in (1, 3):
        with host_threads(threads):
            assert same(found, search("cpu", threads))


def test_regrouped_streams_equal_a_search_in_one_go(device, least_room):
    rng, config = random.Random(0), fsa.RnntDecodingConfig(4, 2, 3.0, 6, 3)
    graphs = [loopy(seed, device, density=6) for seed in range(4)]
    streams, done, results = [fsa.RnntDecodingStream(graph) for graph in graphs], [0] * 4, []
    for _ in range(8):
        chosen = rng.sample(range(4), rng.randint(1, 4))
        group = fsa.RnntDecodingStreams([streams[i] for i in chosen], config)
        for _ in range(rng.randint(0, 4)):
            advance(group, [done[i] for i in chosen], chosen, 4)
            done = [count + (i in chosen) for i, count in enumerate(done)]
        group.terminate_and_flush_to_streams()
        results += [(group, chosen, [done[i] for i in chosen]), (group, chosen, [done[i] // 2 for i in chosen])]
    for group, chosen, lengths in results:  # Earlier groups stay readable, however the streams went on.
        options = {"beam": 3.0, "max_states": 6, "max_contexts": 3}
        expected = fsa.transducer_search(model_of(4, chosen), lengths, 4, [graphs[i] for i in chosen], **options)
        assert same(group.format_output(lengths, allow_partial=True), expected)


def test_arc_t_of_the_best_path_is_frame_t_even_for_the_last(device):
    spoken = torch.tensor([[0, 2, 2, 0, 1], [3, 0, 1, 2, 2]], device=device)
    frames = (9.0 * torch.nn.functional.one_hot(spoken, 4)).log_softmax(2)
    graph = fsa.trivial_graph(3, device)
    config = fsa.RnntDecodingConfig(vocab_size=4, decoder_history_len=2, beam=4, max_contexts=4, max_states=8)
    with torch.inference_mode():
        group = fsa.RnntDecodingStreams([fsa.RnntDecodingStream(graph) for _ in range(2)], config)
        for frame in range(5):
            shape, contexts = group.get_contexts()
            assert contexts.dtype == shape.row_ids(1).dtype == torch.int32
            contexts.fill_(10**6)  # They are the caller's.
            group.advance(frames[:, frame].index_select(0, shape.row_ids(1).to(torch.int64)))
        group.terminate_and_flush_to_streams()
        best = fsa.shortest_path(group.format_output([5, 3]), use_double_scores=True)
    assert best.labels.tolist() == [0, 2, 2, 0, 1, -1, 3, 0, 1, -1]
    assert fsa.get_aux_labels(best) == [[2, 2, 1], [3, 1]]


def test_the_model_is_not_called_for_utterances_that_have_ended(device):
    calls = []

    def model(frame, utterances, contexts):
        assert utterances.dtype == contexts.dtype == torch.int64
        calls.append((frame, sorted(set(utterances.tolist()))))
        return model_of(3)(frame, utterances, contexts)

    assert len(fsa.transducer_search(model, torch.tensor([1, 3, 0, 2], device=device), 3)) == 4
    assert len(fsa.transducer_search(model, [], 3, device=device)) == 0
    assert calls == [(0, [0, 1, 3]), (1, [1, 3]), (2, [1])]


@pytest.mark.kernels
def test_gradients_equal_those_of_the_sum_over_alignments(device):
    graph, lengths = loopy(1, device, 3, density=4).requires_grad_(), [2, 3]
    table = torch.randn(2, 3, 3, 3, 3, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    model = lambda frame, utterances, contexts: table[utterances, frame, contexts[:, 0], contexts[:, 1]]  # noqa: E731
    total = fsa.transducer_search(model, lengths, 3, graph, **WIDE).get_tot_scores(True, True).sum()
    expected = 0
    for i, length in enumerate(lengths):
        paths = alignments(graph, length, 2, lambda frame, context, i=i: table[i, frame, context[0], context[1]])
        fixed = graph.scores - graph.scores.detach()  # The oracle added the graph's scores as plain numbers.
        scores = [score + sum(fixed[arc] for arc in arcs if arc >= 0) for arcs, _, score in paths]
        expected = expected + torch.stack(scores).logsumexp(0)
    torch.testing.assert_close(total.float(), expected)
    inputs = (table, graph.scores)
    torch.testing.assert_close(torch.autograd.grad(total, inputs), torch.autograd.grad(expected, inputs))


def test_log_probs_give_gradients_to_the_cells_on_a_path_and_leave_values_alone(device):
    graph, config = fsa.trivial_graph(3, device), fsa.RnntDecodingConfig(4, 1, 9.0, 9, 3)
    group, rows, sizes = fsa.RnntDecodingStreams([fsa.RnntDecodingStream(graph) for _ in range(2)], config), [], []
    for frame in range(4):
        shape, contexts = group.get_contexts()
        rows.append(model_of(4)(frame, shape.row_ids(1), contexts))
        sizes.append([[0] * size for size in shape.row_lengths().tolist()])
        group.advance(rows[-1])
    shape, given = fsa.RaggedTensor(sizes).shape.to(device), torch.cat(rows)
    other = torch.full_like(given, -math.inf).requires_grad_()
    lattices = group.format_output([4, 2], log_probs=other, t2s2c_shape=shape)
    assert same(lattices, group.format_output([4, 2]))
    total = lattices.get_tot_scores(False, False).sum()
    total.backward()
    assert (other.grad.sum(), (other.grad * given).sum()) == (6, total)
    sizes[1][0].append(sizes[1][1].pop())
    with pytest.raises(ValueError, match="numbers of contexts"):
        group.format_output([4, 2], False, other, fsa.RaggedTensor(sizes).shape.to(device))
    with pytest.raises(ValueError, match="4 or more frames of 2 streams"):
        group.format_output([4, 2], False, other, fsa.RaggedTensor(sizes[:3]).shape.to(device))
    with pytest.raises(ValueError, match="together"):
        group.format_output([4, 2], log_probs=other)


def test_attributes_are_the_union_of_the_graphs_with_fillers(device):
    first, second, third = (from_text("0 1 1 7 0; 1 2 -1 -1 0; 2", device, acceptor=False) for _ in range(3))
    first.cost, first.cost_filler, first.name = torch.tensor([0.5, 1.5], device=device), -9, "first"
    second.aux_labels, second.name = fsa.RaggedTensor([[4, 5], []]).to(device), "second"
    del third.aux_labels
    frames = torch.tensor([[0, -math.inf], [-math.inf, 0]], device=device)
    model = lambda frame, utterances, contexts: frames[frame].expand(len(contexts), 2)  # noqa: E731
    lattices = fsa.transducer_search(model, [2] * 4, 2, [first, second, second, third])
    assert lattices.cost.tolist() == [-9, 0.5, 1.5] + [-9] * 9
    assert lattices.aux_labels.tolist() == [[], [7], [-1]] + [[], [4, 5], []] * 2 + [[]] * 3
    assert lattices.name == "second"
    assert fsa.transducer_search(model, [2], 2, second).aux_labels.tolist() == [[], [4, 5], []]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_float_type_and_stride_will_do(device, dtype):
    graph, narrow = loopy(0, device, density=6), lambda *given: model_of(4)(*given).to(dtype)
    expected = fsa.transducer_search(lambda *given: narrow(*given).float(), [5], 4, graph)
    graph.scores = torch.stack([graph.scores] * 2, 1).to(torch.promote_types(dtype, torch.float32))[:, 0]
    assert same(fsa.transducer_search(lambda *given: narrow(*given).T.contiguous().T, [5], 4, graph), expected)


def test_a_stream_with_no_path_left_has_no_contexts_and_an_empty_lattice(device):
    def model(frame, utterances, contexts):
        assert frame < 2 or 0 not in utterances
        return model_of(3)(frame, utterances, contexts).masked_fill(
            (utterances[:, None] == 0) & (frame == 1), -math.inf
        )

    assert [each.num_arcs > 0 for each in fsa.transducer_search(model, [5, 3], 3, device=device)] == [False, True]


def group_of(device, count=2):
    graph = fsa.trivial_graph(2, device)
    streams = [fsa.RnntDecodingStream(graph) for _ in range(count)]
    return fsa.RnntDecodingStreams(streams, fsa.RnntDecodingConfig(3, 2, 9.0, 9, 9))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_frame_is_refused_and_moves_no_stream(device, bad):
    group, clean = group_of(device), group_of(device)
    with pytest.raises(ValueError, match=r"NaN or \+inf for stream 1, at its frame 0"):
        group.advance(torch.tensor([[0, 0, 0], [0, 0, bad]], device=device))
    scores = group.src_streams[0].fsa.scores
    scores[1] = bad
    with pytest.raises(ValueError, match="graph of stream 0"):
        advance(group, [0, 0], [0, 1], 3)
    scores[1] = 0
    for each in (group, clean):
        advance(each, [0, 0], [0, 1], 3)
    assert same(group.format_output([1, 1]), clean.format_output([1, 1]))
    scores[2] = bad
    with pytest.raises(ValueError, match="final scores"):
        group.format_output([1, 1])
    with pytest.raises(ValueError, match="stream 1, at its frame 1"):
        fsa.transducer_search(
            lambda t, i, _: torch.full((len(i), 3), bad if t else 0.0).to(device), [1, 2], 3, device=device
        )


def test_edits_to_a_graph_take_effect_at_the_next_frame(device):
    group = group_of(device, 1)
    graph = group.src_streams[0].fsa
    graph.scores = torch.tensor([-math.inf, 0, 0], device=device)
    advance(group, [0], [0], 3)
    assert group.get_contexts()[1].tolist() == [[0, 0], [0, 2]]
    graph.labels[0] = 3
    with pytest.raises(ValueError, match="label 3, but a vocab_size of 3"):
        advance(group, [1], [0], 3)


def test_misuse_of_a_group_is_named(device):
    group, config = group_of(device), fsa.RnntDecodingConfig(3, 2, 9.0, 9, 9)
    streams, rows = group.src_streams, torch.zeros(2, 3, device=device)
    for error, message, call in [
        (ValueError, r"\[2, 3\], but has the shape \[1, 3\]", lambda: group.advance(rows[:1])),
        (TypeError, "floating-point", lambda: group.advance(rows.long())),
        (ValueError, "each of 2 streams", lambda: group.format_output([0])),
        (ValueError, r"num_frames\[1\] is 1", lambda: group.format_output([0, 1])),
        (ValueError, r"num_frames\[0\] must be 0 or more", lambda: group.format_output([-1, 0])),
        (ValueError, "again", lambda: fsa.RnntDecodingStreams(streams * 2, config)),
        (ValueError, "began with", lambda: fsa.RnntDecodingStreams(streams, fsa.RnntDecodingConfig(3, 1, 9, 9, 9))),
        (ValueError, "batch of 2", lambda: fsa.RnntDecodingStream(fsa.linear_fsa([[1], [2]], device))),
        (ValueError, "label 2", lambda: fsa.transducer_search(model_of(2), [1], 2, streams[0].fsa)),
        (ValueError, "model's output", lambda: fsa.transducer_search(model_of(2), [1], 3, device=device)),
        (ValueError, "beam", lambda: fsa.RnntDecodingConfig(3, 2, math.nan, 9, 9)),
        (ValueError, "max_contexts", lambda: fsa.RnntDecodingConfig(3, 2, 9, 9, 0)),
        (TypeError, "max_states", lambda: fsa.RnntDecodingConfig(3, 2, 9, 0.5, 9)),
    ]:
        with pytest.raises(error, match=message):
            call()
    group.advance(rows)
    later = fsa.RnntDecodingStreams(streams[:1], config)
    with pytest.raises(RuntimeError, match="took one of these streams"):
        group.terminate_and_flush_to_streams()
    later.terminate_and_flush_to_streams()
    for call in (later.get_contexts, lambda: later.advance(rows[:1])):
        with pytest.raises(RuntimeError, match="after terminate_and_flush_to_streams"):
            call()
