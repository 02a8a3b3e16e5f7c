"""Faults of a kind that varying one argument cannot reach."""

import math
import warnings

import numpy as np
import pytest
import torch

import fsa
from examples import TOKENS, random_frames, spoken
from fsa.cli.corpus import Emissions
from public_calls import HLG

SPEECH = spoken("a|_ab|_", fsa.SymbolTable.from_str(TOKENS))
READERS = {
    "decoder": lambda frames: fsa.Decoder(HLG, device=frames.device)(frames[None]),
    "stream": lambda frames: [stream.feed(frames) for stream in [fsa.Decoder(HLG, device=frames.device).stream()] * 2],
    "align": lambda frames: fsa.align(frames[None], [len(frames) - 1], [[2, 1]]),
    "lattice": lambda frames: fsa.get_lattice(frames[None], torch.tensor([len(frames)]), HLG.to(frames.device)),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_emissions_that_are_not_log_probabilities_get_a_message(device, reader):
    frames = SPEECH.to(device)
    for wrong, cause in ((frames.exp(), "probabilities"), (frames.exp().T, "probabilities"), (frames.T, "transposed")):
        with pytest.warns(match=cause) if reader is READERS["lattice"] else pytest.raises(ValueError, match=cause):
            reader(wrong)
    with pytest.warns(match="logits") as caught:
        reader(frames + 3)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error", "ignore:.*400 classes and the graph only")
@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_log_probabilities_raise_no_alarm(device, reader):
    flat, soft = torch.zeros(5, 5).log_softmax(1), random_frames(0, 9, 400).log_softmax(1)
    penalised = SPEECH - torch.tensor([2.0, 0, 0, 0, 0])
    for frames in (SPEECH, SPEECH.exp().round().log(), flat, soft.bfloat16(), soft.half(), penalised):
        reader(frames.to(device))


def test_a_file_of_logits_is_normalised_with_one_warning(tmp_path):
    np.savez(tmp_path / "e.npz", a=(SPEECH + 3).numpy(), b=(SPEECH + 5).numpy())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.testing.assert_close(dict(Emissions(tmp_path / "e.npz")), {"a": SPEECH, "b": SPEECH})
    assert ["logits" in str(each.message) for each in caught] == [True]


def test_a_scalar_tensor_serves_as_a_count_and_a_whole_float_or_inf_as_a_limit():
    graph = fsa.ctc_topo(4)
    assert graph.arcs == fsa.ctc_topo(torch.tensor(4)).arcs
    lattices = [fsa.get_lattice(SPEECH[None], torch.tensor([7]), graph, 20, 8, 30, most) for most in (math.inf, 1e4)]
    assert lattices[0].arcs == lattices[1].arcs


def test_a_comparison_does_not_wrap_a_large_integer(device):
    rows = fsa.RaggedTensor([[1, 2], [3]], device=device)
    assert (rows < 2**32).values.all()
    assert rows.remove_values_eq(2**32 + 1) == rows


def test_checking_arguments_breaks_no_compiled_graph():
    rows = fsa.RaggedTensor([[1.0, 2.0], [3.0]])
    negated = torch.compile(lambda rows: rows.map_values(torch.neg).values, backend="eager", fullgraph=True)
    assert negated(rows).tolist() == [-1, -2, -3]


def test_new_labels_are_checked_even_where_an_allocator_reuses_the_old_ones_address(device):
    graph = fsa.trivial_graph(3, device)
    streams = fsa.RnntDecodingStreams([fsa.RnntDecodingStream(graph)], fsa.RnntDecodingConfig(4, 2, 8.0, 4, 3))
    old = torch.multiprocessing.reductions.StorageWeakRef(graph.labels.untyped_storage())
    graph.labels = torch.tensor([1, 2, 9, -1], device=device)
    assert not old.expired()
    with pytest.raises(ValueError, match="the label 9"):
        streams.advance(random_frames(0, 1, 4, device=device))
