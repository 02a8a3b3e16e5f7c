"""HTK's Standard Lattice Format."""

import re

from fsa.algorithms.top_sort import top_sort
from fsa.core.fsa import Fsa


def _escaped(text: str) -> str:
    """HTK's readers end a field at white space, and take a quote at its start to open a string."""
    text = re.sub(r"\\|^[\"']", lambda match: "\\" + match[0], text)
    return re.sub(r"[\x00-\x20]", lambda match: f"\\{ord(match[0]):03o}", text)


def slf_text(lattice: Fsa, utterance: str, frame_seconds: float, word_bonus: float) -> str:
    """A word lattice, with words on links, and natural-log acoustic, LM and pronunciation scores."""
    lattice = top_sort(lattice)
    sources, dests, labels, _ = lattice.arcs_as_tensor().t().tolist()
    frames = {0: 0, **dict(zip(dests, lattice.end_frames.tolist()))}
    lines = [
        "VERSION=1.0",
        f"UTTERANCE={_escaped(utterance)}",
        f"lmscale={lattice.lm_scale:g} prscale={lattice.lm_scale:g} wdpenalty={word_bonus:g}",
        f"N={lattice.shape[0]} L={lattice.num_arcs}",
        *(f"I={state} t={frames[state] * frame_seconds:.3f}" for state in range(lattice._structure.num_states)),
    ]
    words = (_escaped(lattice.labels_sym[label]) if label > 0 else "!NULL" for label in labels)
    scores = (getattr(lattice, name).tolist() for name in ("am_scores", "lm_scores", "lexicon_scores"))
    for i, (source, dest, word, am, lm, lexicon) in enumerate(zip(sources, dests, words, *scores)):
        lines.append(
            f"J={i} S={source} E={dest} W={word} a={am:.5f} l={lm:.5f}" + (f" r={lexicon:.5f}" if lexicon else "")
        )
    return "".join(line + "\n" for line in lines)
