import re
import unicodedata

import pytest
import torch

from fsa.cli.timed_text import ctm_lines, srt_text, textgrid_text
from fsa.decoding.spans import Span, token_runs


def test_runs_merge_repeats_and_drop_blanks(device):
    runs = token_runs(torch.tensor([0, 0, 3, 0, 1, 1, 3, 3], device=device), blank=3)
    assert [column.tolist() for column in runs] == [[0, 0, 1], [0, 3, 4], [2, 4, 6]]
    assert [len(column) for column in token_runs(torch.tensor([], device=device), blank=0)] == [0, 0, 0]


def test_ctm_has_six_fields_whatever_the_word():
    assert ctm_lines("u", [Span("well --", 3, 10, 0.5)], 0.02) == ["u 1 0.060 0.140 well_-- 0.500"]


def test_cues_end_at_sentences_and_pauses():
    words = [Span('"Go."', 0, 9, 1), Span("Not", 10, 19, 1), Span("yet", 20, 29, 1), Span("now", 183_062, 183_070, 1)]
    assert srt_text(words, 0.02) == (
        '1\n00:00:00,000 --> 00:00:00,180\n"Go."\n\n'
        "2\n00:00:00,200 --> 00:00:00,580\nNot yet\n\n"
        "3\n01:01:01,240 --> 01:01:01,400\nnow\n\n"
    )


@pytest.mark.parametrize("frames_per_word", [2, 90])
def test_cues_are_short_and_keep_every_word(frames_per_word):
    words = [Span("w" * (1 + i * 7 % 11), i * frames_per_word, (i + 1) * frames_per_word, 1) for i in range(60)]
    cues = [block.splitlines()[2:] for block in srt_text(words, 0.02).split("\n\n")[:-1]]
    assert " ".join(line for cue in cues for line in cue).split() == [word.text for word in words]
    assert all(len(cue) <= 2 and max(map(len, cue)) <= 42 for cue in cues)
    assert max(len(" ".join(cue).split()) for cue in cues) * frames_per_word * 0.02 <= 6


def test_words_cannot_become_subtitle_markup():
    words = [Span(text, i, i + 1, 1) for i, text in enumerate(["<i>", "{\\an8}", "-->", "a\n\nb"])]
    _, _, line, _ = srt_text(words, 0.02).splitlines()
    assert not set(line) & set("<>{}\\")
    assert unicodedata.normalize("NFKC", line) == "<i> {\\an8} --> a b"


def test_textgrid_tiers_cover_the_utterance_and_double_their_quotes():
    text = textgrid_text([Span('"a"', 5, 50, 1)], [Span("a", 0, 500, 1)], 500, 0.02)
    assert re.findall(r'xmin = (\S+) \s+xmax = (\S+) \s+text = "(.*)" ', text) == [
        ("0", "0.1", ""),
        ("0.1", "1", '""a""'),
        ("1", "10", ""),
        ("0", "10", "a"),
    ]
    assert re.findall(r"intervals: size = (\d+)", text) == ["3", "1"]
