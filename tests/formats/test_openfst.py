"""OpenFst's own programs are the oracle. `.ci/run` installs them."""

import gzip
import math
import shutil
import struct
import subprocess

import pytest
import torch

import fsa
import oracle
from examples import ints, random_fsa, same

needs_openfst = pytest.mark.skipif(not shutil.which("fstcompile"), reason="needs OpenFst's programs (libfst-tools)")

SYMBOLS = "<eps> 0\n[ 1\n#0 2\n1 3\n-1 4\n\u5c71] 5\n"
SPELLED = "2 0 [ #0 0.5\n2 1 <eps> \u5c71] 0.100000001\n0 1 1 -1\n0 0 #0 <eps> 3\n0 1.5\n1\n3 Infinity\n"
NUMERIC = "2 0 1 2 0.5\n2 1 0 5 0.100000001\n0 1 3 4\n0 0 2 0 3\n0 1.5\n1\n3 Infinity\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "symbols").write_bytes(SYMBOLS.encode())
    return tmp_path


def run(command, text=""):
    return subprocess.run(command, shell=True, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout.decode()


def printed_paths(text):
    """The paths of fstprint's acyclic output, in the form of `oracle.listing`."""
    lines = [line.split() for line in text.splitlines()]

    def extend(state, inputs, outputs, score):
        for line in (line for line in lines if line[0] == state):
            cost = float(line[-1]) if len(line) in (2, 5) else 0
            if len(line) > 2:
                yield from extend(line[1], (*inputs, int(line[2])), (*outputs, int(line[3])), score - cost)
            elif cost < math.inf:
                yield tuple(filter(None, inputs)), tuple(filter(None, outputs)), round((score - cost) * 1024) / 1024

    return sorted(extend(lines[0][0], (), (), 0)) if lines else []


@needs_openfst
@pytest.mark.parametrize("arc_type", ["standard", "log"])
@pytest.mark.parametrize("layout", ["vector", "const", "const --fst_align", "vector --fst_align"])
@pytest.mark.parametrize("keep", ["", "--keep_osymbols", "--keep_isymbols --keep_osymbols"])
def test_what_openfst_writes_loads_as_its_text_does(arc_type, layout, keep):
    tables = f"--isymbols=symbols --osymbols=symbols {keep}"
    run(f"fstcompile --keep_state_numbering --arc_type={arc_type} {tables} - a.fst", SPELLED)
    run(f"fstconvert --fst_type={layout} a.fst b.fst")
    graph, expected = fsa.load("b.fst"), fsa.Fsa.from_openfst(NUMERIC, acceptor=False)
    assert same(graph, expected)
    assert graph.aux_labels.tolist() == expected.aux_labels.tolist()
    for name, flag in (("labels_sym", "keep_isymbols"), ("aux_labels_sym", "keep_osymbols")):
        assert getattr(graph, name, None) == (fsa.SymbolTable.from_str(SYMBOLS) if flag in keep else None)


@needs_openfst
@pytest.mark.parametrize("seed", range(20))
def test_openfst_finds_the_same_paths_in_what_we_write(device, seed):
    graph = random_fsa(seed, device, labels=(0, 1, 2), aux=(0, 4, 5))
    if seed % 3 == 0 and graph.num_arcs:
        graph.aux_labels = fsa.RaggedTensor([[6, 0, 7, 8][: arc % 5] for arc in range(graph.num_arcs)], device=device)
    expected = oracle.listing(graph, "aux_labels")
    fst_type, arc_type = ["vector", "const"][seed % 2], ["standard", "log"][seed // 2 % 2]
    fsa.write_openfst(graph, "a.fst", fst_type, arc_type)
    assert [line.split()[-1] for line in run("fstinfo a.fst").splitlines()[:2]] == [fst_type, arc_type]
    assert printed_paths(run("fstprint a.fst")) == expected
    assert oracle.listing(fsa.read_openfst("a.fst"), "aux_labels") == expected
    run(f"fstcompile --keep_state_numbering --arc_type={arc_type} - b.fst", fsa.to_openfst(graph))
    run("fstequal --delta=0 a.fst b.fst")


@needs_openfst
def test_the_body_of_a_const_file_is_openfsts(folder):
    fsa.write_openfst(fsa.Fsa.from_openfst(NUMERIC, acceptor=False), "a.fst", "const")
    run("fstconvert --fst_type=vector a.fst | fstconvert --fst_type=const - b.fst")
    after_properties = 41
    assert (folder / "a.fst").read_bytes()[after_properties:] == (folder / "b.fst").read_bytes()[after_properties:]


@needs_openfst
@pytest.mark.parametrize("fst_type", ["vector", "const"])
def test_openfst_spells_with_the_tables_that_we_embed(fst_type):
    graph = fsa.Fsa.from_openfst(SPELLED, isymbols="symbols", osymbols="symbols")
    fsa.write_openfst(graph, "a.fst", fst_type)
    assert run("fstprint --save_isymbols=in --save_osymbols=out a.fst").startswith("0\t2\t[\t#0\t0.5\n")
    assert fsa.SymbolTable.from_file("in") == fsa.SymbolTable.from_file("out") == graph.labels_sym
    run("fstcompile --keep_state_numbering --isymbols=in --osymbols=out - b.fst", fsa.to_openfst(graph, symbols=True))
    run("fstequal --delta=0 a.fst b.fst")


def test_the_wsj_denominator_equals_its_text(speech):
    lines = [
        line.split()
        for line in gzip.decompress((speech / "wsj-denominator.fst.txt.gz").read_bytes()).decode().splitlines()
    ]
    numbers = {}  # fstcompile numbered the states in order of appearance.
    for line in lines:
        for field in range(2 if len(line) > 2 else 1):
            line[field] = numbers.setdefault(line[field], str(len(numbers)))
    text = fsa.Fsa.from_openfst("\n".join(map(" ".join, lines)), acceptor=False)
    graph = fsa.load(speech / "wsj-denominator.fst")
    assert (graph.shape[0], graph.num_arcs) == (3033 + 1, 51022 + 942)
    assert oracle.arcs_of(graph) == oracle.arcs_of(text)
    assert torch.equal(graph.aux_labels, text.aux_labels)


@needs_openfst
def test_the_wsj_denominator_returns_to_openfst_unchanged(speech):
    path = speech / "wsj-denominator.fst"
    graph = fsa.load(path)
    run("fstcompile --keep_state_numbering - text.fst", fsa.to_openfst(graph))
    run(f"fstequal --delta=0 text.fst '{path}'")
    for fst_type in ("vector", "const"):
        fsa.write_openfst(graph, "a.fst", fst_type)
        run(f"fstequal --delta=0 a.fst '{path}'")


def test_text_with_symbols_equals_text_with_their_ids():
    table = fsa.SymbolTable.from_str(SYMBOLS)
    graph = fsa.Fsa.from_openfst(SPELLED, isymbols=table, osymbols="symbols")
    assert fsa.to_str(graph) == fsa.to_str(fsa.Fsa.from_openfst(NUMERIC, acceptor=False))
    assert graph.labels_sym == graph.aux_labels_sym == table
    assert fsa.to_openfst(fsa.Fsa.from_openfst("0 1 [ 2\n1", isymbols=table), True) == "0\t1\t[\t2.0\n1\t0.0\n"
    with pytest.raises(ValueError, match="line 2: the symbol '2' is not in osymbols"):
        fsa.Fsa.from_openfst("0 1 1 1\n1 2 1 2\n2", isymbols=table, osymbols=table)
    with pytest.raises(ValueError, match="describe an acceptor"):
        fsa.Fsa.from_openfst("", acceptor=True, osymbols=table)
    graph.labels[0] = 9
    with pytest.raises(ValueError, match="labels_sym has no symbol for the label 9"):
        fsa.to_openfst(graph, symbols=True)


def test_text_keeps_every_bit_of_a_score(device):
    bits = torch.randint(1, 0x7F800000, (3000,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    bits[0] = 0x15AE43FD  # Its shortest digits round to a neighbour by way of a double.
    graph = fsa.linear_fsa([1] * 3000).to(device)
    graph.scores = torch.cat([torch.tensor([-math.inf]), bits.view(torch.float32)]).to(device)
    assert same(fsa.Fsa.from_openfst(fsa.to_openfst(graph)), graph)


def test_an_acceptor_may_be_read_without_outputs():
    fsa.write_openfst(fsa.linear_fsa([3, 4]), "a.fst")
    assert fsa.read_openfst("a.fst").aux_labels.tolist() == [3, 4, -1]
    assert not hasattr(fsa.read_openfst("a.fst", acceptor=True), "aux_labels")
    fsa.write_openfst(fsa.linear_fst([3], [4]), "a.fst")
    with pytest.raises(ValueError, match="reads 3 and writes 4"):
        fsa.read_openfst("a.fst", acceptor=True)


def vector_file(*, arc_type=b"standard", version=2, flags=0, start=0, states=2, arcs=1, label=3, cost=0.5, dest=1):
    header = struct.pack("<ii6si", 2125659606, 6, b"vector", len(arc_type)) + arc_type
    header += struct.pack("<iiQqqq", version, flags, 3, start, states, 0)
    return header + struct.pack("<fqiififq", math.inf, arcs, label, 4, cost, dest, 0.25, 0)


def test_a_file_may_be_gzipped_or_lack_a_count_or_a_start(folder):
    (folder / "a.fst").write_bytes(gzip.compress(vector_file(states=-1)))
    assert oracle.listing(fsa.load("a.fst"), "aux_labels") == [((3,), (4,), -0.75)]
    (folder / "a.fst").write_bytes(vector_file(start=-1))
    assert fsa.load("a.fst").shape == (0, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"0 1 2\n1\n", "not an OpenFst binary"),
        (vector_file(arc_type=b"log64"), "arc type is 'log64'"),
        (vector_file(version=3), "version 3"),
        (vector_file(flags=1), "promises a symbol table"),
        (vector_file(start=2), "state 2 is the start"),
        (vector_file(states=2**62), "state 2 is cut off"),
        (vector_file(states=1), "beyond the header's count"),
        (vector_file(arcs=2**60), "pass the end of the file"),
        (vector_file(arcs=-1), "pass the end of the file"),
        (vector_file(label=-1), "negative label"),
        (vector_file(cost=math.nan), "NaN"),
        (vector_file(dest=2), "arc to state 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsound_file_is_refused_with_the_cause(folder, data, cause):
    (folder / "a.fst").write_bytes(data)
    with pytest.raises(ValueError, match=rf"a\.fst: .*{cause}"):
        fsa.read_openfst("a.fst")


@pytest.mark.parametrize("fst_type", ["vector", "const"])
def test_any_cut_is_refused_and_any_changed_byte_is_refused_or_valid(folder, fst_type):
    fsa.write_openfst(
        fsa.Fsa.from_openfst(NUMERIC, osymbols=fsa.SymbolTable(dict(enumerate("012345")))), "a.fst", fst_type
    )
    data = (folder / "a.fst").read_bytes()
    for position in range(len(data)):
        (folder / "a.fst").write_bytes(data[:position])
        with pytest.raises(ValueError, match=r"truncated|not an OpenFst"):
            fsa.read_openfst("a.fst")
        (folder / "a.fst").write_bytes(data[:position] + b"\x7f" + data[position + 1 :])
        try:
            graph = fsa.read_openfst("a.fst")
        except ValueError:
            continue
        assert fsa.Fsa(graph.arcs_as_tensor()).properties & fsa.fsa_properties.VALID


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"scores": torch.tensor([math.nan, 0])}, {}, r"scores\[0\] is nan"),
        ({"scores": torch.tensor([0, 1e300], dtype=torch.float64)}, {}, r"scores\[1\] is 1e\+300"),
        ({"aux_labels": ints([-5, -1])}, {}, "no negative labels"),
        ({"aux_labels": fsa.RaggedTensor([[[1]], []])}, {}, "3 axes"),
        ({}, {"fst_type": "compact"}, "fst_type must be"),
        ({}, {"arc_type": "log64"}, "arc_type must be"),
    ],
)
def test_what_openfst_cannot_hold_is_not_written(folder, change, options, cause):
    graph = fsa.linear_fsa([1])
    for name, value in change.items():
        setattr(graph, name, value)
    with pytest.raises(ValueError, match=cause):
        fsa.write_openfst(graph, "a.fst", **options)
    assert not (folder / "a.fst").exists()
