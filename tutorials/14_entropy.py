# %% [markdown]
# # 14. CTC that keeps its options open
#
# [CTC](10_ctc.md) rewards the sum over all alignments, but training soon puts nearly all the probability on a few of
# them. A bonus for the *entropy* of the alignment works against that (Liu, Jin and Zhang, "Connectionist Temporal
# Classification with Maximum Entropy Regularization", 2018).
#
# In our made-up speech, each of four tokens sounds for four frames, with two frames of silence after it.

# %%
from itertools import groupby

import torch

import fsa

CLASSES, TOKENS = 6, 4


def batch(size):
    tokens = torch.randint(1, CLASSES, (size, TOKENS))
    sounds = (tokens[:, :, None] * torch.tensor([1, 1, 1, 1, 0, 0])).flatten(1)  # [utterance][frame]
    features = torch.eye(CLASSES)[sounds] + 0.2 * torch.randn(*sounds.shape, CLASSES)
    return features.transpose(1, 2), [sounds.shape[1]] * size, tokens.tolist()


# %% [markdown]
# ## The loss
#
# `dense_entropy` takes what `dense_tot_scores` takes. It is exact over every alignment, and so is its gradient.


# %%
def train(bonus):
    torch.manual_seed(0)
    network = torch.nn.Conv1d(CLASSES, CLASSES, 5, padding=2)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    for _ in range(120):
        features, lengths, transcripts = batch(16)
        graphs, output = fsa.ctc_graph(transcripts), (network(features).transpose(1, 2).log_softmax(-1), lengths)
        loss = -fsa.dense_tot_scores(graphs, output) - bonus * fsa.dense_entropy(graphs, output)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
    return network


# %% [markdown]
# ## What it changes
#
# Both networks read the tokens. The second keeps many more alignments in play.

# %%
networks = {bonus: train(bonus) for bonus in (0.0, 0.2)}
features, lengths, transcripts = batch(200)
graphs, entropies = fsa.ctc_graph(transcripts), []
for bonus, network in networks.items():
    log_probs = network(features).transpose(1, 2).log_softmax(-1).detach()
    read = [[token for token, _ in groupby(row) if token] for row in log_probs.argmax(-1).tolist()]
    right = sum(found == transcript for found, transcript in zip(read, transcripts)) / len(read)
    entropies.append(fsa.dense_entropy(graphs, log_probs, lengths).mean())
    print(f"Bonus {bonus}: {right:.1f} of the transcripts are right, and the entropy is {entropies[-1]:.1f} nats")
    assert right > 0.9
assert entropies[1] > entropies[0] + 1

# %% [markdown]
# ## The same, from second derivatives
#
# The gradient of a total is the marginals. The entropy is the total less the expected score, which the marginals give.
# Totals have true second derivatives, so autograd can differentiate that too. `dense_entropy` does it in one pass.

# %%
frames = log_probs.double().requires_grad_()
total = fsa.dense_tot_scores(graphs, frames, lengths).sum()
(marginals,) = torch.autograd.grad(total, frames, create_graph=True)
ways = total - (marginals * frames).sum(), fsa.dense_entropy(graphs, frames, lengths).sum()
torch.testing.assert_close(*ways)
torch.testing.assert_close(*(torch.autograd.grad(way, frames) for way in ways))

# %% [markdown]
# Next: [a loss from the algebra of graphs](15_pieces.md).
