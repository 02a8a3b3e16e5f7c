"""Blanks, kinds of token, their files and language models, as other toolkits have them, through the command line."""

import json
from pathlib import Path

import pytest
import torch
from toolkit_files import (
    ALIGN,
    DECODE,
    TINY,
    audio_libraries,
    save_model,
    sound,
    spelled,
    tiny_wav2vec2,
    true_times,
    write,
    write_emissions,
    write_lm,
    write_tokens,
    write_vocab,
)

from speech_cases import ENGLISH, LATIN, sentencepiece_file

# The blank


def test_network_whose_blank_follows_the_listed_tokens(run):
    """NeMo lists no blank: it is one more class, after the tokens."""
    tokens = [" ", *LATIN]
    write_vocab(tokens)
    write_emissions([*tokens, "blank"], list("we all agree"), blank=len(tokens))
    ran = run("compile --tokens vocab.json -o g.pt", DECODE)
    assert ran.words == ["we", "all", "agree"]


def test_network_whose_blank_is_class_0_although_pad_is_class_1(run):
    """In fairseq's order, <s> is the blank and <pad> is never emitted."""
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "|", *LATIN]
    write_tokens(tokens)
    write_emissions(tokens, spelled("we agree"), step=4)
    write("text", "u we agree\n")
    ran = run(f"{ALIGN} --tokens tokens.txt")
    assert ran.times == true_times("we agree", step=4)


def test_transcribe_takes_the_blank_from_the_models_configuration(run):
    """This model has blank_token_id 0 and pad_token_id 1, and hears only blanks."""
    transformers, soundfile = audio_libraries()
    tokenizers = pytest.importorskip("tokenizers")
    if not hasattr(transformers, "OmniASRForCTC"):
        pytest.skip("this version of transformers has no OmniASR")
    tokens = ["<s>", "<pad>", "</s>", "<unk>", " ", "a", "b", "c"]
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(tokens)}, [], unk_token="<unk>"))
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=pieces, bos_token="<s>", pad_token="<pad>")
    config = transformers.OmniASRCTCConfig(vocab_size=8, audio_config={"model_type": "omniasr_audio", **TINY})
    model = transformers.OmniASRForCTC(config)
    model.ctc_head.weight.data.zero_()
    model.ctc_head.bias.data = torch.tensor([12.0, -12, 0, 0, 0, 3, 0, 0])
    save_model(model, tokenizer, transformers.OmniASRFeatureExtractor())
    soundfile.write("u.wav", sound(), 16000)
    write_lm("a cab")
    assert run("transcribe --model model --lm lm.arpa u.wav").words == []


# Kinds of token


def test_byte_fallback_pieces_are_decoded_into_their_character(run):
    corpus = ["we met at the cafe", "she ate the cake"]
    _, model, pieces = sentencepiece_file(Path(), corpus, 300, byte_fallback=True)
    said = model.encode("we met at the café", out_type=str)
    assert said[-2:] == ["<0xC3>", "<0xA9>"]
    write_emissions(pieces, said)
    assert run("compile --sentencepiece pieces.model -o g.pt", DECODE).words == model.decode(said).split()


def test_vocab_json_of_bert_pieces(run):
    tokens = ["[PAD]", "[UNK]", "the", "cat", "##s", "sat"]
    write_vocab(tokens)
    write_emissions(tokens, ["the", "cat", "##s", "sat"])
    ran = run("compile --tokens vocab.json -o g.pt", DECODE)
    assert ran.words == ["the", "cats", "sat"]


def test_transcribe_keeps_the_phones_of_a_phoneme_model_apart(run):
    """Joined, t ʃ cannot be told from tʃ. The model's own tokenizer gives the right text."""
    transformers, soundfile = audio_libraries()
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "t", "ʃ", "tʃ", "a\u026a"]
    write_vocab(tokens)
    tokenizer = transformers.Wav2Vec2PhonemeCTCTokenizer("vocab.json", do_phonemize=False)
    model, features = tiny_wav2vec2(transformers, tokens), transformers.Wav2Vec2FeatureExtractor()
    model.lm_head.bias.data[1:4] = -50
    save_model(model, tokenizer, features)
    soundfile.write("u.wav", sound(0.3), 16000, subtype="FLOAT")
    best = model(**features(sound(0.3), sampling_rate=16000, return_tensors="pt")).logits[0].argmax(1).tolist()
    expected = tokenizer.decode(best).split()
    assert len(expected) > 1
    assert run("transcribe --model model u.wav").words == expected


def test_aligning_chinese_characters_among_english_word_pieces(run):
    """Bilingual models mark the start of English words only."""
    tokens = ["<blank>", "<unk>", "▁HE", "LLO", *"我们你好", "<sos/eos>"]
    write_tokens(tokens)
    write_emissions(tokens, ["我", "们", "▁HE", "LLO", "你", "好"])
    write("text", "u 我们 HELLO 你好\n")
    assert run(f"{ALIGN} --tokens tokens.txt").times["HELLO"] == (5, 8)


def test_a_word_with_an_apostrophe_in_bert_pieces(run):
    tokens = ["[PAD]", "[UNK]", "'", "we", "do", "##n", "t", "go"]
    write_vocab(tokens)
    write_emissions(tokens, ["we", "do", "##n", "'", "t", "go"])
    write("text", "u we don't go\n")
    write("sentences", "we don't go\nwe go\n")
    write_lm("we don't go")
    for command in (ALIGN, "decode e.npz --lm lm.arpa", "decode e.npz --grammar sentences"):
        times = run(f"{command} --tokens vocab.json --format jsonl").times
        assert times == {"we": (1, 2), "don't": (3, 10), "go": (11, 12)}


def test_nemos_vocab_txt_leaves_out_the_unknown_token(run):
    pieces = ["<unk>", "▁the", "s", "▁", "▁cat", "a"]
    write("vocab.txt", "the\n##s\n▁\ncat\n##a\n")
    write_emissions([*pieces, "_"], ["▁the", "▁cat", "s", "▁", "a"], blank=6)
    assert run("decode --tokens vocab.txt e.npz")[1:] == ("u the cats a\n", "")
    write_emissions(["<s>", *pieces, "_"], ["▁the", "▁cat"], blank=7)
    assert run("decode --tokens vocab.txt e.npz").names("the blank is class 7, but the tokens end at 5")


# Language models


def test_language_model_counts_where_the_network_never_emits_its_separator(run):
    """Every wav2vec2 vocabulary lists `|`, but a network trained on Chinese has not learned to emit it."""
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"今天气汽很好"]
    write_vocab(tokens)
    write_emissions(tokens, ["今", "天", "天", {"汽": 16, "气": 15.5}, "很", "好"])
    write_lm("今天 天气 很 好")
    ran = run("compile --tokens vocab.json --lm lm.arpa -o g.pt", DECODE)
    assert "".join(ran.words) == "今天天气很好"


def test_language_model_over_word_pieces(run):
    corpus = ["the cat sat on the mat", "we met at the cafe", "she ate the cake at the cafe"]
    _, model, pieces = sentencepiece_file(Path(), corpus, 32)
    write_lm(*(" ".join(model.encode(sentence, out_type=str)) for sentence in corpus))
    write_emissions(pieces, model.encode("she ate the cake", out_type=str))
    assert run("compile --sentencepiece pieces.model --lm lm.arpa -o g.pt").names("over tokens")
    ran = run("decode --sentencepiece pieces.model --lm lm.arpa e.npz")
    assert ran.words == ["she", "ate", "the", "cake"]


def test_arpa_file_with_the_end_of_sentence_listed_twice(run):
    """A common recipe copies the line of <s> as </s>, even where the model has one. KenLM reads the result."""
    write_lm("a cat sat", "a cat ran")
    text = Path("lm.arpa").read_text().replace("ngram 1=6", "ngram 1=7")
    write("lm.arpa", text.replace("-99.0000\t<s>\t-0.5\n", "0\t<s>\t-0.5\n0\t</s>\t-0.5\n"))
    write_vocab(ENGLISH)
    write_emissions(ENGLISH, spelled("a cat sat"))
    assert run("compile --tokens vocab.json --lm lm.arpa -o g.pt", DECODE).words == ["a", "cat", "sat"]


def test_kenlm_binary_file_is_named_as_such(run):
    """Saving it as UTF-8 cannot help."""
    Path("lm.bin").write_bytes(b"mmap lm http://kheafield.com/code format version 5\n" + bytes(9) + b"\0\0\x80?" * 9)
    write_vocab(ENGLISH)
    ran = run("compile --tokens vocab.json --lm lm.bin -o g.pt")
    assert ran.status == 1
    assert ran.names("KenLM|binary"), ran.err


# Files of tokens, and lexicons


def test_tokens_file_in_which_the_space_is_a_token(run):
    """Character models exported for sherpa-onnx have a line of a space, a space and the id."""
    tokens = [" ", *LATIN, "<blk>"]
    write_tokens(tokens)
    write_emissions(tokens, list("a cat"), blank=len(tokens) - 1)
    assert run("compile --tokens tokens.txt -o g.pt", DECODE).words == ["a", "cat"]


def test_tokens_file_with_one_token_to_a_line_and_no_ids(run):
    """As ESPnet writes it."""
    tokens = ["<blank>", "<unk>", "<space>", *LATIN, "<sos/eos>"]
    write("tokens.txt", "".join(token + "\n" for token in tokens))
    write_emissions(tokens, ["a", "<space>", "c", "a", "t"])
    assert run("compile --tokens tokens.txt -o g.pt", DECODE).words == ["a", "cat"]


def test_vocab_json_nested_under_one_language(run):
    """As a fine-tuned MMS model saves it."""
    tokens = ["|", *LATIN, "[UNK]", "[PAD]"]
    write("vocab.json", json.dumps({"swh": {token: i for i, token in enumerate(tokens)}}))
    write_emissions(tokens, spelled("habari yako"), blank=len(tokens) - 1)
    assert run("compile --tokens vocab.json -o g.pt", DECODE).words == ["habari", "yako"]


def test_lexicon_with_silence_probabilities(run):
    """Montreal Forced Aligner's: a pronunciation's probability, three numbers about silence, then the phones."""
    tokens = ["<blk>", "ð", "ə", "i", "k", "æ", "t"]
    write_tokens(tokens)
    rows = ["the\t0.99\t0.04\t1.2\t0.95\tð ə", "the\t0.2\t0.1\t1.1\t0.98\tð i", "cat\t0.99\t0.2\t0.9\t1.02\tk æ t"]
    write("words.dict", "\n".join(rows) + "\n")
    write_emissions(tokens, list("ðəkæt"))
    write("text", "u the cat\n")
    assert run(f"{ALIGN} --tokens tokens.txt --lexicon words.dict").times == {"the": (1, 4), "cat": (5, 10)}
