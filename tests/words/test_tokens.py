"""Files of tokens as each toolkit writes them, and the text that each kind of token makes."""

import json
import pickle

import pytest

import fsa
from speech_cases import LATIN, aligned, decoders, greedy, heard, model_of, sentencepiece_file, timed

NAMES = ["<blank>", " ", *LATIN, '"', "[", "{"]
IDS = {name: i for i, name in enumerate(NAMES)}
FILES = {
    "ids": "".join(f"{name} {i}\n" for name, i in IDS.items()),
    "ids, backwards and after tabs": "".join(f"{name}\t{i}\n" for name, i in reversed(IDS.items())),
    "no ids": "".join(name + "\n" for name in NAMES),
    "no ids, from Windows": "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n",
    "scores": "".join(f"{name}\t{-i / 2:g}\n" for name, i in IDS.items()).replace(" \t-0.5", " \t0"),
    "vocab.json": json.dumps(IDS),
    "vocab.json of one language": json.dumps({"swh": IDS}, indent=2),
    "ids as keys": json.dumps(dict(enumerate(NAMES))),
    "list": json.dumps(NAMES),
    "alphabet.json": json.dumps({"labels": NAMES, "is_bpe": False}),
}
SENTENCES = ["the cats sat at the café", "a cat ate", "naïve 猫 sat"]


def written(folder, text):
    (folder / "tokens").write_bytes(text.encode())
    return folder / "tokens"


@pytest.mark.parametrize("form", FILES)
def test_every_form_of_file_gives_the_same_tokens(tmp_path, form):
    path = written(tmp_path, FILES[form])
    assert list(fsa.read_tokens(path)) == NAMES
    assert greedy(path, heard(NAMES, "a cat")).words == ["a", "cat"]


@pytest.mark.parametrize("counts", [range(900, 0, -7), [1] * 30])
def test_a_fairseq_dictionary_has_counts_and_leaves_out_four_tokens(tmp_path, counts):
    path = written(tmp_path, "".join(f"{name} {count}\n" for name, count in zip(["|", *LATIN], counts)))
    assert list(fsa.read_tokens(path)) == ["<s>", "<pad>", "</s>", "<unk>", "|", *LATIN]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\n\nc\n", "line 3: it is empty"),
        ("|\nb\nb\n", "line 3: .* duplicate of line 2"),
        ("My tokens\n|\na\nb\n", "line 1: expected one token"),
        ("a,0\nb,1\n", "line 1: put a space"),
        ('["a", 1]', "must be strings"),
    ],
)
def test_a_list_that_could_shift_the_ids_is_refused(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.read_tokens(written(tmp_path, text))


def trained(folder, kind):
    """A file of tokens, their names, and what cuts a sentence into them."""
    if kind == "byte fallback":
        path, model, names = sentencepiece_file(folder, ["the cats sat at the", "a cat ate"], 280, byte_fallback=True)
        return path, names, lambda text: model.encode(text, out_type=str)
    library = pytest.importorskip("tokenizers")
    splitters, options = library.pre_tokenizers, {"special_tokens": ["<pad>", "<unk>"], "show_progress": False}
    model, splitter, trainer = {
        "bert": lambda: (
            library.models.WordPiece(unk_token="<unk>"),
            splitters.WhitespaceSplit(),
            library.trainers.WordPieceTrainer(vocab_size=34, **options),
        ),
        "byte level": lambda: (
            library.models.BPE(),
            splitters.ByteLevel(add_prefix_space=False),
            library.trainers.BpeTrainer(vocab_size=266, initial_alphabet=splitters.ByteLevel.alphabet(), **options),
        ),
        "unigram": lambda: (
            library.models.Unigram(),
            splitters.Metaspace(),
            library.trainers.UnigramTrainer(vocab_size=24, unk_token="<unk>", **options),
        ),
    }[kind]()
    tokenizer = library.Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(SENTENCES * 3, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = list(map(tokenizer.id_to_token, range(tokenizer.get_vocab_size())))
    return folder / "tokenizer.json", names, lambda text: tokenizer.encode(text).tokens


@pytest.mark.parametrize("kind", ["byte fallback", "bert", "byte level", "unigram"])
def test_pieces_of_each_kind_give_back_the_sentence_that_their_library_cut(tmp_path, kind):
    path, names, cut = trained(tmp_path, kind)
    assert list(fsa.read_tokens(path)) == names
    lm = model_of(*SENTENCES[:2])  # The last sentence has words that it lacks.
    for sentence in SENTENCES:
        frames = heard(names, cut(sentence))
        expected = timed(greedy(names, frames).word_spans)
        assert [word for word, _, _ in expected] == sentence.split()
        for decoder in (*decoders(path, lm, boost=["café"]), fsa.Decoder.from_lm(lm, names)):
            assert decoder([frames])[0].words == sentence.split()
            stream = decoder.stream()
            stream.feed(frames, final=True)
            assert stream.words == sentence.split()
        lexicon = pickle.loads(pickle.dumps(fsa.Lexicon((), path)))
        assert [(word, end) for word, _, end in aligned(lexicon, frames, sentence)] == [(w, e) for w, _, e in expected]


def test_bert_pieces_need_no_tokenizer():
    names = ["[PAD]", "[UNK]", "the", "cat", "##s", "sat"]
    frames = heard(names, names[2:])
    for decoder in (fsa.Decoder(fsa.compile_hlg(names)), *decoders(names, model_of("the cats sat"))):
        assert decoder([frames])[0].words == ["the", "cats", "sat"]


def test_a_broken_character_is_replaced_and_a_maltese_letter_is_no_space():
    pieces, letters = ["<blk>", "▁a", "<0xC3>", "<0xA9>"], ["<blk>", "|", "Ġ", "U"]
    assert greedy(pieces, heard(pieces, ["▁a", "<0xC3>"])).words == ["a\ufffd"]
    assert greedy(letters, heard(letters, "ĠU|U")).words == ["ĠU", "U"]


def test_pieces_that_mark_the_ends_of_words_need_a_lexicon():
    names = ["<blk>", "ca@@", "t", "a"]
    with pytest.raises(ValueError, match="need a lexicon"):
        fsa.compile_hlg(names)
    graph = fsa.compile_hlg(names, lexicon=fsa.Lexicon([("cat", ["ca@@", "t"]), ("a", ["a"])], names))
    assert fsa.Decoder(graph)([heard(names, ["a", "ca@@", "t"])])[0].text == "a cat"


def test_a_dictionary_with_commas_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 1: put spaces"):
        fsa.Lexicon.from_file(written(tmp_path, "at,0.5,a t\nta,1.0,t a"), NAMES)


def test_phones_stay_apart():
    names, said = ["<pad>", "t", "ʃ", "tʃ", "aɪ"], ["t", "ʃ", "tʃ", "aɪ"]
    frames = heard(names, said)
    for decoder in (fsa.Decoder(fsa.compile_hlg(names)), *decoders(names, model_of("tʃ aɪ t"))):
        assert decoder([frames])[0].words == said
    assert [word for word, _, _ in aligned(names, frames, said)] == said


@pytest.mark.parametrize("extra", [[], ["▁"]])
def test_chinese_characters_stand_unmarked_among_english_pieces(extra):
    names = ["<blank>", "<unk>", "▁HE", "LLO", *"我们你好", *extra, "<sos/eos>"]
    frames = heard(names, ["我", "们", "▁HE", "LLO", "你", "好"])
    assert greedy(names, frames).text == "我们 HELLO 你好"
    assert aligned(names, frames, "我们 HELLO 你好") == [("我们", 1, 4), ("HELLO", 5, 8), ("你好", 9, 12)]
    for decoder in decoders(names, model_of("我们 HELLO 你好")):
        assert decoder([frames])[0].words == ["我们", "HELLO", "你好"]


def test_a_model_over_pieces_decodes_directly_and_is_refused_for_a_graph(tmp_path):
    path, model, names = sentencepiece_file(tmp_path, SENTENCES[:2], 24)
    lm = model_of(*(model.encode(sentence, out_type=str) for sentence in SENTENCES[:2]))
    frames = heard(names, model.encode("a cat sat", out_type=str))
    assert fsa.Decoder.from_lm(lm, path)([frames])[0].text == "a cat sat"
    with pytest.raises(ValueError, match="over tokens"):
        fsa.compile_hlg(path, lm)


def test_a_dictionary_of_the_montreal_forced_aligner(tmp_path):
    lines = ["<unk>\tspn", "the\t0.9\t0.04\t1.2\t0.95\tð ə", "the\t0.25\t0.1\t1.0\t1.0\tð i", "ti\tt i", "a\t0.5\tə"]
    lexicon = fsa.Lexicon.from_file(written(tmp_path, "\n".join(lines)), ["<blk>", "ð", "ə", "i", "t"])
    expected = [("the", "ðə", 0.9), ("the", "ði", 0.25), ("ti", "ti"), ("a", "ə", 0.5)]
    assert lexicon._listed == fsa.Lexicon(expected, lexicon.tokens)._listed
