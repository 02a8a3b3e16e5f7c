"""The main job on real data. The expected figures are k2's and Kaldi's."""

import gzip
import re

import numpy as np
import pytest
import torch

import fsa
import oracle
from examples import dense, host_threads, same
from fsa.cli.corpus import Emissions
from fsa.cli.demo import DATA
from fsa.cli.main import main


def search(graph, clips):
    frames = dense(torch.nn.utils.rnn.pad_sequence(clips, batch_first=True).to(graph.device), map(len, clips))
    return fsa.intersect_dense_pruned(graph, frames, 20, 8, 30, 10_000, allow_partial=True)


@pytest.fixture(scope="module")
def graph_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "graph.pt"
    fsa.save(fsa.compile_hlg(DATA / "tokens.txt", DATA / "en-20k.arpa.gz"), path)
    return path


def test_the_word_error_rate(device, speech, graph_file, capsys):
    command = ["decode", "--graph", graph_file, "--device", device, "--text", speech / "text", speech / "emissions.npz"]
    assert main(list(map(str, command))) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 50
    assert float(re.search(r"WER ([\d.]+)", err)[1]) == pytest.approx(15.12, abs=0.2)


@pytest.mark.kernels
def test_a_real_lattice_is_the_same_alone_in_a_batch_and_on_every_build(device, graph_file):
    clips = [frames[:70] for _, frames in Emissions(DATA / "emissions.npz")][:3]
    with host_threads(1):
        graph = fsa.load(graph_file)
        alone = [search(graph, [clip])[0] for clip in clips]
    together = search(graph.to(device), clips)
    for i, lattice in enumerate(alone):
        assert same(lattice, together[i])
        assert lattice.aux_labels.tolist() == together[i].aux_labels.tolist()


def test_speech_cut_off_within_a_word_still_has_a_path(device, graph_file):
    frames = dict(Emissions(DATA / "emissions.npz"))["austen-0870"].to(device)
    segments = torch.tensor([[0, 0, end] for end in range(20, 120, 3)])
    lattices = fsa.intersect_dense_pruned(
        fsa.load(graph_file).to(device), fsa.DenseFsaVec(frames[None], segments), 20, 8, 30, 10000
    )
    assert lattices.get_tot_scores(True, False).isfinite().all()


def test_the_total_of_a_denominator_lattice_equals_a_plain_recursion(device, speech):
    graph = fsa.Fsa.from_openfst(
        gzip.decompress((speech / "wsj-denominator.fst.txt.gz").read_bytes()).decode(), acceptor=False
    )
    log_probs = torch.from_numpy(np.random.RandomState(0).randn(1, 20, 85)).log_softmax(-1).requires_grad_()
    sources, dests, labels, _ = graph.arcs_as_tensor().long().t()
    reached = torch.zeros(graph.shape[0], dtype=torch.float64).index_fill(0, torch.tensor(0), 1)
    for row in log_probs[0].exp():
        flows = reached[sources] * graph.scores.double().exp() * row[labels] * (labels >= 0)
        reached = torch.zeros_like(reached).index_add(0, dests, flows)
    expected = (reached[sources] * graph.scores.double().exp())[labels < 0].sum().log()
    found = fsa.intersect_dense(graph.to(device), dense(log_probs.to(device), [20]), 1000).get_tot_scores(True, True)[0]
    torch.testing.assert_close(found.cpu(), expected)
    torch.testing.assert_close(*(torch.autograd.grad(total, log_probs) for total in (found, expected)))


def test_an_open_vocabulary_beats_greedy_decoding(speech, tmp_path, capsys):
    graph = str(tmp_path / "graph.pt")
    assert (
        main(["compile", "--tokens", str(speech / "tokens.txt"), "--lm", str(speech / "en-20k.arpa.gz"), "-o", graph])
        == 0
    )
    command = ["decode", "--graph", graph, "--text", str(speech / "text"), str(speech / "emissions.npz")]
    assert main(command) == main([*command, "--rescore", str(speech / "en-72k.arpa.gz")]) == 0
    decoded, rescored = map(float, re.findall(r"WER ([\d.]+)", capsys.readouterr().err))
    assert decoded <= 11.0
    assert rescored <= 10.43 + 0.2  # Decoding with that model gives 10.43.


def test_a_real_lattice_rescored_has_the_larger_models_scores(speech, graph_file):
    decodings = fsa.Decoder(graph_file)([frames for _, frames in Emissions(DATA / "emissions.npz")])
    lm = fsa.read_arpa(speech / "en-72k.arpa.gz")
    hypotheses = [each for decoding in decodings for each in decoding.rescored(lm).nbest(20)]
    used, ngrams, order = {"<s>", "</s>", *(word for each in hypotheses for word in each.words)}, {}, 0
    for line in gzip.decompress((speech / "en-72k.arpa.gz").read_bytes()).decode().splitlines():
        fields = line.split()
        order = int(line[1]) if line.endswith("-grams:") else order
        if len(fields) > order > 0 and used.issuperset(fields[1 : order + 1]):
            ngrams[tuple(fields[1 : order + 1])] = float(fields[0]), float(*fields[order + 1 :] or [0])
    expected = [np.log(10) * oracle.sentence_score(ngrams, 3, each.words) for each in hypotheses]
    assert [each.lm_score for each in hypotheses] == pytest.approx(expected, abs=1e-3)
