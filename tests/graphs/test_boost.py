import itertools
import math

import pytest
import torch

import fsa
from examples import ARPA, TOKENS, dense, same
from fsa.decoding.boost import boosted
from readings import Reader, random_model, words_of

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

PIECES = "<blk> 0\n▁a 1\nb 2\n▁c 3"
IN_PIECES = [("a", ["▁a"]), ("ab", ["▁a", "b"]), ("cab", ["▁c", "b"]), ("cab", ["▁c"])]


def compiled(tmp_path, tokens=TOKENS, entries=None, seed=None, **options):
    (tmp_path / "lm").write_text(ARPA)
    if seed is not None:
        random_model(seed, 3, tmp_path / "lm")
    tokens = fsa.SymbolTable.from_str(tokens)
    return fsa.compile_hlg(tokens, tmp_path / "lm", entries and fsa.Lexicon(entries, tokens), **options)


def occurrences(phrase, sentence):
    phrase, words = phrase.split(), sentence.split()
    return sum(words[i : i + len(phrase)] == phrase for i in range(len(words)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("tokens", "entries"), [(TOKENS, None), (PIECES, IN_PIECES)])
def test_each_reading_gains_the_bonuses_of_its_phrases_in_any_context(tmp_path, seed, tokens, entries):
    phrases = {"ab": 2.0, "a ab": 3.0, "a ab a": 1.5}
    graph = compiled(tmp_path, tokens, entries, seed)
    before, after, seen = Reader(graph), Reader(boosted(graph, phrases)), set()
    for frames in itertools.product(range(4), repeat=7 if entries is None else 5):
        expected = before.readings(frames)
        for sentence in expected:
            seen.update(phrase for phrase in phrases if occurrences(phrase, sentence))
            expected[sentence] += sum(bonus * occurrences(phrase, sentence) for phrase, bonus in phrases.items())
        if not any("a ab a ab" in sentence for sentence in expected):  # Phrases that overlap.
            assert after.readings(frames) == pytest.approx(expected, abs=1e-4)
    assert seen == set(phrases)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("tokens", "entries", "word", "texts"),
    [
        (TOKENS, None, "bb", ["b _ b", "a | b _ b b | | a", "b _ b | b _ b |", "b b |", "a | b _ b | c |"]),
        (PIECES, IN_PIECES, "abb", ["▁a b _ b", "▁a _ ▁a b _ b b ▁a b _ b ▁c", "▁a b b", "▁c b _ b ▁a b _ b"]),
    ],
)
def test_a_new_word_scores_as_if_spelled_plus_its_bonus(tmp_path, is_open, tokens, entries, word, texts):
    graph = compiled(tmp_path, tokens, entries, open_vocabulary=is_open)
    fsa.save(boosted(boosted(graph, {word: 5}), {"cbbb": 1}), tmp_path / "graph")
    after, spelling = (
        Reader(fsa.load(tmp_path / "graph")),
        Reader(compiled(tmp_path, tokens, entries, open_vocabulary=True)),
    )
    assert is_open == hasattr(after.graph, "first_piece")
    assert after.graph.aux_labels_sym[word] < getattr(after.graph, "unknown_word", math.inf)
    assert word not in graph.aux_labels_sym
    for text in texts:
        expected = {
            sentence: score + 5 * occurrences(word, sentence)
            for sentence, score in spelling.readings(spelling.frames(text)).items()
            if is_open or all(each in after.graph.aux_labels_sym for each in sentence.split())
        }
        assert after.readings(after.frames(text)) == pytest.approx(expected, abs=1e-4)


def test_a_phrase_mixes_known_and_new_words_in_any_case(tmp_path):
    graph = compiled(tmp_path, open_vocabulary=True)
    before, after = Reader(graph), Reader(boosted(graph, {"A  bc CAB": 6}))
    for text, gain in (("c a b | a | _ | b c | c a b", 6), ("a | b c | a |", 0)):
        expected = {sentence: score + gain for sentence, score in before.readings(before.frames(text)).items()}
        assert after.readings(after.frames(text)) == pytest.approx(expected, abs=1e-4)
    assert same(graph, compiled(tmp_path, open_vocabulary=True))
    assert not hasattr(graph, "boost_scores")


def test_the_bonus_keeps_a_rare_name_within_a_narrow_beam(device, tmp_path):
    graph = boosted(compiled(tmp_path).to(device), {"bcbc": 25})
    graph.scores = graph.scores + graph.boost_scores
    heard = torch.eye(5)[[2, 2, 2, 2, 1]] * 0.5 + torch.eye(5)[[3, 4, 3, 4, 1]] * 0.4 + 0.02
    lattice = fsa.intersect_dense_pruned(graph, dense(heard.log()[None].to(device), [5]), 4, 1, 0, 100)
    assert words_of(graph, fsa.get_aux_labels(fsa.shortest_path(lattice))[0]) == ["bcbc"]


def test_no_phrases_change_nothing(tmp_path):
    graph = compiled(tmp_path)
    assert same(boosted(graph, {}), graph)


@pytest.mark.parametrize(
    ("phrases", "cause"),
    [
        ({"a zoo": 1}, "'zoo' cannot be spelled"),
        ({" ": 1}, "no words"),
        ({"a": -1}, "from 0 up"),
        ({"<s>": 1}, "'<s>'"),
    ],
)
def test_phrases_that_cannot_work_are_refused(tmp_path, phrases, cause):
    with pytest.raises(ValueError, match=cause):
        boosted(compiled(tmp_path), phrases)


def test_only_a_compiled_graph_is_boosted(tmp_path):
    for graph in (fsa.ctc_topo(3), fsa.create_fsa_vec([compiled(tmp_path)])):
        with pytest.raises(ValueError, match="compile_hlg"):
            boosted(graph, {"a": 1})
