"""intersect_dense and intersect_dense_pruned."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fsa
import oracle
from examples import dense, host_threads, ints, numbered, random_frames, random_fsa, same
from ragged.launch import launcher

pytestmark = pytest.mark.kernels


def unpruned_search(graphs, frames, output_beam, **names):
    return fsa.intersect_dense_pruned(graphs, frames, math.inf, output_beam, 0, 10**12, **names)


both = pytest.mark.parametrize("intersect", [fsa.intersect_dense, unpruned_search])


def looped(seed, device, **options):
    return numbered(random_fsa(seed, device, labels=(0, 1, 2), cyclic=True, **options))


def frame_arcs(lattice):
    return set(zip(lattice.frame.tolist(), (lattice.number - 1).tolist()))


@both
@pytest.mark.parametrize("beam", [0, 2, math.inf])
@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_a_lattice_has_exactly_the_arcs_of_the_paths_within_the_beam(device, intersect, seed, beam):
    graphs, durations = [looped(seed + i, device, states=5, density=3) for i in range(10)], [3, 0, 4, 1, 2] * 2
    log_probs = random_frames(seed, 10, 4, 3, device=device)
    log_probs[0, 1, 2] = -math.inf
    lattices = intersect(fsa.create_fsa_vec(graphs), dense(log_probs, durations), beam, frame_idx_name="frame")
    assert lattices.properties & fsa.fsa_properties.TOPSORTED_AND_ACYCLIC
    assert fsa.connect(lattices) is lattices
    for i, graph in enumerate(graphs):
        paths = dict(oracle.dense_paths(graph, log_probs[i, : durations[i]].tolist()))
        best = max(paths.values(), default=0)
        assert frame_arcs(lattices[i]) == {
            arc for path in paths if paths[path] >= best - beam for arc in enumerate(path)
        }
        for _, numbers, score in oracle.listing(lattices[i], "number"):
            assert score == paths[tuple(number - 1 for number in numbers)]


@both
def test_the_total_is_torchs_ctc_loss_in_value_and_gradient(device, intersect):
    logits, targets, durations = random_frames(0, 3, 25, 5, device=device), [[1, 2, 2], [], [4, 4, 4]], [25, 9, 4]
    logits.requires_grad_()
    graphs = fsa.compose(fsa.ctc_topo(4, device=device), fsa.linear_fsa(targets, device))
    found = -intersect(graphs, dense(logits.log_softmax(-1), durations), 1000).get_tot_scores(False, True)
    flat = torch.tensor([1, 2, 2, 4, 4, 4], device=device)
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), flat, durations, [3, 0, 3], reduction="none", zero_infinity=True
    )
    assert_close(found[:2], expected[:2])
    assert found[2] == math.inf
    assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (found, expected)), atol=1e-4, rtol=0)


@both
def test_gradcheck_of_graph_scores_and_overlapping_segments(device, intersect):
    graph, segments = fsa.ctc_topo(1, device=device), ints([[1, 0, 2], [1, 1, 2], [0, 2, 1]])

    def totals(scores, log_probs):
        graph.scores = scores
        return intersect(graph, fsa.DenseFsaVec(log_probs.transpose(1, 2), segments), 100).get_tot_scores(True, True)

    inputs = [random_frames(1, *shape, device=device).double().requires_grad_() for shape in ((6,), (2, 2, 3))]
    assert torch.autograd.gradcheck(totals, inputs, nondet_tol=1e-12, fast_mode=True)


@pytest.mark.parametrize(("beam", "min_active", "max_active"), [(1.7, 0, 100), (0.6, 4, 100), (30, 1, 5), (1.3, 3, 6)])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_follows_its_rule(device, seed, beam, min_active, max_active):
    graph, log_probs = looped(seed, device, states=40, density=6), random_frames(seed, 1, 24, 3, device=device)
    if seed == 0:  # Ties everywhere.
        graph.scores, log_probs = graph.scores.round(), log_probs.round()
    lattice = fsa.intersect_dense_pruned(
        graph, dense(log_probs, [24]), beam, 1e9, min_active, max_active, None, "frame"
    )
    assert frame_arcs(lattice) == oracle.searched_arcs(graph, log_probs[0].tolist(), beam, min_active, max_active)


@pytest.mark.parametrize("classes", [7, 16, 17, 32, 33, 90])
def test_the_rule_holds_at_any_degree_and_number_of_classes(device, classes):
    """Where there is AVX-512, it takes 16 arcs at a time, and holds up to 32 classes in registers."""
    graph = numbered(random_fsa(classes, device, states=30, density=24, labels=range(classes), cyclic=True))
    log_probs = random_frames(0, 1, 9, classes, device=device)
    lattice = fsa.intersect_dense_pruned(graph, dense(log_probs, [9]), 4.3, 1e9, 2, 11, None, "frame")
    assert frame_arcs(lattice) == oracle.searched_arcs(graph, log_probs[0].tolist(), 4.3, 2, 11) != set()


def search(graph, log_probs, durations):
    return fsa.intersect_dense_pruned(graph, dense(log_probs, durations), 4, 2.5, 5, 20, allow_partial=True)


def test_a_lattice_is_the_same_alone_in_a_batch_and_on_every_build(device):
    graph, durations = looped(1, "cpu", states=300, density=5), [45, 7, 64, 0, 21]
    graph.scores = graph.scores * 0.7  # Inexact, so that the order of arithmetic would show.
    log_probs = random_frames(2, 5, 64, 3).log_softmax(-1)
    together = search(graph.to(device), log_probs.to(device), durations)
    for threads in (1, 3):
        with host_threads(threads):
            assert same(search(graph, log_probs, durations), together)
    for i, duration in enumerate(durations):
        assert same(search(graph, log_probs[i : i + 1], [duration])[0], together[i])
    assert together.num_arcs > sum(durations) + 50


def test_a_search_that_runs_out_of_room_resumes_with_the_same_result(device, request):
    graph, log_probs = looped(1, device, states=60, density=5), random_frames(2, 3, 45, 3, device=device)
    expected = search(graph.to("cpu"), log_probs.cpu(), [45, 2, 30])
    request.getfixturevalue("least_room")
    assert same(search(graph, log_probs, [45, 2, 30]), expected)


class Operations(TorchDispatchMode):
    """Lists torch's own operations, which on a GPU are launches, or waits such as `item`."""

    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(str(operation))
        return operation(*args, **kwargs or {})


def test_launches_and_waits_do_not_grow_with_the_frames(device, monkeypatch, small_tiles):
    monkeypatch.setattr("ragged.ops.sort.LONGEST_RUN", {"cpu": 1 << 17, "cuda": 1 << 17})  # Past it come log n merges.
    monkeypatch.setattr("fsa.search.history._LEAST_MAPPED_INTS", 1 << 60)  # Past it, memory is not torch's.
    graph, packer, tolist = looped(1, device, states=60, density=5), launcher.packer, torch.Tensor.tolist

    def events(frames):
        names, log_probs = [], random_frames(2, 2, frames, 3, device=device)
        monkeypatch.setattr(
            launcher, "packer", lambda kernel: names.append(kernel.replace("Wide", "Plain")) or packer(kernel)
        )
        monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: names.append("tolist") or tolist(tensor))
        with Operations(names):
            best = fsa.shortest_path(search(graph, log_probs, [frames, frames // 2]))
        assert best.num_arcs == frames + frames // 2 + 2
        return names

    events(10)  # The graph's properties are found once.
    short = events(30)
    assert short.count("BeamSearch<float>") == 1
    assert events(3000) == short


def test_allow_partial_ends_only_the_utterances_that_cannot_end(device):
    graph, frames = (
        fsa.linear_fst([1, 2, 1], [7, 8, 9]).to(device),
        dense(torch.zeros(3, 4, 3, device=device), [3, 2, 4]),
    )
    for allow_partial, middle in ((False, []), (True, [7, 8, -1])):
        lattices = fsa.intersect_dense_pruned(graph, frames, 9, 9, 1, 9, allow_partial=allow_partial)
        assert [lattices[i].aux_labels.tolist() for i in range(3)] == [[7, 8, 9, -1], middle, []]
        assert lattices.properties & fsa.fsa_properties.VALID


def test_a_to_b_map_pairs_graphs_with_segments(device):
    log_probs, graphs = random_frames(0, 2, 2, 3, device=device), fsa.linear_fsa([[1, 2], [2], [2, 2]], device)
    frames = dense(log_probs, [1, 2])
    lattices = fsa.intersect_dense(graphs, frames, 9, a_to_b_map=ints([1, 0, 1], device), seqframe_idx_name="row")
    assert lattices.row.tolist() == [2, 3, 4, 0, 1, 2, 3, 4]
    assert torch.equal(lattices.scores, frames.scores[lattices.row, lattices.labels + 1])


def test_a_lattice_past_its_limit_is_narrowed_with_a_warning(device):
    graph, frames = fsa.ctc_topo(3, device=device), dense(random_frames(0, 1, 5, 4, device=device), [5])
    with pytest.warns(UserWarning, match="max_arcs=20"):
        lattice = fsa.intersect_dense(graph, frames, 1000, max_arcs=20)
    assert lattice.num_arcs <= 20
    assert lattice.get_tot_scores(True, False) == frames.scores.amax(1).sum()


@both
def test_bad_input_names_its_cause(device, intersect):
    graph, log_probs = fsa.ctc_topo(2, device=device), random_frames(0, 2, 4, 3, device=device)
    with pytest.raises(ValueError, match=r"label 2, but the network's output has only 2 classes"):
        intersect(graph, dense(log_probs[..., :2], [4]), 9)
    with pytest.raises(ValueError, match=r"mixed devices.*b_fsas is on meta"):
        intersect(graph, dense(log_probs.to("meta"), [4]), 9)
    with pytest.raises(ValueError, match="output_beam"):
        intersect(graph, dense(log_probs, [4]), math.nan)
    with pytest.raises(ValueError, match="one graph, or one each"):
        intersect(fsa.create_fsa_vec([graph] * 3), dense(log_probs, [4, 4]), 9)
    log_probs[1, 3, 0] = math.nan
    intersect(graph, dense(log_probs, [4, 3]), 9)  # Padding may hold anything.
    with pytest.raises(ValueError, match=r"NaN or \+inf in segment 1"):
        intersect(graph, dense(log_probs, [4, 4]), 9)
    graph.scores[1] = math.nan
    with pytest.raises(ValueError, match="scores of the graph"):
        intersect(graph, dense(log_probs, [4]), 9)


@both
def test_no_segments_give_no_lattices(device, intersect):
    lattices = intersect(fsa.ctc_topo(1, device=device), dense(torch.zeros(1, 2, 2, device=device), []), 9)
    assert lattices.shape == (0, None, None)


def test_pruned_decoding_of_a_short_utterance_beside_a_long_one():
    """With a tight beam, an utterance decodes the same alone and in a batch."""
    log_probs = (3 * torch.randn(2, 25, 5, generator=torch.Generator().manual_seed(5))).log_softmax(-1)
    best = [log_probs[0, :6].amax(-1).sum().item(), log_probs[1].amax(-1).sum().item()]
    together, alone = (
        fsa.intersect_dense_pruned(fsa.ctc_topo(4), (log_probs[: len(durations)], durations), 4, 4, 1, 3)
        for durations in ([6, 25], [6])
    )
    assert together.get_tot_scores(log_semiring=False).tolist() == pytest.approx(best)
    assert alone.get_tot_scores(log_semiring=False).tolist() == pytest.approx(best[:1])
    assert together.get_tot_scores(log_semiring=True).tolist()[0] == pytest.approx(
        alone.get_tot_scores(log_semiring=True).tolist()[0]
    )
