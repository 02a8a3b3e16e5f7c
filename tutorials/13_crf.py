# %% [markdown]
# # 13. A tagger with a CRF
#
# A tagger gives each word a tag. Here `B` begins a name, `I` goes on with one, and `O` is anything else. A network that
# tags each word alone cannot know that `I` never follows `O`. A *conditional random field* (CRF) adds a learned score
# for each pair of neighbouring tags, and normalizes over whole sequences.
#
# Our sentences are made up. The same words stand at the beginning and inside of names, so no word shows its tag.

# %%
import random

import torch

import fsa
import ragged

OUTSIDE, BEGIN, INSIDE = range(3)
PLAIN_WORDS, NAME_WORDS = range(10), range(10, 20)
rng = random.Random(0)
torch.manual_seed(0)


def sentence():
    words, tags = [], []
    for _ in range(rng.randint(1, 4)):
        plain, name = rng.randint(1, 3), rng.randint(1, 3)
        words += rng.choices(PLAIN_WORDS, k=plain) + rng.choices(NAME_WORDS, k=name)
        tags += [OUTSIDE] * plain + [BEGIN] + [INSIDE] * (name - 1)
    return words, tags


def batch(size):
    words, tags = zip(*(sentence() for _ in range(size)))
    return ragged.RaggedTensor(list(words)), ragged.RaggedTensor(list(tags))


# %% [markdown]
# ## A CRF is a graph
#
# It has a state for each tag. An arc reads the next tag, and scores the pair. To forbid a pair, leave its arc out.

# %% alt="The graph of a CRF with three tags, with no arc from O to I"
pairs = [(a, b) for a in range(3) for b in range(3) if (a, b) != (OUTSIDE, INSIDE)]
crf = fsa.CRF(3, allowed_transitions=pairs, allowed_starts=[OUTSIDE, BEGIN])
picture = crf.graph.detach()
picture.scores, picture.labels_sym = 0 * picture.scores, fsa.SymbolTable.from_str("O 0\nB 1\nI 2")
picture

# %% [markdown]
# ## Training
#
# The network is one score for each word and tag. Calling the CRF gives the log-likelihood of the right tags: their
# path's score, less the total of all paths.

# %%
network = torch.nn.Embedding(20, 3)
optimizer = torch.optim.Adam([*network.parameters(), *crf.parameters()], lr=0.2)
for _ in range(60):
    words, tags = batch(16)
    loss = -crf(network(words), tags, reduction="token_mean")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

words, tags = batch(200)
emissions = network(words).detach()
alone = (emissions.values.argmax(1) == tags.values).float().mean()
together = (ragged.RaggedTensor(crf.decode(emissions)).values == tags.values).float().mean()
print(f"Right tags: {alone:.1f} word by word, and {together:.1f} with the CRF")
assert alone < 0.8 and together == 1

# %% [markdown]
# ## How sure is it?
#
# `crf.graph` goes to any function over graphs and frames. With the words hidden, the entropy shows how much the
# transitions alone leave open, and samples show what they have learned. None has `I` after `O`.

# %%
hidden = 0 * emissions
seen, unseen = (fsa.dense_entropy(crf.graph, each).sum() / len(words.values) for each in (emissions, hidden))
print(f"Entropy per word: {seen:.1f} nats with the words, and {unseen:.1f} without")
samples = [
    "".join("OBI"[tag] for tag in row) for row in fsa.dense_sample(crf.graph, [torch.zeros(12, 3)], 100).tolist()[0]
]
assert seen < unseen and len(set(samples)) > 10 and not any("OI" in each for each in samples)

# %% [markdown]
# Next: [entropy as part of a loss](14_entropy.md).
