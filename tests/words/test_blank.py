"""Where each toolkit puts its blank, and finding it with no option given."""

import pickle

import numpy as np
import pytest
import torch

import fsa
from fsa.cli.main import main
from speech_cases import LATIN, command, decoders, greedy, heard, model_of, timed

# The tokens that are listed, and the network's classes, where _ is its blank.
LETTERS = ["|", *LATIN]
LAYOUTS = {
    "NeMo's characters": ([" ", *LATIN], [*LETTERS, "_"]),
    "NeMo's, with a letter first": ([*LATIN, " "], [*LATIN, "|", "_"]),
    "NeMo's, with <unk> first": (["<unk>", *LETTERS], ["?", *LETTERS, "_"]),
    "NeMo's, with a <pad>": (["<unk>", "<pad>", *LETTERS], ["?", "?", *LETTERS, "_"]),
    "fairseq's": (["<s>", "<pad>", "</s>", "<unk>", *LETTERS], ["_", "?", "?", "?", *LETTERS]),
    "ESPnet's": (["<blank>", "<unk>", "<space>", *LATIN, "<sos/eos>"], ["_", "?", *LETTERS, "?"]),
    "torchaudio's": (["-", *LETTERS], ["_", *LETTERS]),
    "pyctcdecode's": ([" ", *LATIN, ""], [*LETTERS, "_"]),
    "a mark last": ([*LETTERS, "~"], [*LETTERS, "_"]),
    "unlisted and first": (LETTERS, ["_", *LETTERS]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_of_decoding_and_aligning_finds_the_blank(device, layout):
    tokens, classes = LAYOUTS[layout]
    frames = heard(classes, "we|all|agree", classes.index("_"), step=3).to(device)
    expected = [("we", 1, 5), ("all", 10, 17), ("agree", 22, 35)]
    plain = pickle.loads(pickle.dumps(fsa.Decoder(fsa.compile_hlg(tokens)))) if device.type == "cpu" else None
    for decoder in filter(None, (plain, *decoders(tokens, model_of("we agree"), device=device))):
        assert timed(decoder([frames[:0], frames])[1].word_spans) == expected
        stream = decoder.stream()
        for chunk in frames.split(30 if layout == "unlisted and first" else 1):
            stream.feed(chunk)
        assert timed(stream.finish().word_spans) == expected
    (result,) = fsa.align([frames], None, ["we all agree"], fsa.Lexicon((), tokens))
    assert timed(result.words) == expected
    assert torch.equal(result.labels.long(), frames.argmax(1))


def test_a_given_blank_is_kept_with_a_warning_if_it_never_wins():
    tokens, classes = LAYOUTS["fairseq's"]
    with pytest.warns(UserWarning, match=r"class 1 \('<pad>'\), but class 0 \('<s>'\) wins"):
        fsa.Decoder(fsa.compile_hlg(tokens, blank="<pad>"))([heard(classes, "we|all|agree", step=3)])


@pytest.mark.parametrize("layout", ["fairseq's", "NeMo's characters"])
def test_a_letter_given_as_the_blank_gets_a_warning_although_it_wins_some_frames(layout):
    tokens, classes = LAYOUTS[layout]
    with pytest.warns(UserWarning, match=rf"\('e'\), but class {classes.index('_')}.* wins"):
        fsa.Decoder(fsa.compile_hlg(tokens, blank="e"))([heard(classes, "we|all|agree", classes.index("_"), step=3)])


def test_a_graph_that_lacks_a_token_because_of_its_guess_is_refused():
    phones = ["AA", "B", "CH"]
    with pytest.raises(ValueError, match=r"class 0 \('AA'\), but class 3 wins.*--blank"):
        greedy(phones, heard([*phones, "_"], phones, blank=3))


def test_the_blank_of_a_compiled_graph_can_be_named_later(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tokens, classes = LAYOUTS["fairseq's"]
    command(capsys, "compile --tokens tokens.txt --blank <pad> -o graph", tokens, heard(classes, "all"))
    out, _ = command(capsys, "decode --graph graph --blank <s> speech.npz --format jsonl")
    assert '"text": "all"' in out and "<s>" not in out


@pytest.mark.parametrize("manner", ["nemo", "fairseq", "espnet"])
def test_real_speech_gives_the_same_words_with_its_classes_rearranged(speech, tmp_path, capsys, manner):
    names, archive = list(fsa.read_tokens(speech / "tokens.txt")), np.load(speech / "emissions.npz")
    letters = list(range(4, len(names)))
    order = {"nemo": [*letters, 1, 2, 3, 0], "fairseq": [0, 1, 2, 3, *letters], "espnet": [0, 3, *letters[::-1], 1, 2]}
    lines = {
        "nemo": [names[i].replace("|", " ") for i in order["nemo"][:-1]],
        "fairseq": [f"{names[i]} {5000 - 9 * i}" for i in letters],
        "espnet": ["<blank>", *(names[i].replace("|", "<space>") for i in order["espnet"][1:-1]), "<sos/eos>"],
    }
    (tmp_path / "tokens").write_text("\n".join(lines[manner]) + "\n")
    np.savez(tmp_path / "same.npz", **{name: archive[name] for name in archive.files[:8]})
    np.savez(tmp_path / "other.npz", **{name: archive[name][:, order[manner]] for name in archive.files[:8]})

    def printed(tokens, emissions):
        for options in (
            ["decode"],
            ["decode", "--lm", speech / "en-20k.arpa.gz"],
            ["align", "--text", speech / "text"],
        ):
            assert main(list(map(str, [*options, "--tokens", tokens, tmp_path / emissions, "--format", "ctm"]))) == 0
        return [line.split()[:5] for line in capsys.readouterr().out.splitlines()]

    assert printed(tmp_path / "tokens", "other.npz") == printed(speech / "tokens.txt", "same.npz") != []
