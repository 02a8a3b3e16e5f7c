"""`fsa convert`: write a graph in another format."""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path

from fsa.cli.graph_files import TEXT_FORMATS, add_input_arguments, check_single, checked_output, read_graph
from fsa.core.files import atomic_write
from fsa.core.fsa import Fsa
from fsa.io.openfst import ARC_TYPES, FST_TYPES, write_openfst
from fsa.io.saved import FORMAT, save
from fsa.io.text import to_exact_str, to_openfst

_TORCH_FORMATS = (FORMAT, "k2")
_ENDINGS = {".pt": FORMAT, ".fst": "openfst", ".fst.txt": "openfst-text", ".fsa.txt": "k2-text"}
_FORMAT_OF_OPTION = {"fst_type": "openfst", "arc_type": "openfst", "symbols": "openfst-text"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", help="a graph in any format")
    parser.add_argument("output", help=f"the file to write; {', '.join(_ENDINGS)} imply a format")
    parser.add_argument("--to", choices=[*_TORCH_FORMATS, "openfst", *TEXT_FORMATS], help="the format to write")
    parser.add_argument("--fst-type", choices=FST_TYPES, help="for openfst (default: vector)")
    parser.add_argument("--arc-type", choices=ARC_TYPES, help="for openfst (default: standard)")
    parser.add_argument("--symbols", action="store_true", help="for openfst-text: write symbols, not ids")
    for flag, side in (("--save-isymbols", "input"), ("--save-osymbols", "output")):
        parser.add_argument(flag, metavar="FILE", help=f"also write the table of {side} symbols")
    add_input_arguments(parser)


def _output_format(args: argparse.Namespace) -> str:
    implied = (name for ending, name in _ENDINGS.items() if args.output.lower().endswith(ending))
    if (chosen := args.to or next(implied, None)) is None:
        raise ValueError(f"{args.output}: only {', '.join(_ENDINGS)} imply a format; pass --to")
    for option, needed in _FORMAT_OF_OPTION.items():
        if getattr(args, option) and chosen != needed:
            raise ValueError(f"--{option.replace('_', '-')} is for the format {needed}, not {chosen}")
    return chosen


def _write(graph: Fsa, output: Path, chosen: str, args: argparse.Namespace) -> None:
    if chosen in _TORCH_FORMATS:
        save(graph, output, chosen)
        return
    check_single(graph, args.graph)
    if chosen == "openfst":
        write_openfst(graph, output, args.fst_type or "vector", args.arc_type or "standard")
    else:
        with atomic_write(output) as file:
            file.write((to_exact_str(graph) if chosen == "k2-text" else to_openfst(graph, args.symbols)).encode())
    if lost := [name for name, _ in graph.named_tensor_attr() if name not in ("scores", "aux_labels")]:
        warnings.warn(f"{chosen} has no place for these attributes: {', '.join(lost)}", stacklevel=1)


def run(args: argparse.Namespace) -> None:
    chosen = _output_format(args)
    wanted = {"labels_sym": args.save_isymbols, "aux_labels_sym": args.save_osymbols}
    tables = {name: path for name, path in wanted.items() if path}
    outputs = [
        checked_output(path, args.graph, args.isymbols, args.osymbols) for path in (args.output, *tables.values())
    ]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("the graph and its symbol tables need files of their own")
    graph = read_graph(args.graph, args)
    with ExitStack() as unfinished:  # The tables appear only if the graph does.
        for name, path in tables.items():
            if getattr(graph, name, None) is None:
                raise ValueError(f"{args.graph}: the graph has no {name} to write to {path}")
            unfinished.enter_context(atomic_write(path)).write(getattr(graph, name).to_str().encode())
        _write(graph, outputs[0], chosen, args)
