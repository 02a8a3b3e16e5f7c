"""Tiny models with random weights, saved as Hugging Face saves them."""

import json

import numpy as np
import pytest
import torch

import fsa
from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.audio import sample_blocks
from fsa.cli.main import main
from ngram_oracle import arpa_text, random_ngrams

soundfile, _ = pytest.importorskip("soundfile"), pytest.importorskip("soxr")
transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")

WORDS = ["cab", "abba", "a", "bab"]


def listing(folder, tokens):
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))


def trained(kind):
    models, splitters = tokenizers.models, tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>") if kind == "bert" else models.BPE())
    splitter = {"bert": splitters.WhitespaceSplit, "bytes": splitters.ByteLevel, "sentencepiece": splitters.Metaspace}
    tokenizer.pre_tokenizer = splitter[kind]()
    trainer = tokenizers.trainers.WordPieceTrainer if kind == "bert" else tokenizers.trainers.BpeTrainer
    tokenizer.train_from_iterator(WORDS, trainer(vocab_size=9, special_tokens=["<pad>", "<unk>"], show_progress=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>")


def saved(folder, tokenizer, architecture="HubertForCTC"):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.HubertConfig(vocab_size=len(tokenizer), conv_dim=[2] * 7, **sizes)
    for part in (tokenizer, getattr(transformers, architecture)(config), transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("kind", ["bert", "bytes", "sentencepiece", "listed"])
def test_word_pieces_of_each_kind_make_words(tmp_path, kind):
    pieces = ["\u2581", "\u2581a", "\u2581c", "ab", "a", "b", "<pad>"]
    model = AcousticModel(
        saved(tmp_path, listing(tmp_path, pieces) if kind == "listed" else trained(kind)), torch.device("cpu")
    )
    lexicon = fsa.Lexicon((), model.tokens, blank=model.blank)
    labels = [each for word in WORDS for token in lexicon.spellings(word)[0] for each in (token, model.blank)]
    (tmp_path / "lm.arpa").write_text(arpa_text(random_ngrams(0, 2, words=WORDS), 2))
    greedy = fsa.Decoder(fsa.compile_hlg(model.tokens, blank=model.blank))
    for decoder in (greedy, fsa.Decoder.from_lm(tmp_path / "lm.arpa", lexicon=lexicon, open_vocabulary=False)):
        assert decoder([30 * torch.eye(len(model.tokens))[labels] - 30])[0].words == WORDS


def test_a_model_with_no_ctc_head_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no weights for lm_head"):
        AcousticModel(saved(tmp_path, listing(tmp_path, ["<pad>", "|", "a"]), "HubertModel"), torch.device("cpu"))


@pytest.mark.parametrize(
    ("tokens", "complaint"),
    [("<blk> <space> a b", ""), ("<blk> | b a", "its token 2 is 'b', not 'A'"), ("| <blk> a b", "blank is token 1")],
)
def test_a_graph_must_have_the_models_tokens(tmp_path, capsys, tokens, complaint):
    folder = saved(tmp_path, listing(tmp_path, ["<pad>", "|", "A", "B"]))
    fsa.save(fsa.compile_hlg(fsa.SymbolTable(dict(enumerate(tokens.split()))), open_vocabulary=True), tmp_path / "g")
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    status = main(["transcribe", "--model", folder, "--graph", str(tmp_path / "g"), str(tmp_path / "a.wav")])
    assert (status, complaint in capsys.readouterr().err) == (bool(complaint), True)


def transcribed(tmp_path, capsys, folder, samples, *options):
    soundfile.write(tmp_path / "u.wav", samples, 16000, subtype="FLOAT")
    assert main(["transcribe", "--model", folder, str(tmp_path / "u.wav"), *options]) == 0
    out, err = capsys.readouterr()
    return out.split()[1:], err


def noise():
    return np.random.default_rng(0).uniform(-0.3, 0.3, 8000).astype(np.float32)


def test_the_blank_is_the_given_one_or_else_the_configured_one(tmp_path):
    folder = saved(tmp_path, listing(tmp_path, ["<s>", "<pad>", "|", "a", "_"]))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"blank_token_id": 0}))
    assert [AcousticModel(folder, torch.device("cpu"), blank=blank).blank for blank in (None, "_")] == [0, 4]


def test_a_phoneme_model_gives_the_phones_that_its_tokenizer_does(tmp_path, capsys):
    listing(tmp_path, ["<pad>", "<s>", "</s>", "<unk>", *"tʃaɪkmnə"])
    tokenizer = transformers.Wav2Vec2PhonemeCTCTokenizer(str(tmp_path / "vocab.json"), do_phonemize=False)
    torch.manual_seed(0)
    folder = saved(tmp_path, tokenizer)
    words, _ = transcribed(tmp_path, capsys, folder, noise())
    model = AcousticModel(folder, torch.device("cpu"))
    best = model.log_probs(sample_blocks(tmp_path / "u.wav", model.rate)).argmax(1).tolist()
    assert words == [phone for phone in tokenizer.decode(best).split() if phone[0] != "<"] and len(words) > 1
