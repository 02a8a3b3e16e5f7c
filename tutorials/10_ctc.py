# %% [markdown]
# # 10. CTC from nothing, then a loss of your own
#
# A speech network gives a distribution over tokens for every *frame* of sound. The transcript is much shorter, and
# nobody has said which frames belong to which token. Connectionist temporal classification (CTC) sums over all the
# possibilities.
#
# An *alignment* gives each frame a token or a *blank*, `_`. To read it, merge repeats and then drop the blanks:
# `_aa_b` and `abbb_` both read `ab`. The loss is minus the log of the total probability of the alignments that read as
# the transcript. We will build it as the total of an intersection.

# %%
from itertools import groupby, product

import pictures
import torch

import fsa

BLANK, A, B = 0, 1, 2
symbols = fsa.SymbolTable.from_str("_ 0\na 1\nb 2")

# Six frames of a pretend network, which hears a short a and a short b.
logits = torch.tensor([[2.0, 0, 0], [0, 3, 0], [2, 1, 0], [2, 0, 0], [0, 0, 3], [2, 0, 1]], requires_grad=True)
log_probs = logits.log_softmax(-1)  # [frame][class]

# %% [markdown]
# ## The network's output is an automaton
#
# It has a state between each two frames, and an arc for each class. Its paths are all the alignments there are, each
# scored with its log-probability. Here are the first three frames.


# %% alt="A chain of states with three arcs between each two"
def automaton(arcs, scores=None):
    graph = fsa.Fsa.from_arcs(*zip(*arcs), scores)  # Each arc is (source, destination, label).
    graph.labels_sym = symbols
    return graph


def frames_graph(log_probs):
    length, classes = log_probs.shape
    arcs = [(t, t + 1, label) for t in range(length) for label in range(classes)]
    return automaton([*arcs, (length, length + 1, -1)], torch.cat([log_probs.flatten(), torch.zeros(1)]))


frames_graph(log_probs[:3])

# %% [markdown]
# ## So is the transcript
#
# This one accepts just the alignments that read as the transcript. Put a blank before, between and after the tokens,
# and give each a state. At each frame a path stays, moves on, or skips a blank between two different tokens.


# %% alt="The CTC graph of ab"
def ctc_graph(tokens):
    labels = [BLANK] + [label for token in tokens for label in (token, BLANK)]  # What is read on entering each state.
    end = len(labels)
    stay = [(i, i, labels[i]) for i in range(end)]
    move = [(i - 1, i, labels[i]) for i in range(1, end)]
    skip = [(i - 2, i, labels[i]) for i in range(2, end) if labels[i] != labels[i - 2]]
    return automaton(stay + move + skip + [(i, end, -1) for i in range(max(end - 2, 0), end)])


ctc_graph([A, B])

# %% [markdown]
# ## The loss is their intersection's total
#
# The blank has the label 0, so we tell `intersect` that 0 is an ordinary label here, and not epsilon.

# %%
lattice = fsa.intersect(frames_graph(log_probs), ctc_graph([A, B]), treat_epsilons_specially=False)
loss = -fsa.create_fsa_vec([lattice]).get_tot_scores(use_double_scores=False, log_semiring=True)[0]
theirs = torch.nn.functional.ctc_loss(log_probs, torch.tensor([A, B]), [6], [2], reduction="sum")
print(f"ours {loss:.4f}, PyTorch's {theirs:.4f}")


def gradient(value, of):
    return torch.autograd.grad(value, of, retain_graph=True)[0]


assert torch.allclose(loss, theirs)
assert torch.allclose(gradient(loss, logits), gradient(theirs, logits), atol=1e-6)

# %% [markdown]
# That is all of CTC, with its gradient. In training you would build neither the frames' automaton nor the
# intersection. `dense_tot_scores` gives the same total straight from a batch of network output, for any graph.


# %%
def total(graph):
    return fsa.dense_tot_scores(graph, (log_probs[None], [6]))[0]  # ([utterance][frame][class], lengths)


assert torch.allclose(-total(ctc_graph([A, B])).float(), theirs)
assert torch.allclose(fsa.ctc_loss(fsa.ctc_graph([[A, B]]), (log_probs[None], [6])), theirs)  # The ready-made one.

# %% [markdown]
# ## A loss of your own
#
# To change the loss, change the graph. CTC networks learn to give each token a single spike, which says little of how
# long it lasted. Let us demand that every token lasts two frames or more: each gets a state that cannot be left but by
# reading the token again.


# %% alt="A graph in which each of a and b must be read at least twice"
def slow_graph(tokens):
    arcs = [(0, 0, BLANK)]
    for i, token in enumerate(tokens):
        before, once, twice, after = range(3 * i, 3 * i + 4)
        arcs += [(before, once, token), (once, twice, token), (twice, twice, token)]
        arcs += [(twice, after, BLANK), (after, after, BLANK)]
        if i > 0 and token != tokens[i - 1]:
            arcs.append((before - 1, once, token))
    return automaton([*arcs, (twice, after + 1, -1), (after, after + 1, -1)])


slow_graph([A, B])

# %% [markdown]
# There is no backward pass to derive, and no kernel to write. To check the graph, we try all 729 alignments against
# the rule as we would say it in words.


# %%
def is_allowed(alignment):
    runs = [(label, len(list(run))) for label, run in groupby(alignment) if label != BLANK]
    return [label for label, _ in runs] == [A, B] and all(length >= 2 for _, length in runs)


allowed = [alignment for alignment in product([BLANK, A, B], repeat=6) if is_allowed(alignment)]
listed = log_probs[torch.arange(6), torch.tensor(allowed)].sum(1).logsumexp(0)
slow = total(slow_graph([A, B]))
print(f"{len(allowed)} alignments; loss {-slow:.4f}, by listing them {-listed:.4f}")

assert torch.allclose(slow.float(), listed)
assert torch.allclose(gradient(slow, logits), gradient(listed, logits), atol=1e-6)

# %% [markdown]
# As in [the last tutorial](09_gradients.md), the gradient of a total is a posterior: here, the probability that each
# frame has each class. It is the target that training pulls the network toward. CTC is content with the spikes, and our
# loss widens them. Frames run to the right.

# %% alt="The posteriors of each class at each frame, under the two losses"
totals = {"CTC": total(ctc_graph([A, B])), "two frames or more": slow}
posteriors = {name: gradient(each, log_probs).T for name, each in totals.items()}
assert all(torch.allclose(each.sum(0), torch.ones(6)) for each in posteriors.values())

pictures.heatmaps(posteriors, names=["_", "a", "b"])

# %% [markdown]
# Arcs can have scores too, fixed or learned: a penalty on blanks, say, or a cost for skipping a doubtful word.
# [The guide to losses](../docs/losses.md) has builders for alternatives, wildcards and other topologies.
# Next: [real speech](11_speech.md).
