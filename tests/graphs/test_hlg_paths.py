"""The direct construction against the textbook recipe, and against its definition."""

import itertools
import math
import random

import pytest
import torch

import fsa
from examples import ARPA, TOKENS, dense, random_frames
from fsa.cli.main import main
from readings import WORDS, Reader, collapsed, random_model, words_of

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

PIECES = "▁a 0\nb 1\n▁ 2\n<blk> 3\n▁c 4\n<unk> 5\n#0 6"
IN_PIECES = [("a", ["▁a"]), ("ab", ["▁a", "b"]), ("b", ["▁", "b"])]


def table(text):
    return fsa.SymbolTable.from_str(text)


@pytest.fixture
def lm(tmp_path):
    (tmp_path / "lm").write_text(ARPA)
    return fsa.read_arpa(tmp_path / "lm")


def textbook(lexicon, lm, words):
    backoff = len(words)
    graph = fsa.connect(fsa.compose(lexicon.to_fsa(words, backoff), fsa.grammar_fsa(lm, words, backoff)))
    graph.aux_labels.masked_fill_((graph.aux_labels == backoff) | (graph.aux_labels < 0), 0)
    graph = fsa.determinize(graph)
    graph.labels.masked_fill_(graph.labels > max(lexicon.tokens.ids), 0)
    graph = fsa.connect(fsa.remove_epsilon(graph))
    return fsa.arc_sort(fsa.connect(fsa.compose(fsa.ctc_topo(max(lexicon.tokens.ids)), graph)))


def best_paths(graph, frames):
    lattices = fsa.intersect_dense(graph.to(frames.device), dense(frames, [frames.shape[1]] * len(frames)), 0.01)
    return fsa.shortest_path(lattices, True)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_best_scores_equal_the_textbook_recipes(device, tmp_path, seed, order):
    random_model(seed, order, tmp_path / "lm")
    rng, lm, tokens = random.Random(seed), fsa.read_arpa(tmp_path / "lm"), table("<blk> 0\nx 1\ny 2\nz 3\nSIL 4")
    entries = [(word, rng.choices("xyz", k=rng.randint(1, 4)), rng.uniform(0.1, 1)) for word in WORDS * 2]
    lexicon = fsa.Lexicon(entries, tokens, silence="SIL" if seed % 2 else None, silence_cost=0.5)
    graph, frames = fsa.compile_hlg(tokens, lm, lexicon), 4 * random_frames(seed, 20, 14, 5, device=device)
    found, expected = (best_paths(each, frames) for each in (graph, textbook(lexicon, lm, graph.aux_labels_sym)))
    torch.testing.assert_close(*(paths.get_tot_scores(True, False) for paths in (found, expected)), atol=1e-4, rtol=0)
    assert "ArcSorted" in graph.properties_str


def crowded(tmp_path, size):
    """A unigram model with a word for each of many pieces."""
    tokens = fsa.SymbolTable({0: "<blk>", **{i: f"{'▁' * (i % 2)}w{i}" for i in range(1, size + 1)}})
    entries = [(f"w{i}", [tokens[i]] if i % 2 else [tokens[i - 1], tokens[i]]) for i in range(1, size + 1)]
    lines = ["\\data\\", "\\1-grams:", "-1 </s>", *(f"-1 {word}" for word, _ in entries), "\\end\\"]
    (tmp_path / "lm").write_text("\n".join(lines))
    return tokens, fsa.read_arpa(tmp_path / "lm"), fsa.Lexicon(entries, tokens)


@pytest.mark.parametrize("is_open", [False, True])
def test_among_many_pieces_every_alignment_has_the_paths_of_the_plainest(tmp_path, is_open):
    reader = Reader(fsa.compile_hlg(*crowded(tmp_path, 100), open_vocabulary=is_open))
    rng, accepted = random.Random(0), 0
    for _ in range(600):
        first = 2 * rng.randrange(50) + 1
        frames = rng.choices([0, first, first + 1, rng.randint(1, 100)], k=5)
        plain = [label for token in collapsed(frames, 0) for label in (token, 0)]
        found, expected = ([score for score, _ in reader.paths(each)] for each in (frames, plain))
        assert sorted(found) == pytest.approx(sorted(expected))
        accepted += bool(found)
    assert accepted > 50


def test_the_size_grows_slower_than_the_square_of_the_pieces(tmp_path):
    small, large = (fsa.compile_hlg(*crowded(tmp_path, size), open_vocabulary=True).num_arcs for size in (250, 1000))
    assert large < 9 * small


def test_ids_stand_where_their_tokens_are_first_emitted(lm):
    graph = fsa.compile_hlg(table(TOKENS), lm, open_vocabulary=True)
    reader, words, b = Reader(graph), graph.aux_labels_sym, graph.first_piece + 3
    _, rows = max(reader.paths(reader.frames("a b | | b b _ b | | a")))
    assert rows == [[], [], [words["ab"]], [], [b], [], [], [b], [graph.unknown_word], [], [], [words["a"]]]
    assert (graph.graph_version, graph.blank, graph.silent_tokens) == (1, 0, [1])
    assert set(graph.aux_labels.values.tolist()) <= set(words.ids)


def test_a_word_in_pieces_is_closed_by_what_follows_it(lm):
    tokens = table(PIECES)
    graph = fsa.compile_hlg(tokens, lm, fsa.Lexicon(IN_PIECES, tokens), open_vocabulary=True)
    reader, piece, end = Reader(graph), graph.first_piece, graph.unknown_word
    _, rows = max(reader.paths(reader.frames("▁c b ▁a ▁c _ ▁c")))
    assert rows == [
        [piece + 4],
        [piece + 1],
        [end, graph.aux_labels_sym["a"]],
        [piece + 4],
        [],
        [end, piece + 4],
        [end],
    ]
    assert not any(reader.paths(reader.frames(text)) for text in ("b", "▁", "▁a <unk>"))


def test_a_spelled_word_costs_its_back_off_its_entry_and_its_tokens(lm):
    reader = Reader(fsa.compile_hlg(table(TOKENS), lm, open_vocabulary=True, unknown_cost=3, unknown_token_cost=2))
    expected = math.log(10) * (-0.2 - 0.1 - 0.4 - 0.9) - 3 - 2 * 2
    for text in ("a | b c |", "a | b c", "| a | _ | b c |"):
        assert reader.readings(reader.frames(text)) == {"a bc": pytest.approx(expected)}
    closed = Reader(fsa.compile_hlg(table(TOKENS), lm))
    assert not closed.readings(closed.frames("a | b c |"))
    assert not hasattr(closed.graph, "unknown_word")


@pytest.mark.parametrize("tokens", ["a 0\n<s> 1\n| 2\nb 3\n<pad> 4", PIECES, "<blk> 0\na 1\nb 2"])
def test_without_a_model_every_sequence_has_one_free_path_that_reads_greedily(tokens):
    tokens = table(tokens)
    reader = Reader(fsa.compile_hlg(tokens))
    for frames in itertools.product([i for i in tokens.ids if tokens[i] != "#0"], repeat=4):
        text = "".join(tokens[i] for i in collapsed(frames, reader.graph.blank) if tokens[i][0] != "<")
        assert reader.readings(frames) == {" ".join(text.replace("|", " ").replace("▁", " ").split()): 0}
        assert len(reader.paths(frames)) == 1


@pytest.mark.parametrize("blank", [2, 4])
def test_moving_the_blank_changes_no_result(device, lm, blank):
    names = ["|", "a", "b", "c"]
    moved = table("\n".join(f"{name} {i + (i >= blank)}" for i, name in enumerate(names)) + "\n<blk> 2" * (blank == 2))
    frames, order = 4 * random_frames(0, 10, 12, 5, device=device), [1, 2, 3, 4]
    order.insert(blank, 0)
    first = best_paths(fsa.compile_hlg(table(TOKENS), lm, open_vocabulary=True), frames)
    second = best_paths(fsa.compile_hlg(moved, lm, blank=blank, open_vocabulary=True), frames[..., order])
    first, second = ([words_of(paths, ids) for ids in fsa.get_aux_labels(paths)] for paths in (first, second))
    assert first == second
    assert any(first)


def test_words_come_out_in_the_models_case(tmp_path, recwarn):
    text = ARPA.replace("zoo", "<UNK>").replace("cab", "CAB").replace("ab", "AB")
    (tmp_path / "lm").write_text(text.replace("\ta", "\tA").replace(" a", " A"))
    reader = Reader(fsa.compile_hlg(table(TOKENS), tmp_path / "lm", open_vocabulary=True))
    assert list(reader.readings(reader.frames("c a b | b c |"))) == ["CAB BC"]
    assert not recwarn


def test_lexicon_scores_hold_the_share_of_pronunciations_and_silence(device, lm):
    tokens = table("<blk> 0\nX 1\nY 2\nSIL 3")
    lexicon = fsa.Lexicon([("a", "X", 0.5), ("ab", "YXY", 0.25)], tokens, silence="SIL", silence_cost=2)
    frames = torch.eye(4, device=device).log()[[3, 1, 3, 3, 2, 1, 2]][None]
    path = best_paths(fsa.compile_hlg(tokens, lm, lexicon), frames)
    assert path.lexicon_scores.sum().item() == pytest.approx(math.log(0.125) - 4)
    assert (path.scores - path.lexicon_scores).sum().item() == pytest.approx(math.log(10) * (-0.2 - 0.1 - 0.4))
    with pytest.raises(ValueError, match="phones"):
        fsa.compile_hlg(tokens, lm, lexicon, open_vocabulary=True)
    reader = Reader(fsa.compile_hlg(tokens, None, lexicon))
    assert reader.readings(reader.frames("X Y X Y")) == {"a ab": pytest.approx(math.log(0.125))}


@pytest.mark.parametrize("cost", [-1, math.nan, math.inf])
def test_a_cost_must_be_finite_and_not_negative(lm, cost):
    with pytest.raises(ValueError, match="unknown_token_cost"):
        fsa.compile_hlg(table(TOKENS), lm, unknown_token_cost=cost)


@pytest.mark.parametrize(
    ("options", "is_open"),
    [("--lm lm", True), ("", True), ("--lm lm --closed-vocabulary", False), ("--lm lm --lexicon phones", False)],
)
def test_the_command_opens_the_vocabulary_where_tokens_can_spell(tmp_path, monkeypatch, lm, options, is_open):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens").write_text(TOKENS)
    (tmp_path / "phones").write_text("a c\nab c c")
    assert main(f"compile --tokens tokens {options} -o graph.pt".split()) == 0
    assert hasattr(fsa.load("graph.pt"), "unknown_word") == is_open
