"""The files in k2/ were written by k2 1.23.4, through scripts/make_k2_files.py."""

import os
import pickle
import pickletools
import random
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import fsa
from examples import ints, same
from ragged import RaggedTensor
from ragged.methods.base import k2_state

FILES = Path(__file__).with_name("k2")
TEXT = "0 1 3 7 -0.5\n0 2 -1 -1 -2\n1 2 -1 -1 0.25\n2"


def assert_is_example(graph):
    assert same(graph, fsa.Fsa.from_str(TEXT, acceptor=False))
    assert type(graph.aux_labels) is RaggedTensor
    assert graph.aux_labels.tolist() == [[1, 2], [], [-1]]
    assert graph.nested.tolist() == [[[1], [2, 3]], [], [[]]]
    assert graph.lm_scores.tolist() == [-0.5, -2, 0.25]
    assert (list(graph.aux_labels_sym), graph.aux_labels_sym.eps) == (["<blk>", "a", "\u5c71"], "<blk>")
    assert graph.aux_labels_sym.add("new") == 3
    assert not hasattr(graph, "labels_version")


def classes_named(path):
    with zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    return {argument for operation, argument, _ in pickletools.genops(pickled) if operation.name == "GLOBAL"}


@pytest.mark.parametrize("name", ["ragged.pt", "legacy.pt", "gpu.pt"])
def test_k2s_files_load_and_leave_no_trace(name):
    allowed, modules = set(torch.serialization.get_safe_globals()), set(sys.modules)
    assert_is_example(fsa.load(FILES / name))
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert not {name.split(".")[0] for name in set(sys.modules) - modules} & {"k2", "_k2"}


def test_k2s_plain_and_batched_files_load():
    plain, batch = fsa.load(FILES / "plain.pt"), fsa.load(FILES / "batch.pt")
    assert (plain.aux_labels.tolist(), plain.dummy, hasattr(plain, "labels_version")) == ([7, -1, -1], 1, False)
    assert len(batch) == 2
    assert_is_example(batch[1])


def test_threads_may_load_at_once():
    with ThreadPoolExecutor(4) as pool:
        for graph in pool.map(fsa.load, [FILES / "ragged.pt"] * 40):
            assert_is_example(graph)


@pytest.mark.parametrize("zipped", [False, True])
def test_our_own_dict_loads(device, tmp_path, zipped):
    contents = fsa.load(FILES / "ragged.pt").to(device).as_dict()
    assert type(contents["aux_labels"]) is RaggedTensor
    torch.save(contents, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert_is_example(fsa.load(tmp_path / "a.pt"))
    if zipped:
        assert_is_example(fsa.Fsa.from_dict(torch.load(tmp_path / "a.pt", weights_only=True)))


def test_files_for_k2_name_the_classes_that_its_own_do(device, tmp_path):
    graph = fsa.load(FILES / "ragged.pt").to(device)
    torch.save(graph.as_dict(for_k2=True), tmp_path / "dict.pt")
    fsa.save(graph, tmp_path / "saved.pt", format="k2")
    for name in ("dict.pt", "saved.pt"):
        assert classes_named(tmp_path / name) == classes_named(FILES / "ragged.pt")
        assert_is_example(fsa.load(tmp_path / name))
    assert_is_example(fsa.Fsa.from_dict(graph.as_dict(for_k2=True)))
    with pytest.raises(ValueError, match="protocol 2"):
        pickle.dumps(graph.as_dict(for_k2=True), protocol=4)


@pytest.mark.parametrize("rows", [[[[[1]]], []], [[0.5], []]])
def test_what_k2_could_not_load_is_not_written(tmp_path, rows):
    graph = fsa.linear_fsa([1])
    graph.extra = RaggedTensor(rows)
    with pytest.raises(ValueError, match="k2 cannot load the attribute 'extra'"):
        fsa.save(graph, tmp_path / "a.pt", format="k2")
    with pytest.raises(ValueError, match="no arc enters the final state"):
        fsa.save(fsa.Fsa.from_str("0 1 1\n2"), tmp_path / "a.pt", format="k2")
    with pytest.raises(ValueError, match="format must be"):
        fsa.save(graph, tmp_path / "a.pt", format="kaldi")
    assert not os.listdir(tmp_path)


def test_k2s_state_of_a_ragged_tensor_goes_both_ways(device):
    rows = RaggedTensor([[[1], [2, 3]], []], device=device)
    state = k2_state(rows)
    listed = [part if isinstance(part, str) else part.tolist() for part in state]
    assert listed == [[0, 2, 2], "row_ids1", [0, 1, 3], "row_ids2", [1, 2, 3]]
    twin = RaggedTensor.__new__(RaggedTensor)
    twin.__setstate__(state)
    assert twin.tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ((), "k2's state"),
        ((ints([0, 1]), ints([0]), ints([5])), "k2's state"),
        ((ints([0, 2]), "row_ids1", ints([5])), "2 elements"),
        ((ints([0, 2, 1]), "row_ids1", ints([5])), "must not decrease"),
        ((ints([0, 2]), "row_ids1", ints([0, 1]), "row_ids2", ints([5])), "next axis"),
    ],
)
def test_an_unsound_k2_state_is_refused(state, cause):
    with pytest.raises(ValueError, match=cause):
        RaggedTensor.__new__(RaggedTensor).__setstate__(state)


@pytest.mark.parametrize("zipped", [False, True])
def test_code_in_a_file_is_not_run(tmp_path, zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    contents = {**fsa.linear_fsa([1]).as_dict(), "note": MakesFolder()}
    torch.save(contents, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match=r"without running code: it needs os\.makedirs"):
        fsa.load(tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["ragged.pt", "legacy.pt"])
def test_a_truncated_file_is_refused(tmp_path, name):
    data = (FILES / name).read_bytes()
    for size in random.Random(0).sample(range(len(data)), 60):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(ValueError, match=f"{name}: .*not a graph"):
            fsa.load(tmp_path / name)


def test_importing_leaves_the_pickle_modules_own_table_alone():
    table = "_compat_pickle.REVERSE_NAME_MAPPING"
    program = f"import _compat_pickle, torch; before = dict({table}); import fsa; assert {table} == before"
    subprocess.run([sys.executable, "-c", program], check=True)
