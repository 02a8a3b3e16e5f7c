import io
import json
import math

import pytest

import fsa
from examples import ARPA, TOKENS
from fsa import lexicon_of, read_tokens
from fsa.cli.main import main
from readings import Reader

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

PHONES = fsa.SymbolTable.from_str("<blk> 0\nAH 1\nB 2\nEY 3\nK 4\nSIL 5")


def written(tmp_path, text, name="file"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        ";;; CMUdict\nA  AH0\nA(1)  EY1\nAB  EY1 B\n",
        "# a comment\n#another\na AH0 # article\na(2) EY1\nab EY2 B #abbrev\n",
        "a\tah\na\tey\nab\tey b #1\n",
        "a 1.0 AH\na 0.5 EY\nab 1 EY B\n",
    ],
    ids=["cmudict 0.7", "cmudict.dict", "lexicon.txt", "lexiconp.txt"],
)
def test_dictionaries_read_alike(tmp_path, text):
    lexicon = fsa.Lexicon.from_file(written(tmp_path, text), PHONES)
    assert [word.lower() for word in lexicon.words] == ["a", "ab"]
    assert [lexicon.spellings(word) for word in ("a", "Ab", "b")] == [[(1,), (3,)], [(3, 2)], []]


def test_digits_and_hashes_that_are_tokens_or_words_stay(tmp_path):
    tokens = fsa.SymbolTable.from_str("<blk> 0\n1 1\nc 2\n# 3\nAH0 4\nAH 5")
    lexicon = fsa.Lexicon.from_file(written(tmp_path, "1c 1 c\nc# c #\n#sign c\nf(1) AH0"), tokens)
    assert lexicon._entries == [("1c", (1, 2)), ("c#", (2, 3)), ("#sign", (2,)), ("f(1)", (4,))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a 1 AH\nb 1.5 B", "line 2.*probability 1.5"), ("a 0.5 AH\nb B", "line 2: other lines"), ("a 0.5", "no tokens")],
)
def test_a_bad_probability_names_its_line(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.Lexicon.from_file(written(tmp_path, text), PHONES)


def test_a_vocab_json_gives_tokens_of_which_special_ones_spell_nothing(tmp_path):
    vocabulary = {"A": 0, "|": 1, "<s>": 2, "B": 3, "[UNK]": 4, "[PAD]": 5}
    lexicon = fsa.Lexicon((), read_tokens(written(tmp_path, json.dumps(vocabulary, indent=1))))
    assert (lexicon.blank, lexicon.separator, lexicon.silence) == (5, 1, None)
    assert [lexicon.spellings(word) for word in ("aba", "<s>", "a|b", "")] == [[(0, 3, 0)], [], [], []]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"eng": {"a": 0}, "swh": {}}', "2 languages"),
        ('{"a": 1, "b": 1}', "both"),
        ('{"a": 1,\n', "line 2"),
        ("", "at least one"),
    ],
)
def test_bad_tokens_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"file: .*{cause}"):
        read_tokens(written(tmp_path, text))


@pytest.mark.parametrize("options", [{"blank": 9}, {"blank": "_"}, {"silence": "sil"}, {"silence": 0}])
def test_the_blank_and_the_silence_must_be_two_tokens(options):
    with pytest.raises(ValueError, match=f"the {next(iter(options))}"):
        fsa.Lexicon((), PHONES, **options)


def test_a_transducer_trades_token_0_with_the_blank():
    lexicon = fsa.Lexicon([("ab", "ab", 0.5)], fsa.SymbolTable.from_str("a 0\nb 1\n<blk> 2"))
    graph = lexicon.to_fsa(fsa.SymbolTable.from_str("ab 1"))
    assert [graph.labels_sym[label] for label in graph.labels.tolist() if label > 0] == ["a", "b"]
    assert graph.scores.sum().item() == pytest.approx(math.log(0.5))


def test_a_saved_graph_keeps_its_lexicon(tmp_path):
    lexicon = fsa.Lexicon([("a", ["AH"], 0.5), ("bay", ["B", "EY"])], PHONES, silence="SIL")
    fsa.save(fsa.compile_hlg(PHONES, written(tmp_path, ARPA), lexicon), tmp_path / "graph")
    found = lexicon_of(fsa.load(tmp_path / "graph"))
    assert (found._listed, found.silence) == (lexicon._listed, 5)
    spelled = lexicon_of(fsa.compile_hlg(fsa.SymbolTable.from_str(TOKENS), tmp_path / "file", open_vocabulary=True))
    assert (spelled.words, spelled.spellings("cc")) == (["a", "ab", "cab"], [(4, 4)])


def test_a_sentencepiece_model_gives_tokens_and_spellings(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    model = io.BytesIO()
    sentences = iter(["A AB CAB ABBA CAB BACA"] * 20)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, vocab_size=12, model_type="bpe", minloglevel=2
    )
    (tmp_path / "model").write_bytes(model.getvalue())
    encode = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode
    command = ["compile", "--sentencepiece", tmp_path / "model", "--blank", 12, "--lm", written(tmp_path, ARPA)]
    assert main(list(map(str, [*command, "-o", tmp_path / "graph"]))) == 0
    graph = fsa.load(tmp_path / "graph")
    assert [lexicon_of(graph).spellings(word) for word in ("abba", "zoo")] == [[tuple(encode("ABBA"))], []]
    frames = [label for piece in encode("CAB BACA A") for label in (piece, piece, 12)]
    assert list(Reader(graph).readings(frames)) == ["cab baca a"]
    with pytest.raises(ValueError, match="pieces are among the tokens"):
        fsa.Lexicon.from_sentencepiece(tmp_path / "model", PHONES)
    for text in (ARPA, ""):
        with pytest.raises(ValueError, match="file: this is not a sentencepiece model"):
            fsa.Lexicon.from_sentencepiece(written(tmp_path, text))
