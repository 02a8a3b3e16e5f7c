"""The files in lm/ hold `random_ngrams(0, 4, size=150)`. KenLM 0.3.0 built the .bin files, and gave scores.json."""

import bz2
import gzip
import json
import lzma
import math
import pickle
import random
import re
import sys
from pathlib import Path

import pytest
import torch

import fsa
from examples import random_frames
from ngram_oracle import arpa_text, random_ngrams, random_sentences

FILES = Path(__file__).parent / "lm"
KENLM = json.loads((FILES / "scores.json").read_text(encoding="utf-8"))  # Each file's log10 score of each sentence.
SENTENCES = KENLM.pop("sentences")
BINARIES = [*(name for name in KENLM if name.endswith(".bin")), "version-1.lm"]


def log10_scores(lm):
    return pytest.approx((lm.score(SENTENCES) / math.log(10)).tolist(), abs=1e-4)


@pytest.mark.parametrize("name", KENLM)
def test_scores_equal_kenlms(name):
    assert log10_scores(fsa.load_lm(FILES / name)) == KENLM[name]


def test_the_first_version_of_our_file_opens():
    assert log10_scores(fsa.load_lm(FILES / "version-1.lm")) == KENLM["model.arpa"]


def test_a_pickle_of_the_first_release_opens():
    lm = pickle.loads((FILES / "first-release.pickle").read_bytes())
    assert log10_scores(lm) == KENLM["model.arpa"]


@pytest.mark.parametrize("order", range(1, 7))
def test_scores_equal_kenlms_at_each_order(tmp_path, order):
    kenlm = pytest.importorskip("kenlm")
    ngrams = random_ngrams(order, order, unknown=order % 2)
    suffixes = {key[i:] for key in ngrams for i in range(len(key))}  # Its tables have little room for missing ones.
    ngrams = {key: ngrams.get(key, (-1.5, 0)) for key in sorted(suffixes)}
    (tmp_path / "lm").write_text(arpa_text(ngrams, order), encoding="utf-8")
    (tmp_path / "padded").write_text(arpa_text(ngrams, max(order, 2)), encoding="utf-8")  # It takes no order below 2.
    peer, sentences = kenlm.Model(str(tmp_path / "padded")), list(map(" ".join, random_sentences(0, ngrams)))
    expected = [sum(score for score, _, _ in peer.full_scores(sentence)) for sentence in sentences]
    assert (fsa.load_lm(tmp_path / "lm").score(sentences) / math.log(10)).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
@pytest.mark.parametrize("name", ["model.arpa", "probing.bin", "version-1.lm"])
def test_compressed_files_open(tmp_path, module, name):
    data = module.compress((FILES / name).read_bytes())
    (tmp_path / "lm").write_bytes(data)
    assert log10_scores(fsa.load_lm(tmp_path / "lm")) == KENLM["model.arpa"]
    (tmp_path / "lm").write_bytes(data[:-40])
    with pytest.raises(ValueError, match=r"lm: .*truncated"):
        fsa.load_lm(tmp_path / "lm")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_lines_may_straddle_blocks(tmp_path, monkeypatch, ending, size):
    monkeypatch.setattr("fsa.core.files._CHUNK_BYTES", size)
    data = (FILES / "model.arpa").read_text(encoding="utf-8").replace("\n", ending).encode("utf-8-sig")
    (tmp_path / "lm").write_bytes(data)
    assert log10_scores(fsa.load_lm(tmp_path / "lm")) == KENLM["model.arpa"]
    line = data[: data.index(b"\\3-grams")].count(ending.encode()) + 1
    for damage in (b"\\9-grams", b"\xff"):
        (tmp_path / "lm").write_bytes(data.replace(b"\\3-grams", damage))
        with pytest.raises(ValueError, match=f"line {line}: "):
            fsa.load_lm(tmp_path / "lm")


@pytest.mark.parametrize("name", ["model.arpa", "trie.bin", "version-1.lm"])
def test_a_saved_model_scores_alike(tmp_path, name):
    lm = fsa.load_lm(FILES / name)
    fsa.save_lm(lm, tmp_path / "saved")
    saved = fsa.load_lm(tmp_path / "saved")
    fsa.save_lm(saved, tmp_path / "saved")  # Over the file that is mapped.
    assert (saved.vocabulary, saved.counts) == (lm.vocabulary, lm.counts)
    assert torch.equal(saved.score(SENTENCES), lm.score(SENTENCES))


def test_a_probing_file_says_that_it_cannot_be_listed(tmp_path):
    with pytest.raises(ValueError, match="only hashes"):
        fsa.save_lm(fsa.load_lm(FILES / "probing.bin"), tmp_path / "saved")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["probing.bin", "version-1.lm"])
def test_the_arrays_are_the_files_shared_pages(name):
    arrays = fsa.load_lm(FILES / name)._fields
    address = arrays.get("cells", arrays.get("words")).data_ptr()
    shared = re.findall(rf"^(\w+)-(\w+) r--s .*/{name}$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    assert any(int(begin, 16) <= address < int(end, 16) for begin, end in shared)


@pytest.mark.parametrize("name", BINARIES)
def test_a_truncated_file_is_refused(tmp_path, name):
    data = (FILES / name).read_bytes()
    for size in {*range(0, 200, 7), *range(200, len(data), len(data) // 20), len(data) - 1}:
        (tmp_path / f"{size}.lm").write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"\.lm: .*truncated"):
            fsa.load_lm(tmp_path / f"{size}.lm")


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 30])):
        start, size = rng.randrange(rng.choice([200, len(data), len(data)])), rng.choice([1, 1, 4, 8, 64, 4000])
        filler = rng.choice([b"\0" * size, b"\xff" * size, b"\x7f" * size, b"\1\0\0\0" * size, rng.randbytes(size)])
        data[start : start + size] = filler[: len(data[start : start + size])]
    return data


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", BINARIES)
def test_a_damaged_file_gives_an_error_or_a_harmless_result(tmp_path, name, seeds=range(150)):
    sound, opened, tokens = (FILES / name).read_bytes(), 0, ["<blk>", "|", *"abcde"]
    frames = random_frames(0, 1, 6, len(tokens))
    (decoding,) = fsa.Decoder(fsa.compile_hlg(tokens), lattice_beam=3)(frames)
    for seed in seeds:
        path = tmp_path / f"{seed}.lm"
        path.write_bytes(damaged(random.Random(seed), sound))
        try:
            lm = fsa.load_lm(path)
            states, words = lm.start_state(), torch.arange(-1, len(lm.vocabulary))
            for _ in range(3):
                states = lm.advance(states[..., None, :], words)[1]
            assert (lm.next_scores(states) < math.inf).all()
            assert (lm.score(SENTENCES) < math.inf).all()
            opened += 1
            assert fsa.Decoder.from_lm(lm, tokens)(frames)[0].best.score < math.inf
            assert fsa.perplexity(lm, SENTENCES).words
            assert decoding.rescored(lm).best.score < math.inf
            for name in ("copy.lm", "copy.arpa"):
                fsa.save_lm(fsa.prune_lm(lm, 1e-3), tmp_path / name)
                assert fsa.load_lm(tmp_path / name).order == lm.order
            grammar = fsa.grammar_fsa(lm, fsa.SymbolTable(dict(enumerate(["", *lm.vocabulary]))))
            assert (grammar.scores < math.inf).all()
        except ValueError as error:
            assert re.search("damaged|truncated|only hashes|without its words|cannot hold it|line ", str(error))
        path.unlink()
    assert 0 < opened < len(seeds)
