import itertools
import math
import random

import numpy as np
import pytest
import torch

import fsa
from fsa.decoding.align import align
from fsa.decoding.align import best_path as align_search
from fsa.decoding.spans import Span

TOKENS = fsa.SymbolTable.from_str("<blk> 0\na 1\nb 2\nc 3\n| 4\nSIL 5")


def viterbi(frames, ids, blank=0):
    """The best score and labels, from the whole table of the textbook recursion."""
    frames = frames.double().cpu().numpy()
    states = np.full(2 * len(ids) + 1, blank)
    states[1::2] = ids
    no_skip = np.where(np.r_[False, False, states[2:] != states[:-2]][: len(states)], 0, -np.inf)
    scores, moves = np.r_[0, np.full(len(states) - 1, -np.inf)], []
    for row in frames:
        padded = np.r_[-np.inf, -np.inf, scores]
        ways = np.stack([scores, padded[1:-1], padded[:-2] + no_skip])
        moves.append(ways.argmax(0).astype(np.int8))
        scores = ways.max(0) + row[states]
    state = len(states) - 1 - int(scores[:-3:-1].argmax())
    best, labels = scores[state], []
    for move in reversed(moves):
        labels.append(int(states[state]))
        state -= int(move[state])
    return best, labels[::-1]


def noise(seed, *size):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def saying(labels, num_classes=6, seed=0, margin=9):
    return noise(seed, len(labels), num_classes) + margin * torch.eye(num_classes, dtype=torch.float64)[labels]


def collapsed(labels, blank=0):
    return [label for label, _ in itertools.groupby(labels) if label != blank]


def flawed(seed, flaw, count):
    """Frames of `count` tokens, and a transcript of them with a flaw."""
    draw = random.Random(seed)
    ids = [draw.randrange(1, 12) for _ in range(count)]
    if flaw == "refrain":
        ids = ids[:9] * (count // 9)
    frames = saying([label for i in ids for label in [i] * draw.randint(1, 2) + [0] * draw.randint(1, 3)], 12, seed)
    at, size = draw.randrange(count // 2), draw.randint(count // 30, count // 3)
    other = [draw.randrange(1, 12) for _ in range(size)]
    return frames, {
        "slips": [draw.randrange(1, 12) if draw.random() < 0.06 else i for i in ids],
        "refrain": ids[:at] + ids[at + size :],
        "gap": ids[:at] + ids[at + size :],
        "late start": ids[size:],
        "early end": ids[:-size],
        "unsaid": ids[:at] + other + ids[at:],
        "unsaid end": ids + other,
        "moved": ids[:at] + ids[at + size :] + other,
        "unrelated": draw.sample(ids, len(ids)),
    }[flaw]


FLAWS = ["slips", "refrain", "gap", "late start", "early end", "unsaid", "unsaid end", "moved", "unrelated"]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_a_batch_equals_viterbi_for_any_blank_and_with_impossible_classes(device, seed):
    draw, blank = random.Random(seed), seed % 4
    log_probs = 30 * noise(seed, 8, 40, 4)
    log_probs[noise(seed + 1, 8, 40, 4) > 1.5] = -math.inf
    lengths = [0, 0, *(draw.randint(1, 40) for _ in range(6))]
    counts = [0, 1, 0, *(draw.randint(1, length) * 3 // 4 for length in lengths[3:])]
    transcripts = [draw.choices([i for i in range(4) if i != blank], k=count) for count in counts]
    results = align(log_probs.to(device), lengths, transcripts, blank=blank)
    for result, frames, length, ids in zip(results, log_probs, lengths, transcripts, strict=True):
        score, labels = viterbi(frames[:length], ids, blank)
        assert result.score == pytest.approx(score)
        assert (result.error is None) == (score > -math.inf)
        assert result.labels.tolist() == ([] if result.error else labels)
        assert result.labels.device == device


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("route", ["proved", "checked"])
@pytest.mark.parametrize("seed", range(2))
def test_a_flawed_transcript_equals_viterbi(device, monkeypatch, flaw, route, seed):
    if route == "checked":
        monkeypatch.setattr(align_search, "ALWAYS_PROVED", 0)
        monkeypatch.setattr(align_search, "LOOKAHEAD", 300)
    frames, ids = flawed(seed, flaw, 500)
    (result,) = align(frames[None].to(device), [len(frames)], [ids])
    score, labels = viterbi(frames, ids)
    assert result.score == pytest.approx(score, abs=1e-6)
    assert result.labels.tolist() == labels


@pytest.mark.kernels
@pytest.mark.parametrize("flaw", ["slips", "gap", "unsaid end"])
def test_a_beam_that_is_too_narrow_is_widened_or_replaced(device, monkeypatch, flaw):
    for name, value in {"FIRST_BEAM": 1.0, "ALWAYS_PROVED": 0, "LOOKAHEAD": 60}.items():
        monkeypatch.setattr(align_search, name, value)
    frames, ids = flawed(1, flaw, 45)
    assert align(frames[None].to(device), [len(frames)], [ids])[0].labels.tolist() == viterbi(frames, ids)[1]


def test_exact_finds_a_path_that_trails_for_longer_than_the_checks_look_ahead(device, monkeypatch):
    monkeypatch.setattr(align_search, "ALWAYS_PROVED", 0)
    monkeypatch.setattr(align_search, "LOOKAHEAD", 40)
    lexicon = fsa.Lexicon([("word", "ab" * 100), ("word", "cb" * 100)], fsa.SymbolTable.from_str("_ 0\na 1\nb 2\nc 3"))
    frames = torch.full((200, 4), -500.0)
    frames[1::2, 2] = frames[::2, 3] = frames[0, 1] = 0
    frames[2::2, 1], frames[0, 3] = -2, -100  # "cb" starts 100 behind, and ends 98 ahead.
    frames = frames.repeat_interleave(torch.tensor([1, 7]).repeat(100), 0)
    (result,) = align(frames[None].to(device), [len(frames)], ["word"], lexicon, exact=True)
    assert result.score == -100


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8))
def test_variants_separators_and_silence_equal_the_best_of_every_reading(device, seed):
    entries = [("x", "ab", 0.5), ("x", "b", 1.0), ("x", "cca", 0.25), ("y", "a", 1.0), ("y", "bc", 0.5)]
    has_separator, has_silence = seed % 2, seed // 2 % 2
    tokens = TOKENS if has_separator else fsa.SymbolTable.from_str("<blk> 0\na 1\nb 2\nc 3\nd 4\nSIL 5")
    lexicon = fsa.Lexicon(entries, tokens, silence="SIL" if has_silence else None, silence_cost=0.7)
    pauses = [([], 0), ([5], -0.7)][: 1 + has_silence]
    between = [([4] * has_separator + ids, score) for ids, score in pauses]
    edge = between + pauses * has_separator
    x, y = ([([tokens[c] for c in ids], math.log(p)) for w, ids, p in entries if w == word] for word in "xy")
    frames = (3 + 40 * (seed // 4)) * noise(seed, 18, 6)

    def total(reading):
        score, labels = viterbi(frames, [i for ids, _ in reading for i in ids])
        return score + sum(score for _, score in reading), labels

    score, labels = max(map(total, itertools.product(edge, x, between, y, edge)))
    (result,) = align(frames[None].to(device), [18], ["x Y"], lexicon)
    assert (result.score, result.labels.tolist()) == (pytest.approx(score), labels)
    assert [word.text for word in result.words] == ["x", "Y"]


def test_a_long_transcript_follows_the_variants_that_were_said(device):
    draw, variants = random.Random(0), {"x": ["abcabcab", "b", "cca"], "y": ["a", "bc"]}
    lexicon = fsa.Lexicon([(w, each) for w in variants for each in variants[w]], TOKENS, silence="SIL")
    words = draw.choices("xy", k=600)
    said = [i for w in words for i in [*map(TOKENS.get, draw.choice(variants[w])), 4, 5][: -draw.randint(0, 1) or None]]
    frames = saying([label for i in said for label in (i, 0)], margin=20)
    (result,) = align(frames[None].to(device), [len(frames)], [words], lexicon)
    assert collapsed(result.labels.tolist()) == said


@pytest.mark.parametrize("entry", ["ab|", "|ab", "|ab|"])
def test_separators_in_a_lexicon_come_once_between_words_and_outside_their_spans(device, entry):
    frames = saying([1, 2, 4, 1, 2]).to(device)
    (result,) = align(frames[None], [5], ["x x"], fsa.Lexicon([("x", entry)], TOKENS))
    assert [(word.start, word.end) for word in result.words] == [(0, 2), (3, 5)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_spans_have_the_mean_probability_of_their_frames_even_from_logits(device, dtype):
    logits = (saying([0, 1, 1, 0, 2, 4, 4, 3, 0], margin=4) + 3 * noise(1, 9, 1)).to(device, dtype).requires_grad_()
    (result,) = align(logits[None], [9], [["AB", "c"]], fsa.Lexicon([], TOKENS))
    p = logits.double().softmax(1)[range(9), [0, 1, 1, 0, 2, 4, 4, 3, 0]].tolist()

    def span(text, *frames):
        return Span(text, frames[0], frames[-1] + 1, pytest.approx(sum(p[t] for t in frames) / len(frames), abs=1e-6))

    assert result.tokens == [span("a", 1, 2), span("b", 4), span("|", 5, 6), span("c", 7)]
    assert result.words == [span("AB", 1, 2, 4), span("c", 7)]


def test_every_form_of_input_gives_the_same_result(device):
    log_probs, lengths, ids = noise(0, 5, 9, 2).float().to(device).permute(2, 1, 0), [9, 6], [[1, 1, 2], [4]]
    log_probs[1, 6:] = math.nan  # Padding is never read.
    segments = torch.tensor([[0, 0, 9], [1, 0, 6]])
    shape = fsa.ragged.create_ragged_shape2(torch.tensor([0, 9, 15], device=device))
    with torch.inference_mode():
        results = [
            align(log_probs, torch.tensor(lengths), [torch.tensor(each) for each in ids]),
            align(fsa.DenseFsaVec(log_probs, segments), None, fsa.RaggedTensor(ids)),
            align(fsa.RaggedTensor(shape, log_probs.flatten(0, 1)[:15]), None, ids),
        ]
    expected = [viterbi(frames[:length], each)[1] for frames, length, each in zip(log_probs, lengths, ids)]
    assert [[each.labels.tolist() for each in result] for result in results] == [expected] * 3
    assert align(log_probs[:0], [], []) == []


def test_an_utterance_that_cannot_be_aligned_says_why_and_spares_its_batch(device):
    log_probs = saying([1, 0, 1, 4, 2]).repeat(8, 1, 1).to(device)
    log_probs[2, 3, 5], log_probs[3, 1, 0], log_probs[4, 2], log_probs[5, :, 2] = (
        math.nan,
        math.inf,
        -math.inf,
        -math.inf,
    )
    transcripts = ["aa b", "aa z", *["aa b"] * 6]
    *bad, good = align(log_probs, [4, 5, 5, 5, 5, 5, 0, 5], transcripts, fsa.Lexicon([], TOKENS))
    causes = ["at least 5 frames", "'z'", "frame 3 holds NaN", "frame 1 holds", "frame 2 is -inf", "zero", "are 0"]
    for result, cause in zip(bad, causes, strict=True):
        assert cause in result.error
        assert (result.score, len(result.labels), result.tokens, result.words) == (-math.inf, 0, [], [])
    assert [(word.text, word.start, word.end) for word in good.words] == [("aa", 0, 3), ("b", 4, 5)]


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"transcripts": [[1, 0]]}, ValueError, r"transcripts\[0\]\[1\] is 0, which is the blank"),
        ({"transcripts": [[4]]}, ValueError, "has 4 classes"),
        ({"transcripts": [[-1]]}, ValueError, "is -1"),
        ({"transcripts": [[1.0]]}, TypeError, "token ids"),
        ({"transcripts": ["a b"]}, TypeError, "need a lexicon"),
        ({"transcripts": "a"}, TypeError, "transcripts must be a list"),
        ({"transcripts": []}, ValueError, "each of 1 utterances"),
        ({"blank": 4}, ValueError, "blank is 4"),
        ({"blank": 1.5}, TypeError, "blank must be an integer"),
        ({"lengths": None}, TypeError, "lengths must be given"),
        ({"lexicon": "file"}, TypeError, "lexicon must be"),
        ({"lexicon": fsa.Lexicon([], TOKENS), "transcripts": ["a"]}, ValueError, "the token 4"),
        ({"lexicon": fsa.Lexicon([], TOKENS), "blank": 1}, ValueError, "lexicon's blank is 0"),
    ],
)
def test_bad_arguments_are_named(device, changes, error, cause):
    with pytest.raises(error, match=cause):
        align(**{"log_probs": torch.zeros(1, 3, 4, device=device), "lengths": [3], "transcripts": [[1]], **changes})


def test_real_speech_with_a_sentence_left_out_equals_viterbi(device, speech):
    tokens, emissions = fsa.SymbolTable.from_file(speech / "tokens.txt"), np.load(speech / "emissions.npz")
    lines = [line.split() for line in (speech / "text").read_text().splitlines()][:10]
    frames = torch.cat([torch.from_numpy(emissions[name]) for name, *_ in lines])
    ids = [tokens[letter] for i, (_, *words) in enumerate(lines) if i != 4 for word in words for letter in word + "|"]
    (result,) = align(frames[None].to(device), [len(frames)], [ids])
    assert result.score == pytest.approx(viterbi(frames, ids)[0], abs=1e-6)
    assert collapsed(result.labels.tolist()) == ids


@pytest.mark.parametrize("seed", range(10))
def test_alternatives_and_wildcards_allow_what_they_do_in_a_numerator(device, seed):
    blank, draw = seed % 2 * 3, random.Random(seed)
    a, b, c = (token for token in range(4) if token != blank)
    items = [a, a, b, c, ..., {a, (a, b)}, {b, ()}, {(), (c, frozenset({a, c}))}]
    transcripts = [[a, ..., a], [...], *(draw.choices(items, k=draw.randint(1, 4)) for _ in range(12))]
    log_probs = (3 * noise(seed, len(transcripts), 9, 4)).log_softmax(-1).to(device)
    log_probs[0] = saying([a] * 9, 4).log_softmax(-1)
    graphs = fsa.numerator_graphs(transcripts, fsa.Topology("ctc", 3, blank), device=device)
    expected = fsa.dense_tot_scores(graphs, list(log_probs), log_semiring=False).tolist()
    results = align(list(log_probs), None, transcripts, blank=blank)
    assert [result.score for result in results] == pytest.approx(expected)
    for result in results:
        assert [int(span.text) for span in result.tokens] == collapsed(result.labels.tolist(), blank)


def test_only_the_words_that_were_said_get_spans(device):
    frames = saying([3, 3, 4, 1, 4, 2, 0, 2, 4, 3, 1, 4, 3]).log_softmax(-1).to(device)
    transcript = [..., {"a bb", "ab"}, {"", "b"}, "ca", {"c", "cc"}]
    (result,) = align([frames], None, [transcript], fsa.Lexicon([], TOKENS))
    assert [(word.text, word.start, word.end) for word in result.words] == [
        ("a", 3, 4),
        ("bb", 5, 8),
        ("ca", 9, 11),
        ("c", 12, 13),
    ]
