import os
from pathlib import Path

import pytest
import torch

import fsa
from examples import same


def example():
    graph = fsa.Fsa.from_str("0 1 3 [ 1 2 ] -0.5\n1 2 -1 [ ] 0.25\n2", ragged_label_names=["aux_labels"])
    graph.aux_labels_sym = fsa.SymbolTable.from_str("a 1\n\u5c71 2")
    graph.marked, graph.note = torch.tensor([True, False]), {"sizes": [1, 2.5, None]}
    return graph


def assert_is_example(graph):
    expected = example()
    assert same(graph, expected)
    assert (graph.aux_labels, graph.aux_labels_sym, graph.note) == (
        expected.aux_labels,
        expected.aux_labels_sym,
        expected.note,
    )
    assert graph.marked.tolist() == [True, False]


def test_a_batch_comes_back_whole(device, tmp_path):
    fsa.save(fsa.create_fsa_vec([fsa.Fsa.from_str(""), example()]).to(device), tmp_path / "graph.pt")
    empty, loaded = fsa.load(tmp_path / "graph.pt")
    assert empty.shape == (0, None)
    assert_is_example(loaded)


def test_a_file_of_format_version_1_opens():
    assert_is_example(fsa.load(Path(__file__).with_name("version-1.pt")))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(contents, file):
        file.write(b"half")
        raise KeyboardInterrupt

    fsa.save(example(), tmp_path / "graph.pt")
    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(KeyboardInterrupt):
        fsa.save(fsa.linear_fsa([1]), tmp_path / "graph.pt")
    assert os.listdir(tmp_path) == ["graph.pt"]
    assert_is_example(fsa.load(tmp_path / "graph.pt"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "format version 2"),
        ({"format": "other"}, "not a graph"),
        ({"dests": torch.tensor([1, 9])}, "out of range"),
        ({"labels": torch.tensor([1])}, "each of 2 arcs"),
        ({"attributes": {}}, "damaged"),
        ({"attributes": Path("an object, which unpickling would have to call")}, "not a graph"),
    ],
)
def test_a_file_that_is_not_ours_or_not_sound_is_refused(tmp_path, change, cause):
    path = tmp_path / "graph.pt"
    fsa.save(example(), path)
    torch.save({**torch.load(path), **change}, path)
    with pytest.raises(ValueError, match=rf"graph\.pt: .*{cause}"):
        fsa.load(path)


def test_a_changed_score_fails_its_checksum(tmp_path):
    path = tmp_path / "graph.pt"
    fsa.save(example(), path)
    path.write_bytes(path.read_bytes().replace(example().scores.numpy().tobytes(), bytes(8)))
    with pytest.raises(ValueError, match="damaged"):
        fsa.load(path)
