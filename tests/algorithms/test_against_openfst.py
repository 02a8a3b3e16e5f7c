"""Each algorithm beside OpenFst's program for it, on cyclic graphs with epsilons. `.ci/run` installs them."""

import shutil
import subprocess

import pytest
from torch.testing import assert_close

import fsa
import oracle
from examples import convergent, random_fsa

pytestmark = pytest.mark.skipif(not shutil.which("fstcompile"), reason="needs OpenFst's programs (libfst-tools)")


@pytest.fixture
def openfst(tmp_path):
    def run(command, *graphs, arc_type="standard"):
        for name, graph in zip("ab", graphs):
            fsa.write_openfst(graph, tmp_path / name, arc_type=arc_type)
        subprocess.run(f"{command} > out", shell=True, cwd=tmp_path, check=True)
        return fsa.read_openfst(tmp_path / "out")

    return run


def pairs(**options):
    options = {"labels": (0, 1, 2), "cyclic": True, "states": 5, **options}
    return [[convergent(random_fsa(seed + i, **options)) for i in (0, 103)] for seed in range(15)]


def assert_same_sums(ours, theirs):
    assert_close(*(oracle.sums_by_labels(graph, (1, 2), 4) for graph in (ours, theirs)), atol=1e-9, rtol=1e-3)


@pytest.mark.parametrize(
    ("operation", "command"),
    [
        (lambda a, b: fsa.union(fsa.create_fsa_vec([a, b])), "fstunion a b"),
        (fsa.concat, "fstconcat a b"),
        (lambda a, _: fsa.closure(a) if a.shape[0] else fsa.linear_fsa([]), "fstclosure a"),
        (lambda a, _: fsa.reverse(a), "fstreverse a"),
        (lambda a, _: fsa.connect(a), "fstconnect a"),
        (fsa.intersect, "fstarcsort a | fstcompose - b"),
        (lambda a, _: fsa.remove_epsilon(a, log_semiring=True), "fstrmepsilon --delta=1e-9 a"),
    ],
)
def test_label_sequences_have_the_same_sums(openfst, operation, command):
    for a, b in pairs():
        assert_same_sums(operation(a, b), openfst(command, a, b, arc_type="log"))


@pytest.mark.parametrize(
    ("operation", "command"),
    [
        (fsa.compose, "fstarcsort --sort_type=olabel a | fstcompose - b"),
        (lambda a, _: fsa.invert(a), "fstinvert a"),
        (lambda a, _: fsa.project(a, "aux_labels"), "fstproject --project_type=output a"),
    ],
)
def test_both_sides_of_a_transducer_have_the_same_sums(openfst, operation, command):
    for a, b in pairs(aux=(0, 1, 2)):
        ours, theirs = operation(a, b), openfst(command, a, b, arc_type="log")
        for side in ("labels", "aux_labels"):
            assert_same_sums(fsa.project(ours, side), fsa.project(theirs, side))


@pytest.mark.parametrize(
    ("operation", "command"),
    [
        (fsa.remove_epsilon, "fstrmepsilon a"),
        (fsa.shortest_path, "fstshortestpath a"),
        (lambda a: fsa.prune(a, 3.0001), "fstprune --weight=3.0001 a"),
        (fsa.push_weights, "fstconnect a | fstpush --push_weights"),
    ],
)
def test_label_sequences_have_the_same_best_scores(openfst, operation, command):
    for a, _ in pairs():
        assert oracle.best_by_labels(operation(a), 4) == oracle.best_by_labels(openfst(command, a), 4)


def test_the_k_best_sequences_are_the_same(openfst):
    for a, _ in pairs(cyclic=False, states=9):
        ours = [sum(path.scores.tolist()) for path in fsa.Nbest.best(a, 5).fsa]
        theirs = oracle.listing(openfst("fstrmepsilon a | fstshortestpath --nshortest=5 --unique", a))
        assert ours == pytest.approx(sorted((score for _, score in theirs), reverse=True))


def test_log_determinization_gives_the_same_sums(openfst):
    for a, _ in pairs(cyclic=False, labels=(1, 2)):
        assert_same_sums(
            fsa.determinize(a, log_semiring=True), openfst("fstdeterminize --delta=1e-6 a", a, arc_type="log")
        )


@pytest.mark.parametrize("options", [{"spread": 0}, {"spread": 1, "cyclic": False}])
def test_minimal_automata_have_the_same_size(openfst, options):
    for seed in range(15):
        graph = fsa.determinize(random_fsa(seed, **{"states": 10, "labels": (1, 2), "cyclic": True, **options}))
        ours, theirs = fsa.minimize(graph), openfst("fstminimize a", graph)
        assert (ours.shape, ours.num_arcs) == (theirs.shape, theirs.num_arcs)
        assert oracle.best_by_labels(ours, 4) == pytest.approx(oracle.best_by_labels(theirs, 4))
