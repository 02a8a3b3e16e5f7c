"""Transcripts, boosts and subtitles with the digits, symbols and notes that people write."""

import pytest

import fsa
from fsa.decoding.spans import Span
from fsa.decoding.subtitles import cues
from fsa.words.scripts import width
from speech_cases import ENGLISH, aligned, command, decoders, heard, model_of


def check_times(pairs):
    """Each pair is a word as it is written, and as it is said."""
    said, expected = "", []
    for written, spoken in pairs:
        expected.append((written, 1 + 3 * len(said), 3 * len(said + spoken) - 1) if spoken else None)
        said += spoken.replace(" ", "|") + "|" * bool(spoken)
    found = aligned(ENGLISH, heard(ENGLISH, said, step=3), " ".join(written for written, _ in pairs))
    assert [word for word, _, _ in found] == [written for written, _ in pairs]
    assert [each for each, known in zip(found, expected) if known] == list(filter(None, expected))


@pytest.mark.parametrize(
    "pair",
    [
        ("2019,", "twenty nineteen"),
        ("$3.50", "three fifty"),
        ("AT&T", "a t and t"),
        ("%", "percent"),
        ("COVID-19", "covid nineteen"),
        ("Café!", "cafe"),
        ("[laughter]", ""),
        ("[door slams]", ""),
        ("<noise>", "h"),
        ("(laughs)", ""),
        ("(really)", "really"),
        ("\u266a", ""),
    ],
    ids=lambda pair: ascii(pair[0]),
)
@pytest.mark.parametrize("place", [0, 2, 4])
def test_what_cannot_be_spelled_costs_no_other_word_its_time(pair, place):
    pairs = [(word, word.lower()) for word in ("We", "met", "by", "noon")]
    check_times([*pairs[:place], pair, *pairs[place:]])


def test_numbers_in_a_row_share_what_was_heard():
    check_times([("dial", "dial"), ("9", "nine"), ("1", "one"), ("now", "now")])


def test_a_long_transcript_with_numbers_keeps_its_place_in_a_narrow_beam(monkeypatch):
    monkeypatch.setattr("fsa.decoding.align.best_path.ALWAYS_PROVED", 0)
    monkeypatch.setattr("fsa.decoding.align.best_path.LOOKAHEAD", 200)
    check_times([("we", "we"), ("met", "met"), ("in", "in"), ("19", "nineteen"), ("or", "or"), ("so", "so")] * 40)


def test_a_rare_foreign_word_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="'Жук' cannot be spelled"):
        check_times([*((each, each) for each in "abcdefghij"), ("Жук", "zhuk"), ("so", "so")])


def test_written_words_mix_with_alternatives_and_wildcards():
    found = aligned(ENGLISH, heard(ENGLISH, "oh|we|met|two"), [..., "We,", {"met", "sat"}, "2"])
    assert found == [("We,", 7, 10), ("met", 13, 18), ("2", 21, 26)]


@pytest.mark.parametrize(
    ("boost", "said", "words"),
    [("O\u2019Neil", "o'ne?l", "o'neil"), ("Marie-Lise", "marie|l?se", "marie lise"), ("Ríos!", "r?os", "rios")],
)
def test_a_boost_is_spelled_as_a_transcript_is(boost, said, words):
    frames = heard(ENGLISH, [{"a": 15, "i": 14} if each == "?" else each for each in "we|" + said])
    with pytest.warns(UserWarning, match="skipped 2 of 3 boosts.*'AT&T', 'Жук'"):
        both = decoders(ENGLISH, model_of("we met"), boost=["AT&T", boost, "Жук"])
    assert [decoder([frames])[0].text.lower() for decoder in both] == ["we " + words] * 2


@pytest.mark.parametrize(
    "expected",
    [
        ["We met Mr. J. Smith.", "Dr. Who left."],
        ["At 5 p.m. we left the U.S.", "So did I.", "Why?"],
        ["«Non.»", "यह है।", "ok"],
    ],
)
def test_a_subtitle_ends_with_a_sentence_and_not_with_an_abbreviation(expected):
    words = [Span(word, i, i + 1, 1) for i, word in enumerate(" ".join(expected).split())]
    assert [cue.lines for cue in cues(words, 0.02)] == [[each] for each in expected]


def test_chinese_subtitles_have_no_spaces_and_keep_their_limits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sentences = ["明天会下雨。", "他说：「带上伞！」", "然后" * 30 + "走了。"]
    said = [each for each in "".join(sentences) if each.isalpha()]
    tokens = ["<blk>", "|", *dict.fromkeys(said)]
    line = "align speech.npz --tokens tokens.txt --text text --format srt"
    out, _ = command(capsys, line, tokens, heard(tokens, said, step=5), "".join(sentences))
    found = [block.splitlines()[2:] for block in out.strip().split("\n\n")]
    assert found[:2] == [[each] for each in sentences[:2]]
    assert "".join(line for lines in found[2:] for line in lines) == sentences[2]
    assert all(len(lines) <= 2 and max(map(width, lines)) <= 42 for lines in found)


def test_a_listed_note_is_a_word():
    lexicon = fsa.Lexicon([("[laughter]", ["LAU"]), ("a", ["AH"])], ["<blk>", "AH", "LAU"])
    assert aligned(lexicon, heard(["<blk>", "AH", "LAU"], ["AH", "LAU"]), "A, [laughter]")[1] == ("[laughter]", 3, 4)
