"""The tutorials' drawing code, kept out of their way. Each function returns a picture that a notebook shows."""

import io
from itertools import pairwise

import matplotlib
import torch
from IPython.display import SVG
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

PALE = ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#f5ec9a"]
STRONG = ["#1f78b4", "#e66f00", "#33a02c", "#6a3d9a", "#e31a1c", "#b15928"]
CELL_INCHES = 0.4
# Text stays text, and ids are not random, so that files are small and the same each time.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ragged", "font.sans-serif": ["DejaVu Sans"]})


def _svg(figure):
    text = io.StringIO()
    figure.savefig(text, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return SVG(text.getvalue())


def _canvas(width, height):
    """Axes in units of cells, with y running down."""
    axes = Figure(figsize=(width * CELL_INCHES, height * CELL_INCHES)).add_axes((0, 0, 1, 1))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.axis("off")
    return axes


def _cell(axes, x, y, value, color):
    axes.add_patch(Rectangle((x, y), 1, 1, facecolor=color, edgecolor="#555", linewidth=0.8, clip_on=False))
    axes.text(x + 0.5, y + 0.53, f"{value:.3g}" if isinstance(value, float) else value, ha="center", va="center")


def _strip(axes, y, name, values, colors, x=0.0):
    axes.text(-0.8, y + 0.53, name, ha="right", va="center", family="monospace")
    for i, (value, color) in enumerate(zip(values, colors)):
        _cell(axes, x + i, y, value, color)


def _pale(groups):
    return ["#eee" if group is None else PALE[group % len(PALE)] for group in groups]


def layout(rows, **fields):
    """Each axis's row_splits, pointing at the boundaries in what lies below. `fields` replace the values."""
    fields = fields or {"values": rows.values.tolist()}
    last = rows.num_axes - 1
    axes = _canvas(rows.numel() + 1, 2.3 * last + 1.2 * len(fields) + 1)
    for axis in range(1, last + 1):
        y, splits = 2.3 * (axis - 1), rows.row_splits(axis).tolist()
        _strip(axes, y, f"row_splits({axis})" if last > 1 else "row_splits", splits, ["white"] * len(splits), x=-0.5)
        for i, split in enumerate(splits):
            arrow = {"arrowstyle": "-|>", "color": "#333", "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (split, y + 2.3), (i, y + 1), arrowprops=arrow, annotation_clip=False)
    row_ids = rows.row_ids(last).tolist()
    for i, (name, values) in enumerate({**fields, f"row_ids({last})" if last > 1 else "row_ids": row_ids}.items()):
        _strip(axes, 2.3 * last + 1.2 * i, name, values, _pale(row_ids))
    return _svg(axes.figure)


def grids(panels):
    """Side by side, {title: rows of cells}. A cell is (value, colour number or None), or takes its row's colour."""
    widths = [max(*map(len, rows), len(title) / 4.6) + 1.2 for title, rows in panels.items()]
    axes = _canvas(sum(widths) - 1.2, max(map(len, panels.values())) + 1)
    for i, (title, rows) in enumerate(panels.items()):
        left = sum(widths[:i])
        axes.text(left, 0.6, title)
        for y, row in enumerate(rows):
            axes.plot([left, left], [y + 1, y + 2], color="#555", linewidth=0.8, clip_on=False)
            for x, cell in enumerate(row):
                value, group = cell if isinstance(cell, tuple) else (cell, y)
                _cell(axes, left + x, y + 1, value, *_pale([group]))
    return _svg(axes.figure)


def heatmaps(panels, names=None):
    """Side by side, {title: matrix of numbers from 0 to 1}, darker where higher. `names` label the rows."""
    widths = [matrix.shape[1] + 1.5 for matrix in panels.values()]
    axes = _canvas(sum(widths) - 1.5, max(map(len, panels.values())) + 1)
    shade = matplotlib.colormaps["Blues"]
    for i, (title, matrix) in enumerate(panels.items()):
        axes.text(sum(widths[:i]), 0.6, title)
        for y, row in enumerate(matrix.tolist()):
            name = names[y] if names and i == 0 else ""
            _strip(axes, y + 1, name, [f"{x:.1f}" for x in row], [shade(0.6 * x) for x in row], x=sum(widths[:i]))
    return _svg(axes.figure)


def curve(values, xlabel, ylabel):
    axes = Figure(figsize=(4.5, 2.2)).subplots()
    axes.plot(values)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    return _svg(axes.figure)


def trajectories(panels, row_splits, targets):
    """A row of plots for each {title: [step][particle][xy]}, with a column for each system."""
    systems = list(pairwise(row_splits.tolist()))
    figure = Figure(figsize=(7.5, 2.5 * len(panels)), layout="constrained")
    plots = figure.subplots(len(panels), len(systems), sharex=True, sharey=True)
    for row, (title, positions) in zip(plots, panels.items()):
        row[0].set_ylabel(title)
        for axes, (begin, end) in zip(row, systems):
            axes.set(xticks=[], yticks=[], aspect="equal")
            axes.scatter(*targets[begin:end].T, marker="x", color=STRONG[: end - begin])
            for color, path in zip(STRONG, positions[:, begin:end].detach().unbind(1)):
                axes.plot(*path.T, color=color, marker="o", markersize=4, markevery=[0], linewidth=1.2)
    return _svg(figure)


def alignment(log_probs, words, tokens, frames_per_second):
    """The probability that each frame is not blank, under the spans of words and tokens."""
    axes = Figure(figsize=(9, 2.1)).subplots()
    edges = torch.arange(len(log_probs) + 1) / frames_per_second
    axes.stairs(1 - log_probs[:, 0].exp(), edges, fill=True, color=STRONG[0], alpha=0.7)
    for word in words:
        start, end = word.start / frames_per_second, word.end / frames_per_second
        axes.axvspan(start, end, color=PALE[1], alpha=0.45, linewidth=0, zorder=0)
        axes.text((start + end) / 2, 1.33, word.text, ha="center")
    for token in tokens:
        axes.text((token.start + token.end) / 2 / frames_per_second, 1.07, token.text, ha="center", fontsize=8)
    first, last = tokens[0].start / frames_per_second, tokens[-1].end / frames_per_second
    axes.set(xlabel="seconds", ylabel="P(not blank)", xlim=(first - 0.1, last + 0.1), ylim=(0, 1.55), yticks=[0, 1])
    return _svg(axes.figure)
