"""SearchStream and OnlineDenseIntersecter, against the offline search of the same frames."""

import gc
import math
import pickle
import random
from pathlib import Path

import pytest
import torch

import fsa
from examples import dense, from_text, numbered, random_frames, random_fsa, same
from fsa.search.stream import SearchStream

pytestmark = pytest.mark.kernels

BEAMS = (4, 2.5, 5, 20)


def looped(seed, device, scale=0.7):
    graph = numbered(random_fsa(seed, device, states=60, density=5, labels=(0, 1, 2), cyclic=True, aux=(0, 5, 6)))
    graph.scores = graph.scores * scale
    return graph


def offline(graph, log_probs, beams=BEAMS, allow_partial=True):
    frames = dense(log_probs[None].cpu(), [len(log_probs)])
    return fsa.intersect_dense_pruned(graph.to("cpu"), frames, *beams, allow_partial=allow_partial)


def best_arcs(lattice):
    return (fsa.shortest_path(lattice).number - 1).tolist()


def identical(found, expected):
    names = ("scores", "number", "aux_labels")
    return (
        same(found, expected)
        and found.scores.dtype == expected.scores.dtype
        and all(torch.equal(getattr(found, name).cpu(), getattr(expected, name)) for name in names)
    )


def chunks(log_probs, seed, sizes=(0, 1, 2, 7, 30)):
    rng, start = random.Random(seed), 0
    while start < len(log_probs):
        size = rng.choice(sizes)
        yield log_probs[start : start + size]
        start += size


def bytes_held(root):
    """By the tensors that can be reached from an object of the library."""
    seen, stack, sizes = set(), [root], {}
    while stack:
        item = stack.pop()
        if isinstance(item, torch.Tensor):
            sizes[item.untyped_storage().data_ptr()] = item.untyped_storage().nbytes()
        elif id(item) not in seen and not callable(item):
            seen.add(id(item))
            stack += gc.get_referents(item)
    return sum(sizes.values())


@pytest.mark.parametrize("keep_lattice", [True, False])
@pytest.mark.parametrize(("seed", "frames"), [(0, 150), (1, 150), (2, 0), (3, 4), (4, 6), (5, 45), (9, 8)])
def test_a_stream_gives_the_offline_path_and_lattice_however_it_is_cut(device, seed, frames, keep_lattice):
    graph, log_probs = looped(seed, device), random_frames(seed, frames, 3, device=device).log_softmax(-1)
    if seed == 0:  # Ties everywhere.
        graph.scores, log_probs = graph.scores.round(), log_probs.round()
    expected, stream = offline(graph, log_probs), SearchStream(graph, *BEAMS, keep_lattice=keep_lattice)
    path, fed, arcs = [], 0, graph.arcs_as_tensor().cpu()
    for chunk in chunks(log_probs, seed):
        buffer = chunk.clone()
        stream.feed(buffer)
        buffer.fill_(math.nan)
        fed += len(chunk)
        settled, tentative = stream.partial()
        assert settled.dtype == tentative.dtype == torch.int32
        path += settled.tolist()
        if expected.num_arcs:
            whole = arcs[path + tentative.tolist()]
            assert len(whole) == fed
            assert whole[:, 0].tolist() == [0, *whole[:, 1].tolist()][:fed]
    assert len(path) >= frames - 60
    settled, tentative = stream.partial(final=True)
    assert (path + settled.tolist(), tentative.tolist()) == (best_arcs(expected), [])
    if keep_lattice:
        assert identical(stream.finish(), expected)


def test_the_partial_path_is_the_best_so_far(device):
    log_probs = random_frames(0, 40, 4, device=device)
    graph = fsa.ctc_topo(3, device=device)
    stream, path = SearchStream(graph, *BEAMS), []
    for end in range(1, 41):
        stream.feed(log_probs[end - 1 : end])
        settled, tentative = stream.partial()
        path += settled.tolist()
        assert graph.labels[path + tentative.tolist()].tolist() == log_probs[:end].argmax(1).tolist()
        assert len(tentative) <= 6


def test_nothing_settles_while_two_paths_are_open(device):
    graph = numbered(from_text("0 1 0 0;0 2 0 -1;1 1 0 0;2 2 0 0;2 3 1 0;3 3 1 0;3 4 -1 0;4", device))
    stream = SearchStream(graph, *BEAMS, keep_lattice=False)
    for count in range(1, 8):
        stream.feed(torch.tensor([[0, -math.inf]] * 20, device=device))
        assert [each.tolist() for each in stream.partial()] == [[], [0] + [2] * (20 * count - 1)]
    stream.feed(torch.tensor([[-math.inf, 0]] * 7, device=device))
    assert [each.tolist() for each in stream.partial()] == [[1] + [3] * 139 + [4, 5], [5] * 5]


@pytest.mark.parametrize("graph_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_every_dtype_keeps_its_precision(device, least_room, graph_dtype, dtype):
    graph, log_probs = looped(1, device), (random_frames(0, 3, 30, device=device).double() / 3).to(dtype).T
    graph.scores = graph.scores.to(graph_dtype) / 3
    stream = SearchStream(graph, *BEAMS)
    for i, chunk in enumerate(log_probs.split(8)):
        with torch.inference_mode(i % 2 == 0):
            stream.feed(chunk)
            stream.partial()
    assert identical(stream.finish(), offline(graph, log_probs))


def test_paths_that_differ_below_float32_are_told_apart_as_offline(device):
    graph = numbered(fsa.ctc_topo(2, device=device))
    log_probs = random_frames(0, 30, 3, device=device).double() * 1e-12 - 1
    stream = SearchStream(graph, *BEAMS, keep_lattice=False)
    stream.feed(log_probs)
    assert stream.partial(final=True)[0].tolist() == best_arcs(offline(graph, log_probs))


def test_a_stream_that_loses_every_path_ends_empty(device):
    stream = SearchStream(fsa.linear_fsa([1, 2], device), *BEAMS)
    for _ in range(30):
        stream.feed(torch.zeros(3, 3, device=device))
        assert stream.partial()[1].tolist() == []
    assert stream.finish()[0].shape == (0, None)


def test_memory_stays_flat():
    graph, log_probs = looped(1, "cpu"), random_frames(0, 100, 2000)
    held = {}
    for keep_lattice in (False, True):
        stream = SearchStream(graph, *BEAMS, keep_lattice=keep_lattice)
        for count in range(1, 101):
            stream.feed(log_probs)
            if count % 10 == 0:
                stream.partial()
                held[keep_lattice, count] = bytes_held(stream)
    assert held[False, 100] < 1.5 * held[False, 10]
    assert held[True, 100] < 300 * stream.finish().num_arcs < 100 * log_probs.nbytes / 2


def two_ways(device, width):
    """Two rings of `width` states that never meet. Label 0 waits, 1 goes round, and only the worse ring takes 2."""
    ring = [(i, i, 0) for i in range(width)] + [(i, (i + 1) % width, 1) for i in range(width)]
    arcs = [(0, 1, 0, 0), (0, 1 + width, 0, -1), (2 * width, 2 * width + 1, 2, 0)]
    arcs += [(first + source, first + dest, label, 0) for first in (1, 1 + width) for source, dest, label in ring]
    arcs += [(2 * width + 1, 2 * width + 1, 2, 0), (2 * width + 1, 2 * width + 2, -1, 0)]
    return numbered(from_text("".join(f"{a} {b} {c} {d};" for a, b, c, d in sorted(arcs)) + str(2 * width + 2), device))


@pytest.mark.parametrize("chunk", [50, 20_000])
def test_a_pause_takes_no_memory_for_the_states_that_wait(chunk):
    graph = two_ways("cpu", 100)
    stream = SearchStream(graph, 9, 9, 0, 1000, keep_lattice=False)
    spread, pause = torch.tensor([0, 0, -math.inf]).expand(120, 3), torch.tensor([0, -math.inf, -math.inf])
    log_probs = torch.cat([spread, pause.expand(20_000, 3), pause.flip(0).expand(9, 3)])
    for piece in log_probs[:-9].split(chunk):
        stream.feed(piece)
        assert stream.partial()[0].tolist() == []
    assert bytes_held(stream) < 20e6  # A link for each waiting state and frame would take 200 MB.
    stream.feed(log_probs[-9:])
    settled, tentative = stream.partial()
    assert (settled[0], len(settled), len(tentative)) == (1, len(log_probs) - 5, 5)
    arcs = graph.arcs_as_tensor()[torch.cat([settled, tentative])]
    assert torch.equal(arcs[1:, 0], arcs[:-1, 1])
    assert log_probs.gather(1, arcs[:, 2:3].long()).sum() == 0


@pytest.mark.parametrize("keep_lattice", [True, False])
def test_paths_that_stay_apart_while_they_move_settle_as_offline(device, keep_lattice):
    graph, log_probs = two_ways(device, 3), random_frames(0, 1500 if device.type == "cpu" else 150, 3, device=device)
    log_probs[:-20, 2] = log_probs[-10:, :2] = -math.inf
    stream, path = SearchStream(graph, 30, 2, 0, 100, keep_lattice=keep_lattice), []
    for chunk in chunks(log_probs, 0, (1, 7, 30, 200)):
        stream.feed(chunk)
        path += stream.partial()[0].tolist()
    assert path + stream.partial(final=True)[0].tolist() == best_arcs(offline(graph, log_probs, (30, 2, 0, 100)))


@pytest.mark.parametrize("output_beam", [0, 2.5])
def test_a_long_stream_without_a_lattice_gives_the_offline_path(least_room, output_beam):
    graph, log_probs, beams = looped(1, "cpu"), random_frames(3, 4000, 3).log_softmax(-1), (4, output_beam, 5, 20)
    stream, path = SearchStream(graph, *beams, keep_lattice=False), []
    for i, chunk in enumerate(chunks(log_probs, 0, (1, 7, 30, 500))):
        with torch.inference_mode(i % 2 == 0):
            stream.feed(chunk)
            path += stream.partial()[0].tolist() if i % 3 else []
    assert path + stream.partial(final=True)[0].tolist() == best_arcs(offline(graph, log_probs, beams))


@pytest.mark.parametrize("again", [False, True])
def test_pickles_of_the_first_release_go_on(again):
    """They stopped after 140 frames, with a call of `partial` after 100 that gave the arcs in `reported`."""
    saved = pickle.loads((Path(__file__).parent.parent / "formats" / "searches-1.pickle").read_bytes())
    saved = pickle.loads(pickle.dumps(saved)) if again else saved
    online, log_probs = saved["online"], saved["log_probs"]
    expected = offline(online.decoding_graph, log_probs, saved["beams"])
    assert isinstance(saved["states"][0], fsa.DecodeStateInfo)
    assert identical(online.decode(dense(log_probs[None], [200]), [None])[0], expected)
    for stream, reported in zip(saved["streams"], saved["reported"]):
        stream.feed(log_probs[140:])
        assert reported + stream.partial(final=True)[0].tolist() == best_arcs(expected)
    assert identical(saved["streams"][0].finish(), expected)


def test_a_refused_chunk_names_its_fault_and_changes_nothing(device):
    graph, log_probs = looped(1, device), random_frames(0, 12, 3, device=device)
    stream = SearchStream(graph, *BEAMS)
    with pytest.raises(ValueError, match="label 2, but log_probs has only 2 classes"):
        stream.feed(log_probs[:, :2])
    stream.feed(log_probs[:8])
    for chunk, error, message in (
        (log_probs.long(), TypeError, "float tensor"),
        (log_probs[None], ValueError, r"\[frame\]\[class\]"),
        (log_probs.repeat(1, 2), ValueError, "6 classes, but the stream's earlier chunks had 3"),
        (log_probs.to("meta"), ValueError, "mixed devices"),
        (torch.cat([log_probs, log_probs * math.nan]), ValueError, r"NaN or \+inf in frame 12"),
    ):
        with pytest.raises(error, match=message):
            stream.feed(chunk)
    stream.feed(log_probs[8:])
    assert identical(stream.finish(), offline(graph, log_probs))
    with pytest.raises(ValueError, match=r"ended by finish\(\)"):
        stream.feed(log_probs)


def test_a_stream_refuses_what_it_cannot_do(device):
    graph = fsa.ctc_topo(2, device=device)
    with pytest.raises(ValueError, match="graph must be one automaton"):
        SearchStream(fsa.create_fsa_vec([graph, graph]), *BEAMS)
    with pytest.raises(ValueError, match="keep_lattice=False"):
        SearchStream(graph, *BEAMS, keep_lattice=False).finish()
    graph.scores[0] = math.nan
    stream = SearchStream(graph, *BEAMS)
    with pytest.raises(ValueError, match="scores of the graph"):
        stream.feed(torch.zeros(9, 3, device=device))
    with pytest.raises(ValueError, match="ended by an error"):
        stream.partial()


@pytest.mark.parametrize("allow_partial", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_online_lattices_are_the_offline_ones_however_streams_are_grouped(device, seed, allow_partial):
    rng, graph = random.Random(seed), looped(seed, device)
    log_probs = random_frames(seed, 4, 80, 3, device=device).log_softmax(-1)
    log_probs[3, 5] = -math.inf  # This stream dies.
    online = fsa.OnlineDenseIntersecter(fsa.create_fsa_vec([graph]), 3, *BEAMS, allow_partial=allow_partial)
    states, fed = [None, *[fsa.DecodeStateInfo()] * 3], [0] * 4
    for _ in range(7):
        segments = [[i, fed[i], rng.choice([0, 1, 6, 11])] for i in rng.sample(range(4), 3)]
        frames = fsa.DenseFsaVec(log_probs, torch.tensor(segments))
        lattices, new_states = online.decode(frames, [states[i] for i, _, _ in segments])
        for row, (i, _, count) in enumerate(segments):
            states[i], fed[i] = new_states[row], fed[i] + count
            assert identical(lattices[row], offline(graph, log_probs[i, : fed[i]], allow_partial=allow_partial)[0])


def test_a_state_can_be_continued_in_two_ways(device, least_room):
    graph, log_probs = looped(1, device), random_frames(0, 3, 22, 3, device=device)
    online = fsa.OnlineDenseIntersecter(graph, 2, *BEAMS)
    _, states = online.decode(dense(log_probs, [22]), [None])
    for _ in range(2):
        lattices, _ = online.decode(dense(log_probs[1:], [22, 22]), states * 2)
        for i in range(2):
            assert identical(lattices[i], offline(graph, torch.cat([log_probs[0], log_probs[1 + i]]))[0])


def test_online_decoding_names_bad_states(device):
    online, other = (fsa.OnlineDenseIntersecter(fsa.ctc_topo(n, device=device), 1, *BEAMS) for n in (1, 2))
    log_probs = torch.zeros(1, 9, 3, device=device)
    frames = dense(log_probs, [9])
    assert online.decode(dense(log_probs, []), [])[0].shape == (0, None, None)
    with pytest.raises(ValueError, match="each of 1 segments, but has 2"):
        online.decode(frames, [None, None])
    with pytest.raises(TypeError, match=r"decode_states\[0\] must be a DecodeStateInfo"):
        online.decode(frames, [3])
    with pytest.raises(ValueError, match="another graph"):
        online.decode(frames, other.decode(frames, [None])[1])
