"""Transcripts, subtitles and boosts in many languages, as people write them, through the command line."""

import unicodedata

import pytest
from toolkit_files import (
    ALIGN,
    DECODE,
    cues,
    spelled,
    true_times,
    write,
    write_emissions,
    write_lm,
    write_tokens,
    write_vocab,
)

from speech_cases import ENGLISH, LATIN

# Transcripts


def test_a_number_in_digits_does_not_cost_the_other_words_their_times(run):
    said = "we met in twenty nineteen at noon"
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, spelled(said))
    write("text", "u we met in 2019 at noon\n")
    times, truth = run(f"{ALIGN} --tokens tokens.txt").times, true_times(said)
    assert [times.get(word) for word in ("we", "met", "noon")] == [truth[word] for word in ("we", "met", "noon")]


def test_a_note_in_brackets_is_not_aligned_as_speech(run):
    said = "you mean that one"
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, spelled(said))
    write("text", "u you mean [laughter] that one\n")
    starts = {word.split()[0]: start for word, (start, _) in run(f"{ALIGN} --tokens tokens.txt").times.items()}
    assert [starts[word] for word in said.split()] == [start for start, _ in true_times(said).values()]


def test_turkish_capital_dotted_i(run):
    tokens = ["[PAD]", "|", *"abcçdefgğh\u0131ijklmnoöprsştuüvyz"]
    write_vocab(tokens)
    write_emissions(tokens, spelled("izmir güzel"))
    write("text", "u İzmir güzel\n")
    assert run(f"{ALIGN} --tokens vocab.json").times == {"İzmir": (1, 10), "güzel": (13, 22)}


def test_composed_accents_in_a_transcript_and_combining_ones_in_the_tokens(run):
    tokens = ["<pad>", "|", *LATIN, "\u0301", "\u0303"]
    write_vocab(tokens)
    write_emissions(tokens, spelled(unicodedata.normalize("NFD", "el niño")))
    write("text", "u el ni\u00f1o\n")
    assert list(run(f"{ALIGN} --tokens vocab.json").times.values()) == [(1, 4), (7, 16)]


def test_word_error_rate_where_only_the_case_differs(run):
    """The model's letters are capitals, and the references are not."""
    tokens = ["<pad>", "|", *map(str.upper, LATIN)]
    write_tokens(tokens)
    write_emissions(tokens, spelled("A CAT SAT"))
    write("text", "u a cat sat\n")
    ran = run("compile --tokens tokens.txt -o g.pt", f"{DECODE} --text text")
    assert "WER 0.00%" in ran.err, ran.err


@pytest.mark.parametrize("space", "\u00a0\u202f\u3000")
def test_any_space_parts_the_id_and_the_words_of_a_transcript(run, space):
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, spelled("a cat sat"))
    write("text", "u a cat sat\n".replace(" ", space))
    assert run(f"{ALIGN} --tokens tokens.txt").times == true_times("a cat sat")
    rates = run("decode --tokens tokens.txt e.npz --text text --oracle").err
    assert rates.count("WER 0.00% (0 errors in 3 words)") == 2


@pytest.mark.parametrize("reference", ["今天天汽很坏", "今天 天汽 很 坏"])
@pytest.mark.parametrize("options", ["", "--lm lm.arpa"])
def test_the_oracle_of_a_script_without_spaces_counts_characters(run, reference, options):
    tokens = ["<pad>", *"今天气汽很好"]
    write_vocab(tokens)
    write_emissions(tokens, ["今", "天", "天", {"气": 15, "汽": 14}, "很", "好"])
    write_lm("今天 天气 很 好", "今天 天汽 很 好")
    write("text", f"u {reference}\n")
    rates = run(f"decode --tokens vocab.json e.npz --text text --oracle {options}").err.splitlines()[-2:]
    assert rates == ["CER 33.33% (2 errors in 6 characters)", "oracle CER 16.67% (1 errors in 6 characters)"]


# Subtitles


def test_chinese_subtitles_end_at_the_ends_of_sentences(run):
    sentences = ["今天天气很好。", "我们去公园散步。", "然后回家吃饭。"]
    said = [character for character in "".join(sentences) if character != "。"]
    tokens = ["<blk>", *sorted(set(said))]
    write_tokens(tokens)
    write_emissions(tokens, said, step=25)
    write("text", f"u {''.join(sentences)}\n")
    assert cues(run("align e.npz --text text --tokens tokens.txt --format srt")) == [[each] for each in sentences]


def test_a_title_does_not_end_a_subtitle(run):
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, spelled("we met mr smith today"))
    write("text", "u We met Mr. Smith today.\n")
    assert cues(run("align e.npz --text text --tokens tokens.txt --format srt")) == [["We met Mr. Smith today."]]


# Boosting


def test_boosting_a_word_with_sharp_s_does_not_boost_the_word_with_ss(run):
    """Maße and Masse are different words, and the tokens tell them apart."""
    tokens = ["<pad>", "|", *LATIN, "ß"]
    write_vocab(tokens)
    write_emissions(tokens, [*spelled("die ma"), {"ß": 16, "s": 15}, {"<pad>": 16, "s": 15}, "e"])
    write_lm("die masse")
    write("boost.txt", "maße :20\n")
    ran = run("compile --tokens vocab.json --lm lm.arpa -o g.pt", f"{DECODE} --boost boost.txt")
    assert ran.words == ["die", "maße"]


def test_boosting_a_name_with_a_typographic_apostrophe(run):
    """`fsa align` reads this apostrophe as the token '."""
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, [*spelled("we met o'ne"), {"a": 16, "i": 15}, "l"])
    write_lm("we met")
    write("boost.txt", "O\u2019Neil\n")
    ran = run("compile --tokens tokens.txt --lm lm.arpa -o g.pt", f"{DECODE} --boost boost.txt")
    assert ran.words[-1].lower().replace("\u2019", "'") == "o'neil"


@pytest.mark.parametrize("line", ["neil :9", "neil:9", "neil : 9", "neil\t:9.0 "])
def test_a_bonus_follows_a_colon_with_or_without_spaces(run, line):
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, ["n", "e", {"a": 15, "i": 8}, "l"])
    write("boost.txt", f"{line}\n10:30\nApollo 13\n")
    ran = run("decode --tokens tokens.txt e.npz --boost boost.txt")
    assert ran.words == ["neil"] and ran.names("skipped 2 of 3 .*'10:30', 'Apollo 13'")


def test_a_column_of_bonuses_without_colons_is_refused(run):
    write_tokens(ENGLISH)
    write_emissions(ENGLISH, ["a"])
    write("boost.txt", "neil 9\nada 5\n")
    assert run("decode --tokens tokens.txt e.npz --boost boost.txt").names("line 1: cannot boost 'neil 9'")
