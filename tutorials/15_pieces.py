# %% [markdown]
# # 15. Learning word pieces, from the algebra of graphs
#
# A word can be cut into pieces in many ways: `replaying` is `re play ing`, or `rep lay ing`, or nine letters. Give each
# piece a probability, and a word has the sum over all its cuttings. Training on that sum finds the pieces that explain
# the words best. It is the unigram model of SentencePiece, and three operations on graphs define it.

# %%
import torch

import fsa

STEMS, PREFIXES, SUFFIXES = ["play", "load", "work", "mark", "fill"], ["", "re", "un"], ["", "ing", "ed", "s"]
words = [prefix + stem + suffix for prefix in PREFIXES for stem in STEMS for suffix in SUFFIXES]
pieces = sorted({word[i : i + size] for word in words for i in range(len(word)) for size in range(1, 5)})
print(f"{len(words)} words, and {len(pieces)} candidate pieces")


def letters(text):
    return [ord(letter) - ord("a") for letter in text]


# %% [markdown]
# ## Any piece, any number of times
#
# Each piece is a chain of its letters. `from_arcs` builds all of them in one call. The first arc of each holds the
# piece's number, counted from 1. Their `union` is any one piece, and its `closure` any sequence of them.
#
# The letter `a` has the label 0, as a class of a network may. So we ask for no epsilons, which would be read as `a`.

# %%
chains = fsa.Fsa.from_arcs(
    [range(len(piece)) for piece in pieces],
    [range(1, len(piece) + 1) for piece in pieces],
    [letters(piece) for piece in pieces],
    final_states=[[len(piece)] for piece in pieces],
    aux_labels=[[number] + [0] * (len(piece) - 1) for number, piece in enumerate(pieces, 1)],
)
loop = fsa.closure(fsa.union(chains, epsilons=False), epsilons=False)

# %% [markdown]
# ## A module that scores it
#
# Arcs that begin a piece get its log-probability, and the others 0.


# %%
class Pieces(fsa.FsaModule):
    def __init__(self):
        super().__init__(loop, learned=False)
        self.logits = torch.nn.Parameter(torch.zeros(len(pieces)))

    def arc_scores(self):
        return fsa.index_select(self.logits.log_softmax(0), loop.aux_labels.clamp(min=0) - 1)


# %% [markdown]
# ## Training
#
# A word is a frame for each letter, in which every other letter has no chance. A recognizer's output could stand in its
# place, and the sum would then be over spellings too.

# %%
frames = [torch.eye(26)[letters(word)].log() for word in words]
model = Pieces()
optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
for step in range(61):
    loss = -model(frames).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 30 == 0:
        print(f"Step {step}: {loss:.1f} nats to a word")

# %% [markdown]
# The best path of a word names its pieces. Nothing told the model about stems, prefixes or suffixes.

# %%
best = fsa.shortest_path(fsa.intersect_dense(model.graph, frames, 10.0))
cuttings = [[pieces[number - 1] for number in row] for row in fsa.get_aux_labels(best)]
print(*(" ".join(cutting) for cutting in cuttings[21::9]), sep=", ")
assert {piece for cutting in cuttings for piece in cutting} == {*STEMS, *PREFIXES, *SUFFIXES} - {""}
