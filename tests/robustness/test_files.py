"""Text files as people and their tools save them: the same result as a clean file, or the line and the cause."""

import gzip
import itertools
import math
import re
import zlib

import numpy as np
import pytest
import torch

import fsa
import oracle
from examples import ARPA, TOKENS, spoken
from fsa.cli.main import main
from readings import Reader

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

LETTERS = fsa.SymbolTable.from_str(TOKENS)
CLEAN = {
    "tokens": TOKENS,
    "lexicon": "a a\nab a b\ncab c a b\nbc b c\n",
    "lm": ARPA,
    "text": "u1 a ab\nu2 cab bc\n",
    "boost": "bc :2\na ab\n",
    "symbols": "<eps> 0\na 1\ncab 2\n",
    "fst": "0 1 a cab 0.5\n1 1 cab <eps>\n1 0.25\n",
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "padded": lambda text: (" " + text.replace(" ", "  ").replace("\n", " \t\n  ")).encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")),
}


class Commands:
    """Runs every command that reads text, on one set of files."""

    def __init__(self, capsys):
        self.capsys = capsys
        np.savez("frames.npz", u1=spoken("a|ab|", LETTERS).numpy(), u2=spoken("cab|bc|", LETTERS).numpy())

    def __call__(self, files):
        """All that they print, or else the first error."""
        for name, data in {**CLEAN, **files}.items():
            with open(name, "wb") as file:
                file.write(data if isinstance(data, bytes) else data.encode())
        results = []
        for command in (
            "compile --tokens tokens --lexicon lexicon --lm lm -o graph",
            "decode frames.npz --graph graph --boost boost --text text --oracle --nbest 2 --format jsonl",
            "decode frames.npz --graph graph --boost boost --rescore lm --format ctm",
            "align frames.npz --tokens tokens --lexicon lexicon --text text",
            "convert fst copy --to openfst-text --isymbols symbols --osymbols symbols --symbols",
        ):
            status, (out, err) = main(command.split()), self.capsys.readouterr()
            if status:
                return err[err.index("fsa: error") :]
            results += [out, *re.findall("WER.*", err)]
        with open("copy", encoding="utf-8", newline="") as file:
            return "".join([*results, file.read()])


@pytest.fixture
def commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.mark.parametrize("way", SAVED)
def test_the_way_of_saving_makes_no_difference(commands, way):
    expected = commands({})
    assert "fsa: error" not in expected and expected.count("WER") == 2
    assert commands({name: SAVED[way](text) for name, text in CLEAN.items()}) == expected


@pytest.mark.parametrize("letter", "\u00e9\u5c71\U00020000\u00a0\u2028\u2029\u3000\u0085\u200b")
def test_any_character_may_be_a_token_and_part_of_a_word(commands, letter):
    def respelled(text):
        return text.replace("cab", f"{letter}ab").replace("bc", f"b{letter}")

    files = {name: respelled(text) for name, text in CLEAN.items()}
    files["tokens"], files["lexicon"] = (CLEAN[name].replace("c", letter) for name in ("tokens", "lexicon"))
    expected = respelled(commands({})).replace('"c"', f'"{letter}"')
    if letter in "\u5c71\U00020000":  # In a script without spaces, the oracle's rate is of characters.
        expected = re.sub(r"(WER[^)]*\))WER[^)]*\)", r"\1", expected)
    assert commands(files) == expected


@pytest.mark.parametrize("space", "\u00a0\u2028\u3000\u0085")
def test_in_a_string_a_unicode_space_parts_words_unless_it_is_within_one(space):
    word = f"a{space}b"
    lexicon = fsa.Lexicon([(word, "cab"), ("a", "a"), ("c", "c")], LETTERS)
    text, words, frames = f"{word} a{space}c", [word, "a", "c"], spoken("cab|a|c|", LETTERS)[None]
    assert [span.text for span in fsa.align(frames, [8], [text], lexicon)[0].words] == words
    graphs = [fsa.numerator_graphs([each], fsa.Topology("ctc", 4), lexicon=lexicon) for each in (text, words)]
    assert graphs[0].arcs == graphs[1].arcs
    graph = fsa.compile_hlg(LETTERS, lexicon=lexicon)
    plain, boosted = (fsa.Decoder(graph, boost=boost)(frames)[0] for boost in ((), {text: 4}))
    assert boosted.words == words and boosted.oracle_errors(" ".join(words)) == 0
    assert boosted.best.score > plain.best.score


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        *((name, "My title\n" + CLEAN[name], "line 1: ") for name in ("tokens", "symbols", "lexicon", "boost")),
        ("fst", "My title\n" + CLEAN["fst"], "line 1: the state must be"),
        *((name, text.encode("utf-16"), "line 1: the text is not UTF-8") for name, text in CLEAN.items()),
        ("text", b"u1 a\ru2 caf\xe9 a\r", "line 2: the text is not UTF-8"),
        ("text", "u1 a\nu2 \u5c71".encode()[:-1], "line 2: the file ends within a character"),
        ("text", "u1 a\n\nu1 b", "line 3: the utterance 'u1' is listed twice"),
        ("tokens", TOKENS.replace("a 2", "a\u00a02"), "line 3: expected a symbol and its id, not 'a\\xa02'"),
        ("tokens", TOKENS[:-2], "line 5: expected a symbol and its id"),
        ("tokens", '{"a": 1, "b": 2, "a": 3}', "'a' has both the ids 1 and 3"),
        ("tokens", '{"a": ' + "[" * 100_000, "deeply nested"),
        ("lexicon", "a a\nab a\u3000b", "line 2: the word 'ab' uses 'a\\u3000b', which is not a token"),
        ("boost", "a\n\nab :1,5", "line 3: the bonus"),
        ("boost", "a\nab :-1", "line 2: the bonus"),
        ("boost", "a\nab\t5", "line 2: cannot boost 'ab 5': the word '5' cannot be spelled"),
        ("boost", "a\n\u3000", "line 2: cannot boost '\\u3000': it has no words"),
        ("lm", "iARPA\n" + ARPA, "line 1: 'iARPA' is a format of IRSTLM's own"),
        ("lm", ARPA.replace("-0.4\n", "1e38\n"), "line 9: the back-off weight is infinite or too large"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_cannot_be_read_names_the_file_the_line_and_the_cause(commands, name, data, cause):
    message = commands({name: data})
    assert message.startswith(f"fsa: error: {name}: ") and cause in message


@pytest.mark.parametrize("name", ["lm", "text"])
def test_a_title_is_passed_over_where_it_can_be_told(commands, name):
    assert commands({name: "My title\n\n" + CLEAN[name]}) == commands({})


@pytest.mark.parametrize("name", CLEAN)
def test_truncated_gzip_data_names_the_line(commands, name):
    data = gzip.compress(CLEAN[name].encode())[:-12]
    line = zlib.decompressobj(wbits=31).decompress(data).count(b"\n") + 1
    assert f"{name}: line {line}: the gzip data is truncated" in commands({name: data})


def test_a_model_cut_at_any_byte_is_said_to_be_truncated_at_its_last_line(tmp_path):
    for size in range(1, len(ARPA) - 1):
        (tmp_path / "lm").write_text(ARPA[:size])
        with pytest.raises(ValueError, match=r"lm: .*truncated") as error:
            fsa.read_arpa(tmp_path / "lm")
        line = int(re.search(r"line (\d+)", str(error.value))[1])
        assert len(ARPA[:size].rstrip().splitlines()) <= line <= len(ARPA[:size].splitlines())


# An n-gram's log10-probability, and perhaps its back-off weight.
MODEL = {
    "<s>": (-99, -0.5),
    "</s>": (-0.9,),
    "a": (-0.6, -0.4),
    "b": (-0.8, -0.3),
    "c": (-1.1, -0.2),
    "<s> a": (-0.2, -0.1),
    "a b": (-0.3, -0.15),
    "b c": (-0.35, -0.25),
    "b </s>": (-0.4,),
    "c a": (-0.25,),
    "<s> a b": (-0.1,),
    "a b c": (-0.05,),
    "a b </s>": (-0.12,),
}
SPHINX_TITLE = """#############################################################################
This is a 3-gram language model. Data formats:

Beginning of data mark: \\data\\
ngram 1=nr            # number of 1-grams

\\1-grams:
p_1     wd_1 bo_wt_1

end of data mark: \\end\\

"""


def without(*words, ngrams=()):
    return {key: value for key, value in MODEL.items() if key not in ngrams and not set(words) & set(key.split())}


def arpa_text(model, order=3, title="", count="ngram {}={}", gap="\t", between=" ", empty_headings=True):
    sections = [[key for key in model if len(key.split()) == size] for size in range(1, order + 1)]
    lines = [title + "\\data\\", *(count.format(size, len(keys)) for size, keys in enumerate(sections, 1))]
    for size, keys in enumerate(sections, 1):
        lines += ["", f"\\{size}-grams:"] * bool(keys or empty_headings)
        lines += [gap.join(map(str, [model[key][0], key.replace(" ", between), *model[key][1:]])) for key in keys]
    return "\n".join([*lines, "", "\\end\\", ""])


NO_BIGRAMS = {key: value for key, value in MODEL.items() if len(key.split()) != 2}
MODELS = {
    "srilm": (MODEL, {"title": "\n"}),
    "kenlm": ({"<unk>": (-2, 0), **MODEL, "<s>": (0, -0.5), "</s>": (-0.9, 0)}, {}),
    "irstlm": (
        {**MODEL, "</s>": (-0.9, -1.5), "<s> <s>": (-1, -0.3), "<s> <s> a": (-0.7,), "<unk>": (-1.5,)},
        {"title": "\n", "count": "ngram  {}={:10}"},
    ),
    "sphinx": (
        {**MODEL, "<UNK>": (-1.7, 0.0), "</s>": (-0.9, -2.5), "</s> <s>": (-0.0, 0.3), "</s> <s> a": (-0.4,)},
        {"title": SPHINX_TITLE, "gap": " "},
    ),
    "tabs between words": (MODEL, {"between": "\t"}),
    "unsorted": (dict(reversed(MODEL.items())), {}),
    "no back-off weights": ({key: value[:1] for key, value in MODEL.items()}, {}),
    "back-off weights on the longest": ({**MODEL, "a b c": (-0.05, -3)}, {}),
    "-99": ({**MODEL, "c": (-99, -99), "<unk>": (-99,)}, {}),
    "-inf": ({**MODEL, "<s>": (-math.inf, -0.5), "c": (-math.inf, -0.2), "a b": (-0.3, -math.inf)}, {}),
    "pruned prefixes": (without(ngrams=["a b", "<s> a"]), {}),
    "pruned suffixes": (without(ngrams=["b c", "b </s>"]), {}),
    "pruned twice": ({**MODEL, "c c b a": (-0.01,), "b a c": (-0.02, -0.6)}, {"order": 4}),
    "positive back-offs": ({**MODEL, "<s>": (-99, 0.3), "a": (-0.6, 0.9), "b c": (-0.35, 0.5)}, {}),
    "empty last section": (MODEL, {"order": 4}),
    "absent last section": ({**MODEL, "a b c": (-0.05, -3)}, {"order": 4, "empty_headings": False}),
    "empty middle section": (NO_BIGRAMS, {}),
    "absent middle section": (NO_BIGRAMS, {"empty_headings": False}),
    "unigrams": ({key: value for key, value in MODEL.items() if " " not in key}, {"order": 1}),
    "wrong counts": (MODEL, {"count": "ngram {}={}000000000000"}),
    "no <s>": (without("<s>"), {}),
    "no unigram for <s>": (without(ngrams=["<s>"]), {}),
    "no </s>": (without("</s>"), {}),
    "neither": (without("<s>", "</s>"), {}),
}
SENTENCES = [words for size in range(4) for words in itertools.product("abc", repeat=size)] + [tuple("ccba")]


def backed_off(model, order, words):
    """In natural logs, by the definition."""

    def score(history, word):
        if (key := " ".join([*history, word])) in model or not history:
            return model[key][0]
        return sum(model.get(" ".join(history), ())[1:]) + score(history[1:], word)

    words = ["<s>", *words, *["</s>"] * ("</s>" in model)]
    return math.log(10) * sum(score(words[max(0, i - order + 1) : i], words[i]) for i in range(1, len(words)))


def walked(arcs, labels, best, state=0):
    """Along a grammar, backing off only where a word is absent, or with `best` wherever that pays."""
    if not labels:
        return 0.0
    ways = [score + walked(arcs, labels[1:], best, dest) for dest, score in arcs.get((state, labels[0]), ())]
    if best or not ways:
        ways += [score + walked(arcs, labels, best, dest) for dest, score in arcs.get((state, 0), ())]
    return max(ways, default=-math.inf)


@pytest.fixture(params=MODELS)
def model(request, tmp_path, recwarn):
    ngrams, options = MODELS[request.param]
    (tmp_path / "lm").write_text(arpa_text(ngrams, **options))
    lm = fsa.read_arpa(tmp_path / "lm")
    assert len(recwarn) == (request.param == "wrong counts") + ("</s>" not in ngrams)
    return lm, ngrams, options.get("order", 3)


def test_graphs_score_as_backing_off_does(model):
    lm, ngrams, order = model
    arcs, reader = {}, Reader(fsa.compile_hlg(LETTERS, lm))
    for source, dest, label, score in oracle.arcs_of(fsa.grammar_fsa(lm, LETTERS)):
        arcs.setdefault((source, label), []).append((dest, score))
    for words in SENTENCES:
        labels = [*map(LETTERS.get, words), -1]
        assert walked(arcs, labels, best=False) == pytest.approx(backed_off(ngrams, order, words), rel=1e-5, abs=1e-5)
        found = reader.readings(reader.frames(" | ".join(words))).get(" ".join(words), -math.inf)
        assert found == pytest.approx(walked(arcs, labels, best=True), rel=1e-5, abs=1e-5)


def test_rescoring_scores_as_backing_off_does(model):
    lm, ngrams, order = model
    decoder = fsa.Decoder(fsa.compile_hlg(LETTERS), lattice_beam=0)
    sentences = [*SENTENCES[1::3], ("a", "cb", "c")]
    for words, decoding in zip(sentences, decoder([spoken("|".join(words), LETTERS) for words in sentences])):
        expected = backed_off({**ngrams, "cb": (0,)}, order, words)
        expected -= (3 + 2 * 2.5) * ("cb" in words)  # The cost of spelling it, whether or not the model has <unk>.
        assert decoding.rescored(lm).best.lm_score == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_sentence_marks_may_be_in_capitals(commands):
    assert commands({"lm": ARPA.replace("s>", "S>")}) == commands({})


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("packed_lexicon", "{}", "packed_lexicon"),
        (
            "packed_lexicon",
            '{"silence":null,"silence_cost":0,"model":null,"entries":[["bc",[-1],0]]}',
            "entry for 'bc'",
        ),
        ("word_starts", {"unigram": [1]}, "word_starts"),
        ("first_piece", -1, "first_piece"),
        ("silent_tokens", "|", "silent_tokens"),
        ("unknown_cost", math.nan, "unknown_cost"),
        ("unknown_word", 2**31 - 1, "unknown_word"),
        ("labels_sym", fsa.SymbolTable({2**31 - 1: "a"}), "id 2147483647"),
    ],
)
def test_a_damaged_attribute_of_a_graph_is_named(name, value, cause):
    graph = fsa.compile_hlg(LETTERS)
    setattr(graph, name, value)
    with pytest.raises(ValueError, match=cause):
        fsa.Decoder(graph, boost=["bc"])


def test_a_tensor_larger_than_its_file_is_refused(tmp_path):
    torch.save({"arcs": torch.zeros(1, 4, dtype=torch.int32).expand(2**31 - 2, 4)}, tmp_path / "graph")
    with pytest.raises(ValueError, match="damaged"):
        fsa.load(tmp_path / "graph")


def test_a_token_id_that_would_overflow_a_graph_is_refused():
    with pytest.raises(ValueError, match="id 2147483647"):
        fsa.compile_hlg(fsa.SymbolTable.from_str("a 2147483647"))
