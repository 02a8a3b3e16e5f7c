"""Pictures, through Graphviz."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fsa.algorithms.shortest_path import shortest_path
from fsa.core.files import FilePath, atomic_write
from fsa.core.fsa import Fsa, assemble
from ragged.indexes import count_up
from ragged.launch import eager

if TYPE_CHECKING:
    import graphviz

HIGHLIGHTS = ("best", "posteriors")
# Arcs or states. Nobody could read more, and Graphviz can take many minutes over fewer if they are tangled.
MAX_SIZE, MAX_SECONDS = 2000, 60
MAX_INLINE_SIZE, MAX_INLINE_SECONDS = 200, 5

_ADVICE = "draw a part, such as its `shortest_path`, or `prune` it first"
_PAGE = {"rankdir": "LR", "size": "8.5,11", "center": "1", "orientation": "Portrait"}
_SPACING = {"ranksep": "0.4", "nodesep": "0.25"}
_RED = "#c81e1e"


def _names(labels: Any, symbols: Any) -> str:
    if isinstance(labels, list):
        return " ".join(_names(label, symbols) for label in labels) or "ε"
    name = str(symbols[labels] if symbols is not None and labels in symbols else labels)
    return "ε" if name == "<eps>" else name


def _literal(text: str) -> str:
    """Text in which Graphviz finds no escape, entity or HTML, and nothing that SVG cannot hold."""
    import graphviz

    shown = "".join(each if each >= " " or each in "\n\t" else repr(each)[1:-1] for each in text)
    return graphviz.escape(shown.replace("&", "&amp;"))


def _marks(fsa: Fsa) -> list[str]:
    """[arc] -> `label:aux_label/score`."""
    marks = [_names(label, getattr(fsa, "labels_sym", None)) for label in fsa.labels.tolist()]
    if "aux_labels" in fsa._tensor_attr:
        symbols = getattr(fsa, "aux_labels_sym", None)
        marks = [f"{mark}:{_names(labels, symbols)}" for mark, labels in zip(marks, fsa.aux_labels.tolist())]
    return [f"{mark}/" + f"{score:.2f}".rstrip("0").rstrip(".") for mark, score in zip(marks, fsa.scores.tolist())]


def _edges(fsa: Fsa, highlight: str | None) -> list[dict[str, str]]:
    """[arc] -> its Graphviz attributes."""
    edges = [{"label": mark} for mark in _marks(fsa)]
    per_arc = {"scores": fsa.scores.detach(), "arc": count_up(fsa.num_arcs, fsa.device)}
    bare = assemble(fsa._structure, fsa.labels, per_arc, {})
    if highlight == "best":
        for arc in shortest_path(bare).arc.tolist():
            edges[arc].update(color=_RED, fontcolor=_RED, penwidth="3")
    elif highlight == "posteriors":
        posteriors = bare.get_arc_post(use_double_scores=True, log_semiring=True).exp()
        if not torch.isfinite(posteriors).all():
            raise ValueError("there are no posteriors to highlight: a path has a score that is NaN or +inf")
        for edge, posterior in zip(edges, posteriors.tolist()):
            grey_to_red = f"0 {0.85 * posterior**0.5:.3f} 0.78"  # Hue, saturation and value.
            edge.update(label=f"{edge['label']}\n{posterior:.0%}", color=grey_to_red)
            edge.update(penwidth=f"{1 + 4 * posterior:.2f}")
    return [{**edge, "label": _literal(edge["label"])} for edge in edges]


@eager
def to_dot(fsa: Fsa, title: str | None = None, highlight: str | None = None) -> graphviz.Digraph:
    """One automaton, `fsa`, as a Graphviz graph under `title`, with arcs marked `label:aux_label/score`.

    States without arcs are left out. `highlight="best"` draws the best path in red. With `"posteriors"`, each arc shows
    the probability that a path takes it, and is thicker and redder the higher that is.
    """
    import graphviz

    if not isinstance(fsa, Fsa):
        raise TypeError(f"to_dot: fsa must be of type Fsa, not {type(fsa).__name__}")
    if fsa._structure.batched:
        raise ValueError("a picture holds one automaton, not a batch; choose one with [i]")
    if highlight not in (None, *HIGHLIGHTS):
        raise ValueError(f"highlight must be 'best', 'posteriors' or None, not {highlight!r}")
    dot = graphviz.Digraph("WFST" if "aux_labels" in fsa._tensor_attr else "WFSA", graph_attr=_PAGE | _SPACING)
    if title is not None:
        dot.graph_attr["label"] = _literal(str(title))
    structure, drawn = fsa._structure, set()
    for source, dest, edge in zip(structure.sources().tolist(), structure.dests.tolist(), _edges(fsa, highlight)):
        for state in (source, dest):
            if state not in drawn:
                shape = "doublecircle" if state == structure.num_states - 1 else "circle"
                dot.node(str(state), label=str(state), shape=shape, style="bold", fontsize="14")
                drawn.add(state)
        dot.edge(str(source), str(dest), **edge)
    return dot


def _check_size(fsa: Fsa, limit: int) -> None:
    for count, what in ((fsa.num_arcs, "arcs"), (fsa._structure.num_states, "states")):
        if count > limit and not fsa._structure.batched:
            raise ValueError(f"{count:,} {what} are too many to draw (the limit is {limit:,}); {_ADVICE}")


def _render(dot: graphviz.Digraph, extension: str, seconds: float) -> bytes:
    """As `dot.pipe` would, but with a time limit."""
    if not (program := shutil.which("dot")):
        raise RuntimeError(
            "drawing needs Graphviz's `dot` program on the PATH; install it with `apt-get install graphviz`, "
            "`brew install graphviz` or `conda install graphviz`"
        )
    full_size = dot.copy()
    del full_size.graph_attr["size"]  # Shrunk to a page, the text of a long graph is too small to read.
    try:
        command = [program, f"-T{extension}"]
        done = subprocess.run(command, input=full_size.source.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"the graph is too tangled for Graphviz to lay out in {seconds} s; {_ADVICE}") from None
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:300]}")
    return done.stdout


def draw(fsa: Fsa, filename: FilePath | None, title: str | None, highlight: str | None) -> graphviz.Digraph:
    import graphviz

    _check_size(fsa, MAX_SIZE)
    dot = to_dot(fsa, title, highlight)
    if filename is not None:
        extension = Path(filename).suffix.removeprefix(".").lower()
        if extension not in graphviz.FORMATS:
            raise ValueError(f"{filename} needs an extension that names the format, such as .svg, .png or .pdf")
        with atomic_write(filename) as file:
            file.write(_render(dot, extension, MAX_SECONDS))
    return dot


def inline_picture(fsa: Fsa) -> str | None:
    """SVG for a notebook, if it is quick to make. Otherwise the notebook shows `inline_text`."""
    try:
        _check_size(fsa, MAX_INLINE_SIZE)
        return _render(to_dot(fsa), "svg", MAX_INLINE_SECONDS).decode()
    except (ValueError, TypeError, RuntimeError, OSError):
        return None


def inline_text(fsa: Fsa) -> str:
    structure = fsa._structure
    sizes = f"{structure.num_states:,} states and {fsa.num_arcs:,} arcs"
    if structure.batched:
        return f"<batch of {structure.num_fsas:,} automata with {sizes}; choose one with [i] to see it>"
    if max(structure.num_states, fsa.num_arcs) > MAX_INLINE_SIZE:
        return f"<Fsa with {sizes}, too large to show inline; {_ADVICE}>"
    return f"<Fsa with {sizes}{'' if shutil.which('dot') else '; install Graphviz to see it'}>"
