"""Choosing the LM scale and the word bonus from one set of lattices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fsa.algorithms.shortest_path import shortest_path
from fsa.core.batch import create_fsa_vec
from fsa.core.dense import Lengths, NetworkOutput
from fsa.core.files import FilePath, atomic_write
from fsa.core.fsa import Fsa, assemble
from fsa.decoding.decoder import Decoder
from fsa.decoding.errors import WordErrors, reference_words, size_of, unit_of
from fsa.decoding.result import Decoding
from ragged import RaggedTensor
from ragged.launch import eager

LM_SCALES = tuple(step / 10 for step in range(1, 16))
WORD_BONUSES = tuple(step / 2 for step in range(-4, 9))
PICTURE_FORMATS = ("png", "svg", "pdf")


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` finds: the [LM scale][word bonus] counts of `errors`, for each of `lm_scales` and `word_bonuses`.

    The references have `size` words, or characters if that is the `unit`. Printing it gives the grid.
    """

    lm_scales: tuple[float, ...]
    word_bonuses: tuple[float, ...]
    errors: Tensor
    size: int
    unit: str

    @property
    def error_rates(self) -> Tensor:
        """[LM scale][word bonus], in percent."""
        return 100 * self.errors.double() / max(self.size, 1)

    @property
    def best(self) -> dict[str, float]:
        """The `lm_scale` and `word_bonus` with the fewest errors. Of equals, it is the one with the best neighbours."""
        row, column = self._best_cell()
        return {"lm_scale": self.lm_scales[row], "word_bonus": self.word_bonuses[column]}

    def _best_cell(self) -> tuple[int, int]:
        around = torch.nn.functional.avg_pool2d(self.errors[None].double(), 3, 1, 1, count_include_pad=False)[0]
        return divmod(int(around.masked_fill(self.errors > self.errors.min(), math.inf).argmin()), around.shape[1])

    def __str__(self) -> str:
        best, rates = self._best_cell(), self.error_rates.tolist()
        lines = [f"{self._measure} by LM scale (down) and word bonus (across)"]
        lines.append(" " * 6 + "".join(f"{bonus:>6g} " for bonus in self.word_bonuses))
        for row, scale in enumerate(self.lm_scales):
            cells = (f"{rate:6.2f}{'*' if (row, column) == best else ' '}" for column, rate in enumerate(rates[row]))
            lines.append(f"{scale:<6g}{''.join(cells)}")
        return "\n".join([*map(str.rstrip, lines), f"* {WordErrors(int(self.errors[best]), self.size, self.unit)}"])

    @property
    def _measure(self) -> str:
        return f"{self.unit[0].upper()}ER (%)"

    def plot(self, path: FilePath) -> None:
        """Draw the grid to `path`, as PNG, SVG or PDF. It needs matplotlib."""
        form = check_plot(path)
        from matplotlib.figure import Figure

        figure, rates = Figure(figsize=(9, 6), layout="constrained"), self.error_rates
        axes = figure.subplots()
        worst = max(float(rates.quantile(0.8)), float(rates.min()) + 0.01)  # A far corner would take all the colours.
        image = axes.imshow(rates.numpy(), origin="lower", aspect="auto", cmap="viridis_r", vmax=worst)
        axes.set_xticks(range(len(self.word_bonuses)), [f"{bonus:g}" for bonus in self.word_bonuses])
        axes.set_yticks(range(len(self.lm_scales)), [f"{scale:g}" for scale in self.lm_scales])
        title = "{:.2f}% at LM scale {lm_scale:g} and word bonus {word_bonus:g}".format(rates.min(), **self.best)
        axes.set(xlabel="word bonus", ylabel="LM scale", title=title)
        axes.plot(*reversed(self._best_cell()), "k*", markersize=14)
        figure.colorbar(image, label=self._measure, extend="max")
        with atomic_write(path) as file:
            figure.savefig(file, format=form)


def check_plot(path: FilePath) -> str:
    """The picture's format."""
    if (form := Path(path).suffix[1:].lower()) not in PICTURE_FORMATS:
        raise ValueError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise RuntimeError("plotting needs `pip install 'ragged-fsa[plot]'`") from None
    return form


@eager
def tune(
    decoder: Decoder,
    log_probs: NetworkOutput,
    references: Sequence[str | Sequence[str]],
    lengths: Lengths | None = None,
    *,
    lm_scales: Sequence[float] = LM_SCALES,
    word_bonuses: Sequence[float] = WORD_BONUSES,
) -> Tuning:
    """The errors against `references` for each pair of `lm_scales` and `word_bonuses`, as a Tuning.

    `decoder` searches `log_probs` once, with their `lengths` as for calling it, and each pair then only weighs the word
    lattices anew. Pairs far from the decoder's own need a wide `lattice_beam`, such as 12. Letter case is ignored, and
    scripts without spaces are scored by characters.
    """
    scales, bonuses = checked_grid(lm_scales, word_bonuses)
    decodings = decoder(log_probs, lengths)
    if isinstance(references, str) or len(references) != len(decodings):
        raise ValueError(f"references must be a list with a sentence for each of {len(decodings)} utterances")
    sentences = [reference_words(each, f"references[{i}]") for i, each in enumerate(references)]
    unit = unit_of(sentences)
    errors = grid_errors(decoder, decodings, sentences, scales, bonuses, unit)
    return Tuning(scales, bonuses, errors.sum(0), size_of(sentences, unit), unit)


def checked_grid(scales: Sequence[float], bonuses: Sequence[float]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return _checked_axis(scales, "lm_scales", 0.0), _checked_axis(bonuses, "word_bonuses", -math.inf)


def _checked_axis(given: Sequence[float], name: str, least: float) -> tuple[float, ...]:
    values = [each.tolist() if hasattr(each, "tolist") else each for each in given]
    if not (
        values and all(isinstance(each, (int, float)) and math.isfinite(each) and each >= least for each in values)
    ):
        raise ValueError(f"{name} must be one or more finite numbers{' from 0 up' * (least == 0)}, not {given}")
    return tuple(sorted(set(map(float, values))))


def grid_errors(
    decoder: Decoder,
    decodings: Sequence[Decoding],
    references: Sequence[list[str]],
    scales: Sequence[float],
    bonuses: Sequence[float],
    unit: str,
) -> Tensor:
    """[utterance][scale][bonus]. Few pairs give a new sentence, so each sentence is scored once."""
    errors = torch.zeros((len(decodings), len(scales), len(bonuses)), dtype=torch.int64, device="cpu")
    if not decodings:
        return errors
    lattices = [decoding._word_lattice for decoding in decodings]

    @cache
    def count(i: int, labels: tuple[int, ...]) -> int:
        words = decodings[i]._cut([str(lattices[i].words[label]) for label in labels])
        return WordErrors.of([(references[i], words)], unit=unit).errors

    batch = create_fsa_vec(
        [assemble(each.fsa._structure, each.fsa.labels, {"scores": each.fsa.scores}, {}) for each in lattices]
    )
    scores, scaled = batch.scores.double(), torch.cat([lattice.scaled_scores.double() for lattice in lattices])
    is_word = batch.labels > 0
    for row, scale in enumerate(scales):
        for column, bonus in enumerate(bonuses):
            batch.scores = scores + (scale - decoder._lm_scale) * scaled + (bonus - decoder._word_bonus) * is_word
            errors[:, row, column] = errors.new_tensor([count(*each) for each in enumerate(_best_labels(batch))])
    return errors


def _best_labels(lattices: Fsa) -> list[tuple[int, ...]]:
    paths = shortest_path(lattices)
    labels = RaggedTensor(paths._structure.batch_shape.remove_axis(1), paths.labels)
    return list(map(tuple, labels.remove_values_leq(0).tolist()))
