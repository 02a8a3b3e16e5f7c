"""Letter case, Unicode forms, and scripts without spaces."""

import pickle
import unicodedata

import pytest

import fsa
from fsa.decoding.errors import error_rates
from fsa.words.case import WordFinder
from fsa.words.scripts import characters
from speech_cases import LATIN, aligned, command, decoders, greedy, heard, model_of, timed

TURKISH = "abcçdefgğhıijklmnoöprsştuüvyz"
CHINESE = [*"今天气汽很好我们"]


@pytest.mark.parametrize(
    ("letters", "word", "said"),
    [
        (TURKISH, "İzmir", "izmir"),
        (TURKISH, "IRMAK", "ırmak"),
        ("ABCÇEGĞIİKMRZ", "izmir", "İZMİR"),
        ("ABCÇEGĞIİKMRZ", "ırmak", "IRMAK"),
        (LATIN, "İzmir", "izmir"),
        ("maesß", "MAẞE", "maße"),
        ("MAESß", "maße", "MAßE"),
        ("MAES", "maße", "MASSE"),
        ("maes", "Maße", "masse"),
        ("οδςσ", "ΟΔΟΣ", "οδος"),
        ("nio\u0303", "Niño", "nin\u0303o"),
        ("nioñ", "nin\u0303o", "niño"),
        ("vit\u00ea\u0323", "Việt", "vi\u00ea\u0323t"),
        (unicodedata.normalize("NFD", "한글"), "한글", unicodedata.normalize("NFD", "한글")),
        ("\u0958\u093e", "\u0915\u093c\u093e", "\u0958\u093e"),
    ],
)
def test_a_word_is_spelled_in_the_case_and_form_of_the_tokens(letters, word, said):
    tokens = ["<blk>", "|", *dict.fromkeys(letters)]
    frames, lm = heard(tokens, said), model_of(word)
    assert aligned(tokens, frames, word) == [(word, 1, 2 * len(said))]
    assert greedy(tokens, frames).words == [unicodedata.normalize("NFC", said)]
    for decoder in (fsa.Decoder(fsa.compile_hlg(tokens, lm)), fsa.Decoder.from_lm(lm, tokens, open_vocabulary=False)):
        assert decoder([frames])[0].words == [word]


@pytest.mark.parametrize(
    ("listed", "word", "found"),
    [
        ("masse", "Maße", []),
        ("masse maße", "MASSE", ["masse"]),
        ("straße", "STRASSE", ["straße"]),
        ("ırak irak", "Irak", ["ırak"]),
        ("ırak irak", "İRAK", ["irak"]),
        ("sık", "sik", []),
        ("café", "CAFE\u0301", ["café"]),
        ("o'neil", "O\u2019Neil", ["o'neil"]),
    ],
)
def test_words_match_only_if_case_or_form_is_all_that_differs(listed, word, found):
    assert WordFinder(listed.split()).matches(word) == found


def test_boosting_a_sharp_s_leaves_ss_alone():
    tokens = ["<pad>", "|", *LATIN, "ß"]
    frames = heard(tokens, [*"die|ma", {"ß": 15, "s": 14}, {"<pad>": 15, "s": 14}, "e"])
    for decoder in decoders(tokens, model_of("die masse"), boost={"maße": 20}):
        assert decoder([frames])[0].words == ["die", "maße"]


@pytest.mark.parametrize(("separator", "gap"), [([], []), (["|"], []), (["|"], ["|"])])
def test_a_chinese_model_counts_whether_or_not_the_network_parts_words(separator, gap):
    tokens = ["<pad>", *separator, *CHINESE]
    frames = heard(tokens, ["今", "天", *gap, "天", {"汽": 15, "气": 14.5}, *gap, "我", *gap, "很"])
    for decoder in decoders(tokens, model_of("今天 天气 很 好")):
        assert decoder([frames])[0].words == ["今天", "天气", "我", "很"]
    assert [start for _, start, _ in aligned(tokens, frames, "今天 天气 我 很")][:2] == [1, 5 + 2 * len(gap)]


@pytest.mark.parametrize("separator", [[], ["|"], ["▁", "▁我"]])
def test_with_no_model_chinese_comes_as_characters_with_their_times(separator):
    tokens = ["<pad>", *separator, *CHINESE]
    frames, expected = heard(tokens, "今天天气"), [(each, 1 + 2 * i, 2 + 2 * i) for i, each in enumerate("今天天气")]
    decoding = greedy(tokens, frames)
    for each in (decoding, pickle.loads(pickle.dumps(decoding))):
        assert (each.text, each.nbest(1)[0].words, timed(each.word_spans)) == ("今天天气", [*"今天天气"], expected)
    assert aligned(tokens, frames, "今天天气") == expected


def test_text_without_spaces_trains_a_model_of_characters():
    tokens, lm = ["<pad>", "|", *CHINESE], model_of("今天天气很好", "我们今天很好")
    frames = heard(tokens, ["天", {"汽": 15, "气": 14.5}, "很", "好"])
    assert [decoder([frames])[0].text for decoder in decoders(tokens, lm)] == ["天气很好"] * 2


def test_words_that_a_chinese_network_parts_stay_words():
    tokens = ["<pad>", "|", *CHINESE]
    assert greedy(tokens, heard(tokens, "今天|天气|好")).text == "今天 天气 好"


@pytest.mark.parametrize("parts", ["「你 好」， iPhone-2 で す。", "เด็ ก น้ำ", "don't", "。"])
def test_characters_keep_their_marks_and_punctuation(parts):
    assert characters(parts.replace(" ", "")) == parts.split()


@pytest.mark.parametrize(
    ("reference", "hypothesis", "rates"),
    [
        ("ılık İzmir cafe\u0301", "ILIK izmir CAFÉ", ["WER 0.00% (0 errors in 3 words)"]),
        ("die Maße", "die masse", ["WER 50.00% (1 errors in 2 words)"]),
        ("今天天气", "今天 天汽", ["CER 25.00% (1 errors in 4 characters)"]),
        ("今天 天气", "今天 天汽", ["WER 50.00% (1 errors in 2 words)", "CER 25.00% (1 errors in 4 characters)"]),
    ],
)
def test_error_rates_suit_the_script(reference, hypothesis, rates):
    assert list(map(str, error_rates([(reference.split(), hypothesis.split())]))) == rates


@pytest.mark.parametrize(("option", "rate"), [("", " 0.00%"), ("--case-sensitive", " 100.00%")])
def test_case_is_an_error_only_if_asked(tmp_path, monkeypatch, capsys, option, rate):
    monkeypatch.chdir(tmp_path)
    tokens, line = ["<pad>", "|", *"ACT"], f"decode speech.npz --tokens tokens.txt --text text --oracle --cer {option}"
    _, err = command(capsys, line, tokens, heard(tokens, "A|CAT"), "a cat")
    assert [each.partition(rate)[0] for each in err.splitlines()] == ["WER", "CER", "oracle WER"]
