"""Back-off models as dicts from an n-gram to its log10-probability and back-off weight, scored by the definition."""

import math
import random
from collections import Counter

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


def random_text(seed, count=400, num_words=60):
    """Sentences whose words are skewed and depend on the last, so that each order has rare and common n-grams."""
    rng, sentences = random.Random(seed), []
    for _ in range(count):
        ids = [0]
        for _ in range(rng.randint(1, 9)):
            ids.append((ids[-1] * (rng.random() < 0.7) + int(rng.paretovariate(0.9))) % num_words)
        sentences.append([f"w{i}" if rng.random() < 0.95 else f"rare{rng.randrange(70)}" for i in ids[1:]])
    return sentences


def _discounts(counts):
    n = Counter(counts)
    if n[1] and n[2] and n[3]:
        found = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(found) > 0:
            return [0, *found]
    return [0, 0.5, 1, 1.5]


def kneser_ney(sentences, order, prune=(0,)):
    """Chen and Goodman's interpolated, modified Kneser-Ney model. What pruning frees goes to the order below."""
    rows = [("<s>", *words, "</s>") for words in sentences]
    seen = Counter(row[i : i + n] for row in rows for n in range(1, order + 1) for i in range(len(row) - n + 1))
    followed = Counter(key[1:] for key in seen)
    counts = {key: seen[key] if len(key) == order or key[0] == "<s>" else followed[key] for key in seen}
    counts = {("<unk>",): 0, **counts, ("<s>",): 0}
    marks = {("<unk>",), ("<s>",), ("</s>",)}
    kept = {key for key in counts if key in marks or seen[key] > prune[min(len(key), len(prune)) - 1]}
    chances, left_over = {(): 1 / (sum(len(key) == 1 for key in kept) - 1)}, {}
    for length in range(1, order + 1):
        keys, totals, taken = [key for key in counts if len(key) == length], Counter(), Counter()
        discounts = _discounts([counts[key] for key in keys])
        own = {key: counts[key] - discounts[min(counts[key], 3)] for key in keys if key in kept}
        for key in keys:
            totals[key[:-1]] += counts[key]
            taken[key[:-1]] += own.get(key, 0)
        left_over |= {history: 1 - taken[history] / totals[history] for history in totals}
        chances |= {key: own[key] / totals[key[:-1]] + left_over[key[:-1]] * chances[key[1:]] for key in own}
    chances["<s>",] = 1e-99
    return {key: (math.log10(chances[key]), math.log10(left_over.get(key, 1))) for key in kept}


def parsed_arpa(text):
    rows = [line.split("\t") for line in text.splitlines() if "\t" in line]
    return {tuple(row[1].split(" ")): (float(row[0]), float(*row[2:] or [0])) for row in rows}
