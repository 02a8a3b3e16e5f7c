import pytest
import torch

import fsa
import oracle
from examples import ints, numbered, random_fsa, same

seeds = pytest.mark.parametrize("seed", range(0, 40, 10))


def pairs_of_paths(a, b):
    return sorted(
        (x[0], x[1], y[1], x[2] + y[2]) for x in oracle.listing(a, "a") for y in oracle.listing(b, "b") if x[0] == y[0]
    )


def inputs(seed, device, labels):
    return [
        [numbered(random_fsa(seed + i + offset, device, density=3, labels=labels), name) for i in range(10)]
        for name, offset in (("a", 0), ("b", 103))
    ]


@pytest.mark.kernels
@seeds
@pytest.mark.parametrize("labels", [(1, 2), (0, 0, 1)])
def test_each_pair_of_matching_paths_gives_one_path(device, seed, labels):
    a, b = inputs(seed, device, labels)
    result = fsa.intersect(fsa.create_fsa_vec(a), fsa.create_fsa_vec(b))
    expected = list(map(pairs_of_paths, a, b))
    assert [oracle.listing(result[i], "a", "b") for i in range(10)] == expected
    assert any(expected)


@pytest.mark.kernels
@seeds
def test_intersect_device_treats_zero_as_a_label_and_grows_its_room(device, seed, least_room):
    a, b = inputs(seed, device, (0, 1))
    order = [3, 3, 0, 9, 1, 2, 8, 4, 5, 6]
    result = fsa.intersect_device(fsa.create_fsa_vec(a), fsa.create_fsa_vec(b), ints(order, device))
    for graph in (*a, *b, result):
        graph.labels[graph.labels >= 0] += 1
    assert [oracle.listing(result[i], "a", "b") for i in range(10)] == [
        pairs_of_paths(a[j], y) for j, y in zip(order, b)
    ]


@pytest.mark.kernels
def test_cyclic_inputs_give_the_same_result_on_every_build(device):
    a, b = (random_fsa(seed, states=12, density=8, cyclic=True) for seed in (0, 1))
    expected = fsa.intersect(a, b)
    assert same(fsa.intersect(a.to(device), b.to(device)), expected)
    a_best, b_best = oracle.best_by_labels(a, 3), oracle.best_by_labels(b, 3)
    assert oracle.best_by_labels(expected, 3) == {key: a_best[key] + b_best[key] for key in a_best if key in b_best}


def test_a_transcript_through_a_lexicon_lists_its_arcs_in_order(device):
    """Recipes read labels[:-1]."""
    lexicon = fsa.Fsa.from_str("0 1 1 0\n0 2 2 0\n0 4 -1 0\n1 0 0 0\n2 3 0 0\n3 0 0 0\n4").to(device)
    words = fsa.add_epsilon_self_loops(fsa.linear_fsa([[2, 1]], device))
    assert fsa.intersect(lexicon, words, treat_epsilons_specially=False).labels.tolist() == [2, 0, 0, 1, 0, -1]


def product_by_queue(a, b, skips_epsilons):
    """(source, dest, a's arc, b's arc) of each arc, in k2's order. Only a may have epsilons to skip."""
    a_arcs, b_arcs, queue, found = oracle.arcs_of(a), oracle.arcs_of(b), [(0, 0)], []
    for source, (a_state, b_state) in enumerate(queue):
        left = [i for i, arc in enumerate(a_arcs) if arc[0] == a_state]
        right = [j for j, arc in enumerate(b_arcs) if arc[0] == b_state]
        skipped = [(i, -1) for i in left if skips_epsilons and a_arcs[i][2] == 0]
        pairs = [(i, j) for i in left for j in right if a_arcs[i][2] == b_arcs[j][2]]
        for i, j in skipped + sorted(pairs, key=lambda pair: pair[len(left) - len(skipped) > len(right)]):
            dest = (a_arcs[i][1], b_arcs[j][1] if j >= 0 else b_state)
            if a_arcs[i][2] != -1 and dest not in queue:
                queue.append(dest)
            found.append((source, None if a_arcs[i][2] == -1 else queue.index(dest), i, j))
    return [(source, len(queue) if dest is None else dest, i, j) for source, dest, i, j in found]


@pytest.mark.kernels
@pytest.mark.parametrize("special", [False, True])
@seeds
def test_states_are_numbered_breadth_first(device, seed, special):
    a, b = (
        [fsa.arc_sort(random_fsa(first + i, device, states=9, density=5, labels=labels, cyclic=True)) for i in range(4)]
        for first, labels in ((seed, (0, 1, 2)), (seed + 5, (1, 2) if special else (0, 1, 2)))
    )
    batches = (fsa.create_fsa_vec([numbered(each, name) for each in side]) for side, name in ((a, "a"), (b, "b")))
    results = fsa.intersect(*batches, special)
    for result, left, right in zip(results, a, b):
        columns = zip(oracle.arcs_of(result), result.a.tolist(), result.b.tolist())
        assert [(*arc[:2], i - 1, j - 1) for arc, i, j in columns] == product_by_queue(left, right, special)
    assert results.num_arcs > 50


@seeds
def test_compose_pairs_outputs_with_inputs(device, seed):
    a = random_fsa(seed, device, density=3, labels=(0, 1, 2), aux=(0, 3, 4))
    b = [random_fsa(seed + i, device, density=3, labels=(0, 3, 4), aux=(0, 5, 6)) for i in range(1, 11)]
    result = fsa.compose(a, fsa.create_fsa_vec(b), inner_labels="middle")
    for i, right in enumerate(b):
        left_paths, right_paths = oracle.listing(a, "aux_labels"), oracle.listing(right, "aux_labels")
        expected = [(x[0], x[1], y[1], x[2] + y[2]) for x in left_paths for y in right_paths if x[1] == y[0]]
        assert oracle.listing(result[i], "middle", "aux_labels") == sorted(expected)


def test_compose_with_an_acceptor_outputs_what_was_matched_and_keeps_the_symbols(device):
    a, b = fsa.linear_fst([1, 2], [0, 7]).to(device), fsa.linear_fsa([7], device)
    a.labels_sym, a.aux_labels_sym = "tokens", "words"
    result = fsa.compose(a, b)
    assert (result.labels.tolist(), result.aux_labels.tolist()) == ([1, 2, -1], [0, 7, -1])
    assert (result.labels_sym, result.aux_labels_sym, len(result.shape)) == ("tokens", "words", 2)


def test_attributes_and_gradients_follow_both_arc_maps(device):
    a = fsa.Fsa.from_str("0 1 5 -4\n0 1 0 -1\n1 2 7 -2\n2 3 -1 0\n3").to(device).requires_grad_(True)
    b = fsa.Fsa.from_str("0 1 7 -8\n1 2 -1 0\n2").to(device).requires_grad_(True)
    a.lm_scores, b.lm_scores = a.scores.detach() * 2, b.scores.detach() * 2
    b.tags, b.tags_filler = ints([3, 4], device), -5
    result, a_map, b_map = fsa.intersect(a, b, ret_arc_maps=True)
    assert (a_map.tolist(), b_map.tolist(), result.tags.tolist()) == ([1, 2, 3], [-1, 0, 1], [-5, 3, 4])
    assert torch.equal(result.lm_scores, 2 * result.scores)
    result.get_tot_scores(True, True).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([0, 1, 1, 1], [1, 1])


def test_bad_pairings_are_refused(device):
    two, three = (fsa.linear_fsa([[1]] * count, device) for count in (2, 3))
    with pytest.raises(ValueError, match="have 2 and 3"):
        fsa.intersect(two, three)
    with pytest.raises(IndexError, match=r"b_to_a_map\[1\] is 2"):
        fsa.intersect_device(two, three, ints([0, 2, 1], device))
    with pytest.raises(AttributeError, match="aux_labels"):
        fsa.intersect(fsa.ctc_topo(1, device=device), fsa.ctc_topo(1, device=device))
    with pytest.raises(ValueError, match="aux_labels"):
        fsa.compose(two, two)
    with pytest.raises(ValueError, match=r"mixed devices.*meta"):
        fsa.intersect(two, two.to("meta"))


def test_intersect_counts_a_path_once_when_both_sides_have_epsilons():
    """Each input has one path, starting with an epsilon, so the total is the sum of the two."""
    a = fsa.Fsa.from_str("0 1 0 -1\n1 2 7 -0.5\n2 3 -1 0\n3")
    b = fsa.Fsa.from_str("0 1 0 -2\n1 2 7 -0.25\n2 3 -1 0\n3")
    both = fsa.top_sort(fsa.connect(fsa.intersect(a, b)))
    assert both.get_tot_scores(log_semiring=True).tolist() == pytest.approx([-1 - 0.5 - 2 - 0.25])
