"""Small language models, and what a decoding graph makes of given frames, by plain enumeration."""

import itertools
import math
import random

import oracle

WORDS = ("a", "ab", "b", "cab")


def random_model(seed, order, path):
    """Some prefixes are unlisted. Backing off always costs more, so that the best path is the true one."""
    rng = random.Random(seed)
    ngrams = {(word,): None for word in ("<s>", "</s>", *WORDS)}
    for size in range(2, order + 1):
        for _ in range(12):
            ngrams.setdefault(
                (rng.choice(("<s>", *WORDS)), *rng.choices(WORDS, k=size - 2), rng.choice(("</s>", *WORDS)))
            )
    ngrams = {ngram: (-rng.uniform(1, 1.1), -rng.uniform(0, 1) * (len(ngram) < order)) for ngram in ngrams}
    sections = [[ngram for ngram in ngrams if len(ngram) == size] for size in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {size}={len(section)}" for size, section in enumerate(sections, 1))]
    for size, section in enumerate(sections, 1):
        lines += [f"\\{size}-grams:", *(f"{ngrams[n][0]} {' '.join(n)} {ngrams[n][1]}" for n in section)]
    path.write_text("\n".join([*lines, "\\end\\"]))
    return ngrams


def collapsed(frames, blank):
    return tuple(token for token, _ in itertools.groupby(frames) if token != blank)


def words_of(graph, ids):
    """With spelled words joined, each of which must be closed."""
    words, spelled = [], ""
    cased = {"upper": str.upper, "lower": str.lower, None: str}[graph.word_case]
    for index in ids:
        if index >= getattr(graph, "first_piece", math.inf):
            spelled += graph.labels_sym[index - graph.first_piece].replace("\u2581", "")
        elif index == getattr(graph, "unknown_word", None):
            words, spelled = words + cased(spelled).split(), ""
        else:
            assert not spelled
            words.append(graph.aux_labels_sym[index])
    assert not spelled
    return words


class Reader:
    """Walks every path of a graph that has given labels."""

    def __init__(self, graph):
        self.graph, self.leaving = graph, {}
        boosts = graph.boost_scores.tolist() if hasattr(graph, "boost_scores") else itertools.repeat(0)
        for (source, dest, label, score), outputs, boost in zip(
            oracle.arcs_of(graph), graph.aux_labels.tolist(), boosts
        ):
            self.leaving.setdefault((source, label), []).append((dest, score + boost, outputs))

    def paths(self, frames):
        """The score of each path, and what it puts out on each arc."""
        paths = [(0, 0.0, [])]
        for label in (*frames, -1):
            paths = [
                (dest, total + score, [*rows, outputs])
                for state, total, rows in paths
                for dest, score, outputs in self.leaving.get((state, label), ())
            ]
        return [(total, rows) for _, total, rows in paths]

    def readings(self, frames):
        """The best score of each sentence."""
        best = {}
        for total, rows in self.paths(frames):
            sentence = " ".join(words_of(self.graph, itertools.chain(*rows)))
            best[sentence] = max(total, best.get(sentence, -math.inf))
        return best

    def frames(self, text):
        """Tokens between spaces, with _ for the blank."""
        return [self.graph.blank if name == "_" else self.graph.labels_sym[name] for name in text.split()]
