"""HTK's Standard Lattice Format."""

import re

from fsa.algorithms.top_sort import top_sort
from fsa.decoding.word_lattice import WordLattice

_ROUNDING = 1e-4  # Of a word's scores, which are sums of float32.


def _escaped(text: str) -> str:
    """HTK's readers end a field at white space, and take a quote at its start to open a string."""
    text = re.sub(r"\\|^[\"']", lambda match: "\\" + match[0], text)
    return re.sub(r"[\x00-\x20]", lambda match: f"\\{ord(match[0]):03o}", text)


def slf_text(lattice: WordLattice, utterance: str, frame_seconds: float, word_bonus: float) -> str:
    """A word lattice, with words on links, and natural-log acoustic, LM and pronunciation scores.

    The format has no field for boosts. They join the pronunciation scores, so that paths keep their totals.
    """
    lattice = lattice.derived(top_sort(lattice.fsa))
    fsa = lattice.fsa
    sources, dests, labels, _ = fsa.arcs_as_tensor().t().tolist()
    frames = {0: 0, **dict(zip(dests, lattice.end_frames.tolist()))}
    pronunciation_scale = lattice.lm_scale or 1
    others = fsa.scores - lattice.am_scores - lattice.lm_scale * lattice.lm_scores - word_bonus * (fsa.labels > 0)
    lines = [
        "VERSION=1.0",
        f"UTTERANCE={_escaped(utterance)}",
        f"lmscale={lattice.lm_scale:g} prscale={pronunciation_scale:g} wdpenalty={word_bonus:g}",
        f"N={fsa.shape[0]} L={fsa.num_arcs}",
        *(f"I={state} t={frames[state] * frame_seconds:.3f}" for state in range(fsa._structure.num_states)),
    ]
    words = (_escaped(lattice.words[label]) if label > 0 else "!NULL" for label in labels)
    scores = (each.tolist() for each in (lattice.am_scores, lattice.lm_scores, others / pronunciation_scale))
    for i, (source, dest, word, am, lm, other) in enumerate(zip(sources, dests, words, *scores)):
        pronunciation = f" r={other:.5f}" if abs(other) > _ROUNDING else ""
        lines.append(f"J={i} S={source} E={dest} W={word} a={am:.5f} l={lm:.5f}{pronunciation}")
    return "".join(line + "\n" for line in lines)
