"""From audio to subtitles, with tiny models of random weights; and grammars and tuning from the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import fsa
from examples import ARPA, TOKENS, spoken
from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.audio import sample_blocks
from fsa.cli.main import main

TABLE = fsa.SymbolTable.from_str(TOKENS)
LETTERS = {"<pad>": 0, "|": 1, "a": 2, "b": 3, "c": 4}
DECODE = "decode --tokens tokens.txt speech.npz"


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("tokens.txt").write_text(TOKENS)
    Path("lm.arpa").write_text(ARPA.replace("zoo", "<name>"))
    np.savez("speech.npz", u=spoken("_a|_cab|", TABLE).numpy(), v=spoken("bc|cbc|b_", TABLE).numpy())

    def run(command, status=0):
        capsys.readouterr()
        returned, printed = main(command.split()), capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


def test_decode_writes_subtitles_and_textgrids(run):
    for form in ("srt", "vtt", "TextGrid"):
        run(f"{DECODE} --format {form} -o out --frame-seconds 0.1")
    assert Path("out/u.srt").read_text() == "1\n00:00:00,100 --> 00:00:00,700\na cab\n\n"
    assert Path("out/u.vtt").read_text() == "WEBVTT\n\n00:00:00.100 --> 00:00:00.700\na cab\n\n"
    assert re.findall(r'text = "(\w+)"', Path("out/u.TextGrid").read_text()) == ["a", "cab", "a", "c", "a", "b"]
    assert len(list(Path("out").iterdir())) == 6
    assert "give -o a folder" in run(f"{DECODE} -o all.vtt", 1).err


def test_grammars_are_decoded_compiled_and_fill_classes(run):
    Path("g.gram").write_text("public <s> = a (cab | ab); <t> = bc cbc b;")
    run("compile --tokens tokens.txt --grammar g.gram -o g.pt")
    assert run(f"{DECODE} --grammar g.gram --reject").out == "u a cab\nv\n"
    records = map(json.loads, run("decode --graph g.pt speech.npz --reject-above 1 --format jsonl").out.splitlines())
    assert [(each["text"], each["rejected"]) for each in records] == [("a cab", False), ("", True)]
    assert run(f"{DECODE} --grammar g.gram --rule t").out == "u bc cbc b\nv bc cbc b\n"
    Path("names").write_text("Bc Cbc B\n")
    assert run(f"{DECODE} --lm lm.arpa --class name=names").out == "u a cab\nv Bc Cbc B\n"
    for options in ("--reject", "--class name=names", "--grammar g.gram --closed-vocabulary", "--rule t"):
        assert "has no effect" in run(f"{DECODE} {options}", 1).err


def test_tune_prints_options_that_give_its_error_rate(run):
    pytest.importorskip("matplotlib")
    Path("text").write_text("u a cab\nv bc cbc b\n")
    options = "--tokens tokens.txt --lm lm.arpa --text text speech.npz"
    *grid, rate, best = run(
        f"tune {options} --lm-scales 0.1:3.1:1 --word-bonuses=-9,0 --plot grid.png"
    ).out.splitlines()
    assert [line.split()[0] for line in grid[2:]] == ["0.1", "1.1", "2.1", "3.1"]
    assert rate == "* WER 0.00% (0 errors in 5 words)"
    assert run(f"decode {options} {best}").err.splitlines()[-1] == rate[2:]
    assert Path("grid.png").read_bytes().startswith(b"\x89PNG")
    assert "no language model" in run("tune --tokens tokens.txt --text text speech.npz", 1).err


def save_model(vocabulary=LETTERS, language=None, **options):
    transformers, soundfile = pytest.importorskip("transformers"), pytest.importorskip("soundfile")
    pytest.importorskip("soxr")
    Path("vocab.json").write_text(json.dumps(vocabulary))
    marks = {"unk_token": "<pad>", "bos_token": None, "eos_token": None}
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json", target_lang=language, **marks)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    torch.manual_seed(0)
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=5, conv_dim=[4] * 7, **sizes, **options))
    model.lm_head.weight.data *= 50
    for part in (tokenizer, model, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained("model")
    for seed, name in enumerate("xy"):
        soundfile.write(f"{name}.wav", np.random.default_rng(seed).uniform(-0.3, 0.3, 8000), 16000)
    return model


def test_saved_emissions_decode_as_the_audio_did_after_an_interruption(run, monkeypatch):
    save_model(conv_stride=[10, 2, 2, 2, 2, 2, 2])  # A frame is 0.04 s.
    command = "transcribe --model model x.wav y.wav --lm lm.arpa --format ctm -o out --resume --save-emissions e.npz"
    run(command)
    whole = Path("out").read_bytes(), Path("e.npz").read_bytes()
    heard = []

    def interrupted_once(path, rate):
        heard.append(path)
        if len(heard) == 2:
            raise KeyboardInterrupt
        return sample_blocks(path, rate)

    monkeypatch.setattr("fsa.cli.batch_job._BATCH_SECONDS", 0)
    monkeypatch.setattr("fsa.cli.audio.sample_blocks", interrupted_once)
    run(f"{command} --save-tokens t.json", 130)
    run(f"{command} --save-tokens t.json")
    assert (heard, list(Path().glob("*.partial"))) == (["x.wav", "y.wav", "y.wav"], [])
    assert (Path("out").read_bytes(), Path("e.npz").read_bytes()) == whole
    assert run("decode e.npz --tokens t.json --lm lm.arpa --format ctm").out == whole[0].decode() != ""
    assert np.load("e.npz").files == ["x", "y"]


def test_a_models_own_language_model_is_used_with_its_weights(run):
    save_model()
    command = "transcribe --model model x.wav --format jsonl"
    greedy, weighed = run(command).out, run(f"{command} --lm lm.arpa --lm-scale 0.3 --word-bonus 1.5").out
    Path("model/language_model").mkdir()
    Path("model/language_model/3gram.arpa").write_text(Path("lm.arpa").read_text())
    Path("model/language_model/unigrams.txt").write_text("a\nab\ncab\n")
    Path("model/language_model/attrs.json").write_text('{"alpha": 0.3, "beta": 1.5, "unk_score_offset": -10.0}')
    assert run(command).out == weighed != greedy
    assert run(f"{command} --no-lm").out == greedy
    assert run(f"{command} --word-bonus 0").out == run(f"{command} --lm lm.arpa --lm-scale 0.3").out


def test_a_language_chooses_the_adapter_and_the_tokens(run):
    vocabularies = {"eng": LETTERS, "rus": {"<pad>": 0, "|": 1, "\u0436": 2, "\u044f": 3}}
    model = save_model(vocabularies, "eng", adapter_attn_dim=4, do_stable_layer_norm=True)
    weights = {name: value.data for name, value in model._get_adapters().items()}
    weights |= {"lm_head.weight": torch.zeros(4, 16), "lm_head.bias": torch.tensor([0.0, 0, 0, 9])}
    pytest.importorskip("safetensors.torch").save_file(weights, "model/adapter.rus.safetensors")
    assert run("transcribe --model model x.wav --language rus").out == "x \u044f\n"
    assert "such as rus" in run("transcribe --model model x.wav --language ru", 1).err
    save_model()
    assert "takes no --language" in run("transcribe --model model x.wav --language rus", 1).err


def test_align_takes_audio_with_transcripts_listed_or_beside_it(run):
    save_model()
    Path("text").write_text("x A cab.\ny ab\n")
    run("transcribe --model model x.wav y.wav --save-emissions e.npz")
    expected = run("align e.npz --tokens vocab.json --text text").out
    assert run("align --model model x.wav y.wav --text text").out == expected
    Path("x.txt").write_text("A\ncab.\n")
    assert "y has no .txt or .lab" in run("align --model model x.wav y.wav", 1).err
    Path("y.lab").write_text("ab")
    assert run("align --model model x.wav y.wav").out == expected
    assert "--model" in run("align x.wav --tokens vocab.json --text text", 1).err


@pytest.mark.parametrize(("seconds", "rate"), [(3.0, 16000), (2.01, 16000), (3.37, 44100)])
def test_audio_in_blocks_is_heard_as_if_it_were_read_whole(monkeypatch, seconds, rate):
    save_model()
    soundfile, soxr = pytest.importorskip("soundfile"), pytest.importorskip("soxr")
    monkeypatch.setattr("fsa.cli.acoustic_model._PIECE_SECONDS", 1)
    monkeypatch.setattr("fsa.cli.acoustic_model._CONTEXT_SECONDS", 0.2)
    monkeypatch.setattr("fsa.cli.audio._BLOCK_SAMPLES", 5001)
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, round(seconds * rate)).astype(np.float32)
    soundfile.write("z.wav", samples, rate, subtype="FLOAT")
    model, samples = AcousticModel("model", torch.device("cpu")), soxr.resample(samples, rate, 16000)
    starts = [(max(first - 10, 0), first) for first in range(0, len(samples) // 320, 50)]
    pieces = [model._hear(samples[start * 320 : (first + 60) * 320])[first - start :][:50] for start, first in starts]
    torch.testing.assert_close(model.log_probs(sample_blocks("z.wav", 16000)), torch.cat(pieces), atol=1e-3, rtol=0)
