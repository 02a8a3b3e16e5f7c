"""Pictures, through Graphviz."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsa.core.files import FilePath, atomic_write
from fsa.core.fsa import Fsa

if TYPE_CHECKING:
    import graphviz

MAX_ARCS = 2000  # Graphviz takes minutes over more, and nobody could read the result.


def _names(labels: Any, symbols: Any) -> str:
    if isinstance(labels, list):
        return ",".join(_names(label, symbols) for label in labels) or "ε"
    name = str(symbols[labels] if symbols is not None and labels in symbols else labels)
    return "ε" if name == "<eps>" else name


def _literal(text: str) -> str:
    """Text in which Graphviz finds no escape, entity or HTML."""
    import graphviz

    return graphviz.escape(text.replace("&", "&amp;"))


def to_dot(fsa: Fsa, title: str | None = None) -> graphviz.Digraph:
    """One automaton as a Graphviz graph, with arcs marked `label:aux_label/score`."""
    import graphviz

    if fsa._structure.batched:
        raise ValueError("a picture holds one automaton, not a batch; choose one with [i]")
    dot = graphviz.Digraph("WFST", graph_attr={"rankdir": "LR", "nodesep": "0.25", "ranksep": "0.4"})
    if title is not None:
        dot.graph_attr["label"] = _literal(title)
    final_state = fsa._structure.num_states - 1
    for state in range(final_state + 1):
        shape = "doublecircle" if state == final_state else "circle"
        dot.node(str(state), shape=shape, style="bold" if state in (0, final_state) else "solid")
    marks = [_names(label, getattr(fsa, "labels_sym", None)) for label in fsa.labels.tolist()]
    if hasattr(fsa, "aux_labels"):
        symbols = getattr(fsa, "aux_labels_sym", None)
        marks = [f"{mark}:{_names(labels, symbols)}" for mark, labels in zip(marks, fsa.aux_labels.tolist())]
    arcs = zip(fsa._structure.sources().tolist(), fsa._structure.dests.tolist(), marks, fsa.scores.tolist())
    for source, dest, mark, score in arcs:
        dot.edge(str(source), str(dest), label=_literal(f"{mark}/{round(score, 2):g}"))
    return dot


def draw(fsa: Fsa, filename: FilePath | None, title: str | None) -> graphviz.Digraph:
    if filename is None:
        return to_dot(fsa, title)
    if fsa.num_arcs > MAX_ARCS:
        raise ValueError(
            f"{fsa.num_arcs:,} arcs are too many to draw (the limit is {MAX_ARCS:,}); prune the graph first"
        )
    extension = Path(filename).suffix.removeprefix(".")
    if not extension:
        raise ValueError(f"{filename} needs an extension that names the format, such as .svg")
    dot = to_dot(fsa, title)
    with atomic_write(filename) as file:
        file.write(dot.pipe(format=extension))
    return dot
