"""Seeded mutations of sound files: each is refused with a ValueError, or gives something that algorithms can run on.

FSA_FUZZ_CASES sets how many cases each parser gets, and FSA_FUZZ_SEED gives other cases.
The case that fails, or that kills the process, is left in the test's temporary folder.
"""

import contextlib
import copyreg
import gzip
import itertools
import json
import math
import os
import random
import re
import resource
import struct
import sys
from pathlib import Path

import pytest
import torch

import fsa
from examples import ARPA, TOKENS, same, spoken
from fsa import lexicon_of, read_tokens
from fsa.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = int(os.environ.get("FSA_FUZZ_CASES", 150))
LETTERS = fsa.SymbolTable.from_str(TOKENS)
PIECES = fsa.SymbolTable.from_str("<blk> 0\n\u2581a 1\n\u2581c 2\nb 3\na 4")
FRAMES = spoken("a|ab|cab|bb|", LETTERS)[None]
K2_TEXT = "0 1 1 2 -0.5\n0 2 0 0 -1\n1 1 2 0 -2\n1 2 3 4 0.25\n2 3 -1 -1 0\n3\n"
OPENFST_TEXT = "2 1 1 2 0.5\n2 0 0 0\n1 1 2 0 2\n1 0 3 4 -0.25\n0 1.5\n1\n"
LEXICONS = [";;; note\nA  a\nA(2) a a # twice\nab a b #1\ncab c a b\n", "a 1.0 a\na 0.5 b\nab 1 a b\ncab 1e-1 c a b\n"]

INTEGERS = [0, 1, 2, 3, 7, -1, -2, 1000, 2**25, 2**30, 2**31 - 2, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, 2**64]
FLOATS = [0.0, -99.0, 0.5, 3e38, -3e38, 1e300, math.inf, -math.inf, math.nan]
WORDS = ["", "[", "]", "[ ]", "#0", "#", "<s>", "</s>", "<unk>", "<eps>", "|", "\\end\\", "\\2-grams:", "\u2581", "{"]
WORDS += ["\u3000", "\u2028", "\ufeff", "\0", "\r", "\n", '"', "1e999", "+-1", "9" * 5000, "[" * 2000, "a " * 1200]


def mutated_bytes(rng, data):
    at, size = rng.randrange(len(data) + 1), rng.choice([1, 4, 8])
    number = (rng.choice(INTEGERS) % 256**size).to_bytes(size, "little")
    new = rng.choice([number, number, rng.randbytes(1), struct.pack("<f", rng.choice(FLOATS[-3:]))])
    if rng.random() < 0.85:
        return data[:at] + new + data[at + len(new) :]
    return rng.choice([data[:at], data[:at] + new + data[at:], data[:at] + data[at + size :]])


def mutated_text(rng, data):
    """Mostly whole fields and lines change, so that much still parses."""
    kind = rng.random()
    if kind < 0.1:
        return mutated_bytes(rng, data)
    parts = data.splitlines(keepends=True) if kind < 0.3 else re.findall(rb"[^\s,:=]+|.", data, re.DOTALL)
    filled = [i for i, part in enumerate(parts) if part.strip()]
    if not filled:
        return data
    i, j = rng.choice(filled), rng.choice(filled)
    if kind < 0.65:
        parts[i], parts[j] = rng.choice([(parts[j], parts[i]), (parts[j], parts[j]), (b"", parts[j])])
    else:
        parts[i] = str(rng.choice(rng.choice([INTEGERS, FLOATS, WORDS]))).encode()
    return b"".join(parts)


def mutated_tensor(rng, tensor):
    if tensor.numel() and tensor.layout == torch.strided and rng.random() < 0.6:
        flat = tensor.detach().flatten().clone()
        values = FLOATS if flat.is_floating_point() else [*range(12), *INTEGERS[:-1]]
        flat[rng.randrange(len(flat))] = torch.tensor(rng.choice(values)).to(flat.dtype)
        return flat.view(tensor.shape)
    dtype = rng.choice([torch.int64, torch.uint8, torch.bool, torch.half, torch.double, torch.complex64])
    huge = torch.zeros(1, dtype=tensor.dtype).expand(2**31 - 2)
    choices = [tensor.to(dtype), tensor[:-1], tensor[:0], tensor.flip(0), tensor[:, None], tensor.sum(), huge]
    return rng.choice([*choices, tensor.to_sparse(), torch.stack([tensor, tensor], -1)[..., 0]])


def mutated_value(rng, value):
    """A copy of a file's contents, with one change at any depth."""
    if rng.random() < 0.92:
        if isinstance(value, dict) and value:
            key = rng.choice(list(value))
            rest = {other: item for other, item in value.items() if other != key}
            return rest if rng.random() < 0.1 else {**value, key: mutated_value(rng, value[key])}
        if isinstance(value, list) and value:
            i = rng.randrange(len(value))
            return [*value[:i], *[mutated_value(rng, value[i])] * rng.choice([0, 1, 1, 1, 2]), *value[i + 1 :]]
        if isinstance(value, torch.Tensor):
            return mutated_tensor(rng, value)
        if isinstance(value, (fsa.SymbolTable, fsa.RaggedTensor)):
            state = list(value.__getstate__()) if isinstance(value, fsa.RaggedTensor) else vars(value)
            return WithState(type(value), mutated_value(rng, state))
        if isinstance(value, str) and value.startswith('{"'):
            return json.dumps(mutated_value(rng, json.loads(value)), default=str)
        if isinstance(value, (int, float)) and rng.random() < 0.7:
            return rng.choice([value + 1, value - 1, rng.choice(INTEGERS), rng.choice(INTEGERS)])
    return rng.choice([None, [], {}, [[1]], "a", "\u2581b", torch.ones(2), *map(rng.choice, (INTEGERS, FLOATS, WORDS))])


class WithState:
    """Is pickled as an instance of a class would be, whatever the state."""

    def __init__(self, kind, state):
        self.kind, self.state = kind, tuple(state) if isinstance(state, list) else state

    @property
    def __class__(self):
        return self.kind

    def __reduce_ex__(self, protocol):
        return copyreg.__newobj__, (self.kind,), self.state


def exercise(rng, graph):
    """The structure must pass the checks that are made of a caller's. Algorithms may refuse only its values."""
    graph._structure.checked()
    assert isinstance(graph.properties, int)
    if graph._structure.num_states > 10_000:
        return
    algorithms = [
        fsa.connect,
        fsa.top_sort,
        fsa.reverse,
        fsa.invert,
        fsa.shortest_path,
        fsa.to_openfst,
        fsa.minimize,
        str,
        lambda graph: fsa.remove_epsilon(graph, max_arcs=10_000),
        lambda graph: fsa.determinize(graph, max_arcs=1000),
        lambda graph: fsa.intersect(fsa.arc_sort(graph), fsa.linear_fsa([1, 2, 3])),
        lambda graph: fsa.create_fsa_vec([graph]).get_tot_scores(True, True),
    ]
    for algorithm in rng.sample(algorithms, 2):
        try:
            algorithm(graph)
        except (ValueError, TypeError):  # The second is for attributes of another dtype.
            pass
        except RuntimeError as error:
            assert "max_arcs" in str(error)


def decode(rng, graph, lm=None):
    boost = rng.choice([(), ["cab"], ["a ab", "ca", "ab ca a"]])
    decoding = fsa.Decoder(graph, boost=boost, word_bonus=rng.choice([0, 1]))(FRAMES)[0]
    decoding = decoding.rescored(lm) if lm else decoding
    assert not math.isnan(decoding.best.score)
    assert len(decoding.word_spans) == len(decoding.words)


def text_of(rng, path, *seeds):
    data = rng.choice(seeds).encode()
    for _ in range(rng.choice([1, 1, 2, 4])):
        data = mutated_text(rng, data)
    path.write_bytes(mutated_bytes(rng, gzip.compress(data, mtime=0)) if rng.random() < 0.02 else data)
    return data.decode(errors="surrogateescape")


@contextlib.contextmanager
def accepted():
    """What has parsed may no longer be refused."""
    try:
        yield
    except ValueError as error:
        raise AssertionError("this parsed, and was then found invalid") from error


def k2_text(rng, path, sound):
    if rng.random() < 0.7:
        graph = fsa.Fsa.from_str(text_of(rng, path, K2_TEXT), acceptor=False)
    else:
        graph = fsa.Fsa.from_str(text_of(rng, path, "0 1 1 [ 1 2 ] 1\n1 2 -1 []\n2"), ragged_label_names=["aux_labels"])
    with accepted():
        exercise(rng, graph)


def openfst_text(rng, path, sound):
    if rng.random() < 0.5:
        graph = fsa.Fsa.from_openfst(text_of(rng, path, OPENFST_TEXT), acceptor=False)
    else:
        text = text_of(rng, path, "1 0 a b 0.5\n0 0 | <blk>\n0 2 c a\n2 1\n")
        graph = fsa.Fsa.from_openfst(text, isymbols=LETTERS, osymbols=LETTERS)
    with accepted():
        exercise(rng, graph)
        if rng.random() < 0.1:
            assert main(["info", str(path)]) in (0, 1)  # The command works out the format and the columns.


def openfst_binary(rng, path, sound):
    data = rng.choice(sound["openfst"])
    for _ in range(rng.choice([1, 1, 2, 4])):
        data = mutated_bytes(rng, data)
    path.write_bytes(data)
    graph = fsa.read_openfst(path)
    with accepted():
        exercise(rng, graph)


def arpa(rng, path, sound):
    text_of(rng, path, ARPA, ARPA.replace("zoo", "<unk>").replace("-0.2\t<s> a\t-0.1\n", ""))
    lm = fsa.read_arpa(path)
    with accepted():
        grammar = fsa.grammar_fsa(lm, fsa.SymbolTable(dict(enumerate(["", *lm.vocabulary]))))
        assert (grammar.scores < math.inf).all()
        exercise(rng, grammar)
    graph = fsa.compile_hlg(LETTERS, lm, open_vocabulary=rng.random() < 0.5)
    with accepted():
        exercise(rng, graph)
        decode(rng, graph, lm)


def lexicons(rng, path, sound):
    text_of(rng, path, *LEXICONS)
    lexicon = fsa.Lexicon.from_file(path, LETTERS, silence=rng.choice([None, "c"]))
    with accepted():
        exercise(rng, lexicon.to_fsa(fsa.SymbolTable(dict(enumerate(["", *lexicon.words]))), backoff_label=99))
    graph = fsa.compile_hlg(LETTERS, rng.choice([None, sound["lm"]]), lexicon)
    with accepted():
        assert lexicon_of(graph)._listed == lexicon._listed
        exercise(rng, graph)
    decode(rng, graph)


def tokens_and_symbols(rng, path, sound):
    text_of(rng, path, TOKENS, PIECES.to_str(), json.dumps(LETTERS._sym2id))
    if rng.random() < 0.3:
        table = fsa.SymbolTable.from_file(path)
        with accepted():
            assert [table[table[index]] for index in table.ids] == table.ids
            assert fsa.SymbolTable.from_str("\n" + table.to_str()) == table
        return
    graph = fsa.compile_hlg(read_tokens(path), rng.choice([None, sound["lm"]]), open_vocabulary=True)
    with accepted():
        exercise(rng, graph)
    decode(rng, graph)


def ragged_strings(rng, path, sound):
    if rng.random() < 0.3:
        shape = fsa.RaggedShape(text_of(rng, path, "[ [ x x ] [ ] [ x ] ]", "[ [ [ x ] [ ] ] [ ] ]"))
        with accepted():
            assert fsa.RaggedShape(str(shape)).numel() == shape.numel()
        return
    rows = fsa.RaggedTensor(text_of(rng, path, "[ [ 1 2 ] [ ] [ 3 ] ]", "[ [ [ 1.5, -2 ] , [ ] ] , [ [ 1e3 ] ] ]"))
    with accepted():
        assert fsa.RaggedTensor(rows.tolist()).numel() == rows.numel() and repr(rows)
        assert len(rows.sum()) == rows.shape.tot_size(rows.num_axes - 2)


def saved_files(rng, path, sound):
    """Ours and k2's. A legacy file has no checksums, so changes to its bytes reach the unpickler."""
    if rng.random() < 0.2:
        path.write_bytes(mutated_bytes(rng, rng.choice(sound["files"])))
    else:
        contents = mutated_value(rng, rng.choice(sound["contents"]))
        torch.save(contents, path, _use_new_zipfile_serialization=rng.random() < 0.8)
    graph = fsa.load(path)
    with accepted():
        exercise(rng, graph)
    if not graph._structure.batched:
        try:
            decode(rng, graph)
        except TypeError as error:
            assert "aux_labels" in str(error)  # Any dtype is an attribute, but only integers are words.
        lexicon_of(graph).spellings("cab")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """What the mutations start from."""
    path = tmp_path_factory.mktemp("sound") / "file"
    path.write_text(ARPA)
    found = {"lm": fsa.read_arpa(path), "openfst": [], "contents": []}
    found["files"] = [file.read_bytes() for file in sorted(Path(__file__).parents[1].glob("formats/k2/*.pt"))]
    for fst_type, table in itertools.product(["vector", "const"], [None, LETTERS]):
        graph = fsa.Fsa.from_openfst(OPENFST_TEXT, acceptor=False)
        graph.labels_sym = table
        fsa.write_openfst(graph, path, fst_type)
        assert same(fsa.read_openfst(path), graph)
        found["openfst"].append(path.read_bytes())
    letters = fsa.Lexicon([("a", "a", 0.5), ("ab", "ab"), ("cab", "cab")], LETTERS)
    pieces = fsa.Lexicon([("a", ["\u2581a"]), ("ab", ["\u2581a", "b"]), ("cab", ["\u2581c", "a", "b"])], PIECES)
    for lexicon, is_open in [(letters, True), (pieces, True), (fsa.Lexicon((), LETTERS), False)]:
        graph = fsa.compile_hlg(lexicon.tokens, found["lm"], lexicon, open_vocabulary=is_open)
        fsa.save(graph, path)
        found["contents"] += [torch.load(path), graph.as_dict()]
        torch.save(graph.as_dict(for_k2=True), path, _use_new_zipfile_serialization=False)
        found["files"].append(path.read_bytes())
    found["contents"].append(fsa.create_fsa_vec([fsa.linear_fsa([1, 2]), fsa.linear_fsa([])]).as_dict())
    return found


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


PARSERS = [k2_text, openfst_text, openfst_binary, arpa, lexicons, tokens_and_symbols, ragged_strings, saved_files]


@pytest.mark.parametrize("parser", PARSERS)
def test_a_mutated_file_is_refused_or_usable(parser, sound, tmp_path):
    outcomes = []
    for case in range(CASES):
        seed, before = f"{os.environ.get('FSA_FUZZ_SEED', 0)} {case}", peak_bytes()
        try:
            parser(random.Random(seed), tmp_path / "case", sound)
            outcomes.append(True)
        except ValueError:
            outcomes.append(False)
        assert peak_bytes() - before < 2**30, "a small file must not take much memory"
    print(f"{parser.__name__}: {len(outcomes)} cases, {sum(outcomes)} usable")
    assert any(outcomes) and not all(outcomes)
