"""Back-off models as dicts from an n-gram to its log10-probability and back-off weight, scored by the definition."""

import math
import random

WORDS = ["a", "b", "ab", "cab", "caf\xe9", "d", "e", "f"]


def random_ngrams(seed, order, *, words=WORDS, size=40, unknown=True, prefixes=True):
    """Suffixes are often missing, as after pruning. Without `prefixes`, so are those."""
    rng = random.Random(seed)

    def weights(length):
        backoff = rng.choice([0, round(rng.uniform(-1, 0.1), 3)]) if length < order else 0
        return round(rng.uniform(-3, -0.5), 3), backoff

    ngrams = {(word,): weights(1) for word in [*["<unk>"] * unknown, "<s>", "</s>", *words]}
    for length in range(2, order + 1):
        histories = [key for key in ngrams if len(key) == length - 1 and key[-1] != "</s>"]
        for _ in range(size):
            history = rng.choice(histories)
            follow = [key[-1] for key in ngrams if key[:-1] == history[1:] and key[-1] != "<s>" and rng.random() < 0.9]
            ngrams[(*history, rng.choice(follow or [*words, "</s>"]))] = weights(length)
    return {key: value for key, value in ngrams.items() if prefixes or len(key) == 1 or rng.random() < 0.8}


def arpa_text(ngrams, order):
    sections = [[key for key in ngrams if len(key) == length] for length in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {length}={len(keys)}" for length, keys in enumerate(sections, 1))]
    for length, keys in enumerate(sections, 1):
        lines += ["", f"\\{length}-grams:"]
        lines += [f"{ngrams[key][0]}\t{' '.join(key)}" + f"\t{ngrams[key][1]}" * (length < order) for key in keys]
    return "\n".join([*lines, "", "\\end\\", ""])


def word_score(ngrams, history, word):
    """In natural logs."""
    if (*history, word) in ngrams or not history:
        return math.log(10) * ngrams.get((*history, word), (-100,))[0]
    return math.log(10) * ngrams.get(tuple(history), (0, 0))[1] + word_score(ngrams, history[1:], word)


def word_scores(ngrams, words, bos=True, eos=True):
    words = ["<s>"] * bos + [word if (word,) in ngrams else "<unk>" for word in words] + ["</s>"] * eos
    return [word_score(ngrams, words[:i], words[i]) for i in range(bos, len(words))]


def random_sentences(seed, ngrams, count=60):
    """They are made of the model's own n-grams, so that the longest are met."""
    rng, parts = random.Random(seed), [*ngrams, *[("zebra",)] * 5]
    rows = [[word for _ in range(rng.randrange(4)) for word in rng.choice(parts)] for _ in range(count)]
    return [[word for word in row if word not in ("<s>", "</s>")] for row in rows]
