"""Reading a graph in any format, for the commands that take one."""

import argparse
import re
from pathlib import Path
from typing import Any

from fsa.core.files import FilePath, naming, read_text
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.io.openfst import drop_equal_outputs
from fsa.io.saved import binary_format, load

TEXT_FORMATS = ("k2-text", "openfst-text")

_FIELD, _GAP, _END = r"[^ \t\n]+", r"[ \t]+", r"[ \t]*$"


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the graph")
    group.add_argument(
        "--from", dest="text_format", choices=TEXT_FORMATS, help="the format of text that could be either"
    )
    columns = group.add_mutually_exclusive_group()
    columns.add_argument("--acceptor", action="store_const", const=True, help="arcs have one label")
    columns.add_argument("--transducer", dest="acceptor", action="store_const", const=False, help="arcs have two")
    for flag, side in (("--isymbols", "input"), ("--osymbols", "output")):
        group.add_argument(flag, metavar="FILE", help=f"the table of {side} symbols, by which OpenFst text is spelled")
    group.add_argument("--numeric", action="store_true", help="OpenFst text holds ids, although tables are given")
    group.add_argument("--index", type=int, metavar="I", help="take this member of a batch, counting from 0")


def checked_output(output: FilePath, *inputs: FilePath | None) -> Path:
    output = Path(output)
    if output.is_dir() or not output.parent.is_dir():  # Better said now than after minutes of work.
        raise ValueError(f"{output}: the output must be a file in a folder that exists")
    if output.is_file() and any(given and Path(given).exists() and output.samefile(given) for given in inputs):
        raise ValueError(f"{output}: the output would overwrite an input")
    return output


def _has_line(text: str, *fields: str) -> bool:
    """Whether a line begins with these fields."""
    return re.search(r"^[ \t]*" + _GAP.join(fields), text, re.MULTILINE) is not None


def _is_k2(text: str) -> bool:
    """Only k2 has the label -1, and it seldom accepts text without one."""
    if _has_line(text, _FIELD, _FIELD, r"-1(?![^ \t\n])"):
        return True
    try:
        has_arcs = _parse(text, is_k2=True, acceptor=_is_acceptor(text, unsure=True)).num_arcs > 0
    except ValueError:
        return False
    if has_arcs:
        raise ValueError("this could be k2 or OpenFst text; pass --from k2-text or --from openfst-text")
    return False


def _is_acceptor(text: str, unsure: bool | None = None) -> bool:
    """The fourth of four fields may be a weight or an aux label, so other lines, or its form, must settle it."""
    if _has_line(text, *[_FIELD] * 5):
        return False
    if not _has_line(text, *[_FIELD] * 4) or _has_line(text, _FIELD, _FIELD, _FIELD + _END):
        return True
    if _has_line(text, *[_FIELD] * 3, rf"(?![-+]?[0-9]+{_END}){_FIELD}"):
        return True
    if unsure is None:
        raise ValueError("the fourth column could hold weights or output labels; pass --acceptor or --transducer")
    return unsure


def _parse(text: str, is_k2: bool, acceptor: bool, **tables: Any) -> Fsa:
    if not tables and _has_line(text, *[_FIELD] * 3, r"\["):
        return Fsa.from_str(text, ragged_label_names=["aux_labels"], openfst=not is_k2)
    return Fsa.from_str(text, acceptor) if is_k2 else Fsa.from_openfst(text, acceptor, **tables)


def _from_text(text: str, args: argparse.Namespace, tables: dict[str, SymbolTable]) -> Fsa:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip() and not args.text_format:
        raise ValueError("the file is empty; pass --from to read it as the empty automaton")
    spells_minus_one = "-1" in tables.get("isymbols", ()) and not args.numeric
    is_k2 = args.text_format == "k2-text" if args.text_format else not spells_minus_one and _is_k2(text)
    spelling = {} if is_k2 or args.numeric else tables
    acceptor = args.acceptor if args.acceptor is not None else "osymbols" not in tables and _is_acceptor(text)
    try:
        return _parse(text, is_k2, acceptor, **spelling)
    except ValueError as error:
        message = str(error).replace("acceptor=False", "--transducer")
        if not is_k2 and "label must be a 32-bit integer" in message:
            message += "; for symbols, pass --isymbols and --osymbols"
        elif "is not in" in message:
            message += "; for ids, pass --numeric"
        raise ValueError(message) from None


def read_graph(path: FilePath, args: argparse.Namespace) -> Fsa:
    """The graph in a file, as the options of `add_input_arguments` describe it."""
    given = {name: getattr(args, name) for name in ("isymbols", "osymbols")}
    tables = {name: SymbolTable.from_file(table) for name, table in given.items() if table}
    if kind := binary_format(path):
        graph = load(path)
    else:
        text = read_text(path)
    with naming(path):
        if not kind:
            graph = _from_text(text, args, tables)
        elif args.text_format:
            raise ValueError(f"the file is binary, not {args.text_format}; leave out --from")
        elif kind == "openfst" and args.acceptor:
            drop_equal_outputs(graph)
        for name, table in tables.items():
            setattr(graph, "labels_sym" if name == "isymbols" else "aux_labels_sym", table)
        if args.index is None:
            return graph
        if not (graph._structure.batched and 0 <= args.index < len(graph)):
            held = f"a batch of {len(graph)}" if graph._structure.batched else "one automaton, not a batch"
            raise ValueError(f"--index {args.index} is out of range: the file holds {held}")
        return graph[args.index]


def check_single(graph: Fsa, path: FilePath) -> None:
    if graph._structure.batched:
        raise ValueError(f"{path}: the file holds a batch of {len(graph)} automata; choose one with --index")
