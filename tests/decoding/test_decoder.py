import itertools
import math
from pathlib import Path

import pytest
import torch

import fsa
import oracle
from examples import ARPA, TOKENS, random_frames, spoken

TABLE = fsa.SymbolTable.from_str(TOKENS)
LARGER = (
    ARPA.replace("ngram 1=6", "ngram 1=7")
    .replace("-1.3\tzoo", "-1.3\tzoo\n-1.0\tba\t-0.7")
    .replace("-0.3\ta ab", "-2.3\ta ab")
)


@pytest.fixture
def model(tmp_path):
    def read(text):
        (tmp_path / "lm").write_text(text)
        return fsa.read_arpa(tmp_path / "lm")

    return read


@pytest.fixture
def graph_of(model):
    def compiled(tokens=TABLE, **options):
        with pytest.warns(match="skipped"):
            return fsa.compile_hlg(tokens, model(ARPA), **options)

    return compiled


def log10_score(arpa, words):
    fields = [line.split("\t") for line in arpa.splitlines() if "\t" in line]
    ngrams = {tuple(words.split()): (float(score), float(*rest or [0])) for score, words, *rest in fields}
    return oracle.sentence_score(ngrams, 3, words)


def best_by_words(graph, log_probs, lm_scale, word_bonus):
    """Words -> (score, acoustic score), over every path of the graph."""
    labels, lm_scores, best = graph.labels.tolist(), graph.scores.tolist(), {}
    for path, total in oracle.dense_paths(graph, log_probs.tolist()):
        words = tuple(graph.aux_labels_sym[word] for word in oracle.values_along(graph, "aux_labels", [path])[0])
        am = sum(row[labels[arc]] for row, arc in zip(log_probs.tolist(), path))
        assert total == pytest.approx(am + sum(lm_scores[arc] for arc in path))
        best[words] = max(best.get(words, (-math.inf,)), (am + lm_scale * (total - am) + word_bonus * len(words), am))
    return best


def test_the_nbest_list_is_every_word_sequence_in_order_with_separate_scores(device, graph_of):
    graph, log_probs = graph_of(), random_frames(0, 2, 6, 5)
    decoder = fsa.Decoder(graph, lm_scale=0.5, word_bonus=1.5, beam=1e3, lattice_beam=1e3, device=device)
    for frames, decoding in zip((log_probs[0, :4], log_probs[1]), decoder(log_probs, [4, 6])):
        expected, found = best_by_words(graph, frames, 0.5, 1.5), decoding.nbest(10**6)
        assert [tuple(each.words) for each in found] == sorted(expected, key=expected.get, reverse=True)
        assert found[0] == decoding.best
        for each in found:
            assert (each.score, each.am_score) == pytest.approx(expected[tuple(each.words)], abs=1e-4)
            assert each.score == pytest.approx(each.am_score + 0.5 * each.lm_score + 1.5 * len(each.words), abs=1e-4)
        for reference in (["a", "ab"], ["nothing", "cab", "a", "a"], []):
            assert decoding.oracle_errors(reference) == min(
                oracle.edit_distance(reference, words) for words in expected
            )


def textbook_graph(model):
    """As k2's recipes build it: a word's label comes as early as it can."""
    words = fsa.SymbolTable.from_str("a 1\nab 2\ncab 3")
    lexicon = fsa.Lexicon.spell(["a", "ab", "cab"], TABLE).to_fsa(words)
    graph = fsa.compose(fsa.ctc_topo(4), fsa.remove_epsilon(fsa.compose(lexicon, fsa.grammar_fsa(model(ARPA), words))))
    graph.labels_sym = TABLE
    return graph


@pytest.mark.parametrize("kind", ["closed", "open", "textbook"])
def test_words_and_tokens_have_the_frames_where_they_were_spoken(device, graph_of, model, kind):
    graph = textbook_graph(model) if kind == "textbook" else graph_of(open_vocabulary=kind == "open")
    (decoding,) = fsa.Decoder(graph.to(device))([spoken("__cca_bb_||__a|_", TABLE)])
    assert [(span.text, span.start, span.end) for span in decoding.word_spans] == [("cab", 2, 8), ("a", 13, 14)]
    assert [(span.text, span.start, span.end) for span in decoding.token_spans][2:4] == [("b", 6, 8), ("|", 9, 11)]
    assert decoding.tokens == list("cab|a|")
    assert all(span.confidence > 0.99 for span in decoding.word_spans + decoding.token_spans)


def test_a_confidence_is_the_words_share_of_the_lattice_times_the_root_of_its_weakest_token(graph_of):
    log_probs = spoken("a|ab|", TABLE)
    log_probs[3] = torch.tensor([0.5, 0, 0, 0.5, 0]).log()
    (decoding,) = fsa.Decoder(graph_of(), lattice_beam=4)([log_probs])
    paths = oracle.listing(decoding.lattice)
    shares = (0.5 * torch.tensor([score for _, score in paths])).softmax(0)
    share = sum(share for (words, _), share in zip(paths, shares.tolist()) if words[1] == paths[shares.argmax()][0][1])
    assert 0.5 < share < 0.99
    expected = [0.995, 0.995 * share * (0.5**0.5 if decoding.words[1] == "ab" else 1)]
    assert [span.confidence for span in decoding.word_spans] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("tokens", "said", "times"),
    [
        (TOKENS, [2, 1, 3, 2, 4, 4, 0, 1, 2, 3], [(0, 1), (2, 6), (8, 10)]),
        (
            "<blk> 0\n\u2581a 1\n\u2581b 2\na 3\nb 4\nc 5\n\u2581c 6",
            [1, 0, 2, 3, 5, 5, 1, 1, 4],
            [(0, 1), (2, 6), (6, 9)],
        ),
        ("| 0\nA 1\nB 2\n<pad> 3\nC 4", [1, 0, 2, 1, 4, 4, 3, 0, 1, 2], [(0, 1), (2, 6), (8, 10)]),
    ],
)
def test_a_word_that_the_model_lacks_comes_out_spelled(device, graph_of, tokens, said, times):
    tokens = fsa.SymbolTable.from_str(tokens)
    log_probs = (20.0 * torch.nn.functional.one_hot(torch.tensor(said), len(tokens))).log_softmax(-1)
    pieces = [(word, ["\u2581" + word[0], *word[1:]]) for word in ("a", "ab", "cab")]
    lexicon = fsa.Lexicon(pieces, tokens) if "\u2581a" in tokens else None
    decoder = fsa.Decoder(graph_of(tokens, lexicon=lexicon, open_vocabulary=True), lattice_beam=15, device=device)
    (decoding,) = decoder(log_probs[None])
    assert decoding.text == "a bac ab"
    assert [(span.start, span.end) for span in decoding.word_spans] == times
    texts = [each.text for each in decoding.nbest(100)]
    assert len(set(texts)) == len(texts)
    stream = decoder.stream(keep_lattice=False)
    assert [word for frame in log_probs for word in stream.feed(frame[None]).settled] + stream.feed(
        final=True
    ).settled == decoding.words


@pytest.mark.parametrize("phrase", ["ba", "a ab"])
def test_a_boost_tips_a_close_call(graph_of, phrase):
    unsure = {"ba": ("ba|", "_a|"), "a ab": ("a|ab|", "_|cab")}[phrase]
    log_probs = torch.logaddexp(spoken(unsure[0], TABLE) - 3.5, spoken(unsure[1], TABLE))[None]
    graph = graph_of(open_vocabulary=True)
    assert fsa.Decoder(graph)(log_probs)[0].text != phrase
    assert fsa.Decoder(graph, boost={phrase: 15})(log_probs)[0].text == phrase


@pytest.mark.parametrize("nbest", [None, 5])
def test_rescoring_gives_the_scores_of_true_back_off(graph_of, model, nbest):
    log_probs = torch.logaddexp(spoken("a|ab|ba|", TABLE), random_frames(0, 8, 5))[None]
    (decoding,) = fsa.Decoder(graph_of(open_vocabulary=True, unknown_token_cost=0.5), word_bonus=1, lattice_beam=9)(
        log_probs
    )
    before = {each.text: each for each in decoding.nbest(nbest or 10**6)}
    after = decoding.rescored(model(LARGER), lm_scale=0.9, nbest=nbest).nbest(10**6)
    assert {each.text for each in after} == before.keys()
    known = [each for each in after if set(each.words) <= {"a", "ab", "cab", "ba"}]
    assert any("ba" in each.words for each in known) or nbest
    for each in known:
        assert each.lm_score == pytest.approx(math.log(10) * log10_score(LARGER, each.words), abs=1e-4)
        assert each.am_score == pytest.approx(before[each.text].am_score, abs=1e-4)
        assert each.score == pytest.approx(each.am_score + 0.9 * each.lm_score + len(each.words), abs=1e-4)


def test_a_word_that_the_new_model_lacks_backs_off_and_pays_for_its_spelling(graph_of, model):
    graph = graph_of(open_vocabulary=True, unknown_cost=3, unknown_token_cost=0.5)
    (decoding,) = fsa.Decoder(graph)([spoken("a|cc_cb|", TABLE)])
    with_unknown = LARGER.replace("zoo", "<unk>")  # As in decoding, its probability plays no part.
    expected = math.log(10) * (log10_score(with_unknown, ["a", "<unk>"]) + 1.3) - 3 - 3 * 0.5
    for arpa in (LARGER, with_unknown):
        best = decoding.rescored(model(arpa)).best
        assert (best.text, best.lm_score) == ("a ccb", pytest.approx(expected, abs=1e-4))


def test_rescoring_finds_a_word_that_was_not_the_best_spelling(graph_of, model):
    frames = torch.logaddexp(spoken("a|bc|", TABLE), spoken("a|ba|", TABLE) - 1).log_softmax(-1)
    (decoding,) = fsa.Decoder(graph_of(open_vocabulary=True, unknown_token_cost=1.5))([frames])
    assert [each.text for each in decoding.nbest(2)] == ["a bc", "a ba"]
    assert decoding.rescored(model(LARGER)).text == "a ba"


@pytest.mark.parametrize("name", ["version-1.lm", "probing.bin"])
def test_rescoring_asks_the_model_where_it_lies(graph_of, name):
    lm = fsa.load_lm(Path(__file__).parents[1] / "formats" / "lm" / name)
    (decoding,) = fsa.Decoder(graph_of(), lattice_beam=20)(random_frames(0, 1, 14, 5))
    found = [each for each in decoding.rescored(lm).nbest(300) if set(each.words) <= set(lm.vocabulary)]
    assert len(found) > 10
    assert [each.lm_score for each in found] == pytest.approx(lm.score(each.words for each in found).tolist(), abs=1e-4)


@pytest.mark.filterwarnings("ignore:too few n-grams")
def test_a_model_over_tokens_is_not_taken_for_one_over_words_in_rescoring(graph_of):
    (decoding,) = fsa.Decoder(graph_of())([spoken("a|", TABLE)])
    with pytest.raises(ValueError, match="needs a model over words"):
        decoding.rescored(fsa.train_lm(["a cab"], 2, lexicon=fsa.Lexicon((), TABLE)))


def test_a_callers_scorer_reorders_the_list_and_keeps_the_times(graph_of):
    (decoding,) = fsa.Decoder(graph_of(), lattice_beam=20)([spoken("_a|ab|", TABLE)])
    rescored = decoding.rescored(
        lambda texts: torch.tensor([0.0 if text == "a a" else -90.0 for text in texts]), weight=0.5
    )
    (before,) = (each for each in decoding.nbest(50) if each.text == "a a")
    assert (decoding.text, rescored.text, rescored.best.lm_score) == ("a ab", "a a", pytest.approx(before.lm_score / 2))
    assert [(span.start, span.end) for span in rescored.word_spans] == [(1, 2), (3, 4)]
    with pytest.raises(ValueError, match="a log-probability for each"):
        decoding.rescored(lambda texts: [0.0])


@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_stream_ends_as_offline_decoding_does(device, graph_of, size):
    log_probs = torch.logaddexp(spoken("a|ab|_cab|bac|" * 5, TABLE), random_frames(0, 70, 5) - 2)
    decoder = fsa.Decoder(graph_of(open_vocabulary=True), min_active=1, device=device)
    (offline,), stream = decoder(log_probs[None]), decoder.stream()
    settled = list(itertools.chain(*(stream.feed(chunk).settled for chunk in log_probs.split(size))))
    assert len(settled) > 10 and settled == offline.words[: len(settled)] == stream.words[: len(settled)]
    online = stream.finish()
    assert (online.nbest(5), online.word_spans) == (offline.nbest(5), offline.word_spans)


def test_silence_no_frames_and_no_path_are_not_errors(graph_of, model):
    silent, empty, impossible = fsa.Decoder(graph_of())(
        [spoken("___", TABLE), torch.zeros(0, 5), torch.full((2, 5), -math.inf)]
    )
    for decoding in (silent, empty, impossible, impossible.rescored(model(LARGER)), empty.rescored(model(LARGER))):
        assert decoding.words == decoding.word_spans == decoding.tokens == []
        assert decoding.oracle_errors("zoo zoo") == 2
    assert (silent.best.score > -9, impossible.best.score, impossible.nbest(3)) == (True, -math.inf, [])
    assert fsa.Decoder(graph_of())([]) == []


def test_a_lattice_too_large_to_rescore_is_pruned_until_it_fits(graph_of, model, monkeypatch):
    (decoding,) = fsa.Decoder(graph_of(), lattice_beam=30)(random_frames(0, 1, 30, 5))
    whole = decoding.rescored(model(ARPA))
    monkeypatch.setattr("fsa.decoding.rescoring.MAX_ARCS", 100)
    monkeypatch.setattr("fsa.decoding.rescoring._MAX_GROWTH", 0)
    with pytest.warns(match="too large to rescore") as caught:
        pruned = decoding.rescored(model(ARPA))
    assert len(caught) == 1
    assert pruned.lattice.num_arcs <= 100 < whole.lattice.num_arcs
    assert pruned.best == whole.best


@pytest.mark.parametrize("word", ["ab", "cab"])
def test_a_word_counts_once_between_two_states_although_boosting_copies_its_path(graph_of, word):
    graph, log_probs = graph_of(), torch.logaddexp(spoken("_ab_|", TABLE), spoken("cab||", TABLE))[None]
    plain, boosted = (fsa.Decoder(graph, boost=boost)(log_probs)[0] for boost in ({}, {word: 0}))
    arcs = [tuple(arc) for arc in boosted.lattice.arcs_as_tensor()[:, :3].tolist()]
    assert len(set(arcs)) == len(arcs)
    assert boosted.word_spans[0].confidence == pytest.approx(plain.word_spans[0].confidence)
    assert plain.word_spans[0].confidence < 0.95


def test_rescoring_finds_a_word_in_any_case(graph_of, model):
    (decoding,) = fsa.Decoder(graph_of())([spoken("a|cab|", TABLE)])
    assert decoding.rescored(model(LARGER.replace("cab", "Cab"))).best == decoding.rescored(model(LARGER)).best


def test_a_stored_graph_of_version_1_still_decodes_spells_and_boosts():
    path, log_probs = Path(__file__).parents[1] / "formats" / "decoding-graph-1.pt", spoken("a|bac|ab|", TABLE)[None]
    plain, boosted = (fsa.Decoder(path, boost=boost)(log_probs)[0].best for boost in ({}, {"bac": 3}))
    assert plain.text == boosted.text == "a bac ab"
    assert boosted.score >= plain.score + 2.99


def test_running_out_of_memory_is_not_taken_for_a_lattice_too_large(graph_of, model, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    (decoding,) = fsa.Decoder(graph_of())([spoken("a|", TABLE)])
    monkeypatch.setattr("ragged._native.with_histories", exhausted)
    with pytest.raises(RuntimeError, match="out of memory"):
        decoding.rescored(model(ARPA))


def test_a_lattice_that_the_caller_assigns_is_the_one_that_is_read(graph_of):
    (decoding,) = fsa.Decoder(graph_of(), lattice_beam=30)(random_frames(0, 1, 8, 5))
    assert len(decoding.nbest(9)) == 9
    decoding.lattice = fsa.prune(decoding.lattice, 0)
    assert [each.text for each in decoding.nbest(9)] == [decoding.text]


def test_a_graph_with_no_tables_takes_them_as_arguments(model):
    graph = textbook_graph(model)
    words = graph.aux_labels_sym
    del graph.aux_labels_sym, graph.labels_sym
    with pytest.raises(ValueError, match="no words"):
        fsa.Decoder(graph)
    (decoding,) = fsa.Decoder(graph, words=words, tokens=list(TABLE))([spoken("__cca_bb_||__a|_", TABLE)])
    assert [(span.text, span.start, span.end) for span in decoding.word_spans] == [("cab", 2, 8), ("a", 13, 14)]
    graph.aux_labels_sym = words
    with pytest.raises(ValueError, match="its own table of words"):
        fsa.Decoder(graph, words=["<eps>", "x", "y", "z"])


@pytest.mark.parametrize(("kind", "said"), [("hmm", [0, 0, 1, 2, 2]), ("two_state_hmm", [0, 1, 2, 4, 5])])
def test_an_hmm_has_no_blank_and_decodes_too(device, kind, said):
    topology = fsa.Topology(kind, 3)
    graph = topology.expand(fsa.linear_fst([1, 2, 3], [1, 0, 2]))
    log_probs = (9 * torch.eye(topology.num_classes)[said]).log_softmax(-1)
    (decoding,) = fsa.Decoder(graph, words=["<eps>", "one", "two"], device=device)([log_probs])
    assert [(span.text, span.start, span.end) for span in decoding.word_spans] == [("one", 0, 3), ("two", 3, 5)]
    assert decoding.token_spans[0].start == 0


def test_an_arc_may_put_out_many_words(device):
    graph = fsa.Fsa.from_str("0 1 1 0\n1 2 -1 0\n2")
    graph.aux_labels = fsa.RaggedTensor([[1, 2, 1, 2, 1], [2, 2]], dtype=torch.int32)
    results = fsa.Decoder(graph, words=["<eps>", "x", "y"], device=device)([torch.tensor([[-9.0, 0]])] * 2)
    for decoding in results:
        assert decoding.text == "x y x y x y y"
        assert [decoding.lattice.labels_sym[label] for label in decoding.lattice.labels[:-1].tolist()] == decoding.words


def test_a_lattice_does_not_carry_its_graphs_lexicon(graph_of):
    graph, output = graph_of(), [spoken("a|", TABLE)]
    for lattice in (fsa.get_lattice(output, None, graph), fsa.intersect_dense(graph, output, 8)):
        names = dict(lattice.named_non_tensor_attr()).keys()
        assert "aux_labels_sym" in names and not names & {"packed_lexicon", "word_starts"}
