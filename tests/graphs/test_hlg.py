import itertools
import math

import pytest

import fsa
import oracle
from examples import ARPA, TOKENS, dense, same, spoken
from readings import WORDS, random_model


def backed_off_score(grammar, labels, backoff_label):
    """Walk the grammar, taking a back-off arc only where the word has none."""
    arcs = {(source, label): (dest, score) for source, dest, label, score in oracle.arcs_of(grammar)}
    state, total = 0, 0.0
    for label in (*labels, -1):
        while True:
            found = (state, label) in arcs
            state, score = arcs[state, label if found else backoff_label]
            total += score
            if found:
                break
    return total


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_grammar_scores_sentences_as_back_off_defines(tmp_path, seed, order):
    ngrams, words = random_model(seed, order, tmp_path / "lm"), fsa.SymbolTable(dict(enumerate(WORDS, 1)))
    grammar = fsa.grammar_fsa(fsa.read_arpa(tmp_path / "lm"), words, backoff_label=9)
    for sentence in (s for size in range(5) for s in itertools.product(WORDS, repeat=size)):
        expected = oracle.sentence_score(ngrams, order, sentence) * math.log(10)
        assert backed_off_score(grammar, [words[word] for word in sentence], 9) == pytest.approx(expected, abs=1e-4)


def decoded(graph, frames):
    lattice = fsa.intersect_dense(graph, dense(frames[None].to(graph.device), [len(frames)]), 1.0)
    best = fsa.shortest_path(lattice, True)
    return [graph.aux_labels_sym[word] for word in fsa.get_aux_labels(best)[0]], best.scores.sum().item()


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize(
    ("tokens", "lexicon"),
    [
        (TOKENS, None),
        (TOKENS, {"a": ["a"], "ab": ["ab", "cc"], "b": ["a"], "cab": ["abc"]}),
        (TOKENS.replace("|", "x"), {"a": ["a"], "ab": ["ab", "aa"], "b": ["b", "a"], "cab": ["cab"]}),
    ],
    ids=["spelled", "homophones", "no word ends"],
)
def test_the_graph_finds_the_best_sentence_for_what_was_said(device, tmp_path, order, tokens, lexicon):
    random_model(0, order, tmp_path / "lm")
    tokens, lm = fsa.SymbolTable.from_str(tokens), fsa.read_arpa(tmp_path / "lm")
    spellings = lexicon or {word: [word] for word in WORDS}
    (tmp_path / "lexicon").write_text("".join(f"{w}\t{' '.join(s)}\r\n" for w in spellings for s in spellings[w]))
    graph = fsa.compile_hlg(tokens, lm, lexicon and tmp_path / "lexicon").to(device)
    words, end = graph.aux_labels_sym, "|" if "|" in tokens else ""
    readings = {}
    for labels, score in oracle.best_by_labels(fsa.grammar_fsa(lm, words), 4).items():
        sentence = [words[label] for label in labels]
        for choice in itertools.product(*(spellings[word] for word in sentence)):
            readings.setdefault("".join(spelling + end for spelling in choice), []).append((score, sentence))
    for said in [said for said in readings if len(said) <= (7 if end else 4)]:
        frames = spoken("".join(f"{token}{token}_" for token in said), tokens)
        frames[frames < -1] = -math.inf
        sentence, score = decoded(graph, frames.where(frames.isinf(), 0))
        assert score == pytest.approx(max(readings[said])[0], abs=1e-4)
        assert any(sentence == reading and score < best + 1e-4 for best, reading in readings[said])


def test_words_that_cannot_be_spelled_are_counted_in_one_warning(tmp_path):
    (tmp_path / "lm").write_text(ARPA.replace("cab", "c|b"))
    with pytest.warns(UserWarning, match="skipped 2 of 4 words") as warned:
        graph = fsa.compile_hlg(fsa.SymbolTable.from_str(TOKENS), tmp_path / "lm")
    assert len(warned) == 1
    assert graph.aux_labels_sym.symbols == ["<eps>", "a", "ab"]


@pytest.mark.parametrize(
    ("tokens", "lexicon", "cause"),
    [
        ("<blk> 0\nx 1", None, "no word"),
        (TOKENS + "\u2581ab 5", None, "word pieces"),
        (TOKENS, "a a\n\nab a q", "line 3: the word 'ab' uses 'q', which is not a token"),
        (TOKENS, "a <blk>", "line 1.*the blank"),
        (TOKENS, "a", "line 1.*no tokens"),
        (TOKENS, "\n", "the lexicon is empty"),
    ],
)
def test_spellings_that_cannot_work_are_refused(tmp_path, tokens, lexicon, cause):
    (tmp_path / "lm").write_text(ARPA)
    (tmp_path / "lexicon").write_text(lexicon or "")
    with pytest.raises(ValueError, match=cause):
        fsa.compile_hlg(fsa.SymbolTable.from_str(tokens), tmp_path / "lm", lexicon and tmp_path / "lexicon")


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize(
    ("word_end", "lexicon"),
    [("<space>", "a a\nab a b"), ("|", "a a\nab a b\n<sil> |"), ("|", "a a #1\nab a b"), ("|", "a a |\nab a b |")],
)
def test_lexicons_that_differ_in_their_marks_give_one_graph(tmp_path, word_end, lexicon):
    (tmp_path / "lm").write_text(ARPA)
    (tmp_path / "lexicon").write_text(lexicon)
    tokens = fsa.SymbolTable.from_str(TOKENS)
    expected = fsa.compile_hlg(tokens, tmp_path / "lm", fsa.Lexicon.spell(["a", "ab"], tokens))
    tokens = fsa.SymbolTable.from_str(TOKENS.replace("|", word_end))
    assert same(fsa.compile_hlg(tokens, tmp_path / "lm", tmp_path / "lexicon"), expected)
