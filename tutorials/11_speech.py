# %% [markdown]
# # 11. Speech lattices
#
# We decode a real recording: three seconds of *Sense and Sensibility*. The package ships what a CTC network, wav2vec
# 2.0, made of it: 50 frames a second, each with log-probabilities for 32 classes, mostly letters.

# %%
from pathlib import Path

import numpy as np
import pictures
import torch

import fsa

data = Path(fsa.__file__).parent / "cli" / "demo_data"
tokens = fsa.SymbolTable.from_file(data / "tokens.txt")
log_probs = torch.from_numpy(np.load(data / "emissions.npz")["austen-0930"]).float()  # [frame][class]
spoken = "he might even have been made amiable himself"

print(list(log_probs.shape))
print("".join(tokens[i] if i else "_" for i in log_probs.argmax(-1).tolist()[:85]), "...")

# %% [markdown]
# That is the likeliest class of each frame, with `_` for the blank and `|` between words. It knows nothing of English,
# and offers no second guess.
#
# ## Compile
#
# A *decoding graph* joins three kinds of knowledge. Its arcs read classes and, where a word is known, write that word.
# An automaton with such outputs is a *transducer*, and chaining them is *composition*: intersection, with the output of
# one matched to the input of the next.
#
# | Part | Knows | Reads | Writes |
# | --- | --- | --- | --- |
# | H | CTC's blanks and repeats | Frames | Letters |
# | L, the lexicon | Spelling | Letters | Words |
# | G, the language model | Which words follow which | Words | Words, with scores |

# %%
lm = fsa.read_arpa(data / "en-20k.arpa.gz")
graph = fsa.compile_hlg(tokens, lm)
print(lm)
print(f"{graph.num_arcs / 1e6:.1f} million arcs")

# %% [markdown]
# ## Decode
#
# Decoding intersects the frames with that graph, as in [the last tutorial](10_ctc.md). The whole intersection would be
# huge, so a *beam search* keeps only the states that are near the best at each frame.

# %%
[decoding] = fsa.Decoder(graph)([log_probs])
print(decoding.text)

# %% [markdown]
# Nearly. A graph can only write the words that it has, and this small model lacks "amiable". With an open vocabulary,
# the graph may also spell out a word that it does not know, at a cost.

# %%
assert "amiable" not in lm.vocabulary

graph = fsa.compile_hlg(tokens, lm, open_vocabulary=True)
[decoding] = fsa.Decoder(graph)([log_probs])
print(decoding.text)

assert decoding.text == spoken

# %% [markdown]
# ## Draw
#
# What survives the search is a *lattice*: a small automaton of the likely sentences. It is an `Fsa` like any other.
# This recording is clear, so we ask for a wide beam to see some rivals. The lattice has a path for each way to place
# the boundaries between words. `determinize` keeps the best for each sentence, and `minimize` merges equal endings.
# They move scores toward the start, so each rival's arc shows how far it is behind the best.

# %% alt="A lattice of words, with the best path marked"
[decoding] = fsa.Decoder(graph, beam=30, lattice_beam=12.5)([log_probs])
sentences = fsa.Fsa(decoding.lattice.arcs)  # The labels and scores, without the times.
sentences.labels_sym = decoding.lattice.labels_sym
sentences = fsa.top_sort(fsa.minimize(fsa.determinize(sentences)))
fsa.to_dot(sentences, highlight="best")

# %% [markdown]
# Each hypothesis keeps the network's score (acoustic) apart from the language model's. By default the second counts
# for 0.7.

# %%
print(" total  acoustic     LM")
for each in decoding.nbest(4):
    print(f"{each.score:6.1f} {each.am_score:9.1f} {each.lm_score:6.1f}  {each.text}")
    assert abs(each.score - (each.am_score + 0.7 * each.lm_score)) < 1e-3

# %% [markdown]
# ## Rescore
#
# A lattice lets a model that is too slow for the search have the last word. `rescored` takes a larger n-gram model, or
# any function from sentences to log-probabilities, such as a neural one. It does not read the frames again.
#
# Our stand-in for such a model is a spelling checker, which knows two more words than the graph's model does.

# %%
dictionary = {*lm.vocabulary, "amiable", "amiably"}


def spelling_checker(sentences):
    return [sum(-5.0 if word in dictionary else -30.0 for word in sentence.split()) for sentence in sentences]


rescored = decoding.rescored(spelling_checker, nbest=20).nbest(4)
for each in rescored:
    print(f"{each.score:6.1f} {each.am_score:9.1f} {each.lm_score:6.1f}  {each.text}")

by_hand = sorted(decoding.nbest(20), key=lambda each: -each.am_score - 0.7 * spelling_checker([each.text])[0])
assert [each.text for each in rescored] == [each.text for each in by_hand[:4]]

# %% [markdown]
# ## Align
#
# If you know the words and want their times, search a graph of that one sentence. This is *forced alignment*. It needs
# the spellings, but no language model.

# %% alt="The words and letters of the recording, over the frames in which the network hears them"
lexicon = fsa.Lexicon.spell(spoken.split(), tokens)
[aligned] = fsa.align(log_probs[None], [len(log_probs)], [spoken], lexicon)

read = "".join(tokens[i] for i in aligned.labels.unique_consecutive().tolist() if i)
assert read.replace("|", " ").split() == spoken.split()
assert abs(aligned.score - log_probs[torch.arange(len(log_probs)), aligned.labels].sum()) < 1e-3

pictures.alignment(log_probs, aligned.words, aligned.tokens, frames_per_second=50)

# %%
for word in aligned.words[-3:]:
    print(f"{word.start / 50:.2f} to {word.end / 50:.2f} s  {word.text}")

# %% [markdown]
# The guides have more on [graphs](../docs/graphs.md), [decoding](../docs/decoding.md) and
# [alignment](../docs/alignment.md), and [the command line](../docs/command-line.md) does all this for files.
# Next: [writing a kernel](12_kernel.md).
