# %% [markdown]
# # 6. Variable-length batches, from collate to loss
#
# We train a small tagger without writing a mask or passing a length. Its task: given a sequence of digits, mark each
# one that is larger than the one before.

# %%
import pictures
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import ragged

torch.manual_seed(0)


def example():
    digits = torch.randint(10, (int(torch.randint(2, 20, ())),))
    return {"digits": digits, "rises": (digits.diff(prepend=digits[:1]) > 0).long()}


dataset = [example() for _ in range(512)]

# %% [markdown]
# ## Collate
#
# PyTorch's default `collate_fn` stacks samples, and fails if their lengths differ. `ragged.collate` joins them end to
# end instead, field by field. It works with `num_workers` and `pin_memory`, and a batch moves with `.to(device)`.

# %%
batch = next(iter(DataLoader(dataset, batch_size=4, collate_fn=ragged.collate)))
for digits, rises in zip(batch["digits"].tolist(), batch["rises"].tolist()):
    print(*(f"{digit}{'^' if rise else ' '}" for digit, rise in zip(digits, rises)))

assert batch["digits"].tolist() == [sample["digits"].tolist() for sample in dataset[:4]]

# %% [markdown]
# ## The model
#
# Ask of each layer whether it looks at an element's neighbours.
#
# | The layer | Examples | Use |
# | --- | --- | --- |
# | Treats each element alone | `Embedding`, `Linear`, `LayerNorm`, `GELU` | The layer as it is |
# | Looks along the row | `Conv1d`, `GRU`, `TransformerEncoderLayer` | Its namesake in `ragged.nn` |
# | Gives one result for a row | Pooling | `x.mean(dim=1)`, `x.amax(dim=1)` |


# %%
class Tagger(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.recur = layers.GRU(8, 16)
        self.classify = nn.Linear(16, 2)

    def forward(self, digits):  # [sequence][digit]
        states, _ = self.recur(self.embed(digits))
        return self.classify(states)  # [sequence][digit][class]


model = Tagger(ragged.nn)
logits = model(batch["digits"])
print("row lengths", logits.row_lengths().tolist(), "values", list(logits.values.shape))

# %% [markdown]
# ## The loss
#
# Torch's `cross_entropy` averages over the real elements, since there are no others. To be sure that no row leaks
# into the next, we compare it with plain PyTorch, run on one sequence at a time with the same weights.

# %%
loss = cross_entropy(logits, batch["rises"])

plain = Tagger(torch.nn)
plain.load_state_dict(model.state_dict(keep_vars=True), assign=True)
one_by_one = torch.cat([plain(sample["digits"]) for sample in dataset[:4]])
expected = cross_entropy(one_by_one, torch.cat([sample["rises"] for sample in dataset[:4]]))
print(f"ragged {loss:.4f}, one by one {expected:.4f}")

assert torch.allclose(loss, expected)
assert torch.allclose(*(torch.autograd.grad(each, model.embed.weight)[0] for each in (loss, expected)), atol=1e-6)

# %% [markdown]
# That gives long sequences more weight. To weigh all alike, keep the losses ragged and take the mean of each row first.

# %%
losses = cross_entropy(logits, batch["rises"], reduction="none")
print("by sequence:", [round(loss, 2) for loss in losses.mean(dim=1).tolist()])

# %% [markdown]
# ## Training
#
# The loop is the one that you always write.

# %% alt="The loss falls from 0.7 to near zero"
loader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=ragged.collate)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
history = []
for _ in range(6):
    for batch in loader:
        loss = cross_entropy(model(batch["digits"]), batch["rises"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())

pictures.curve(history, "step", "loss")

# %%
unseen = ragged.collate([example() for _ in range(200)])
right = model(unseen["digits"]).argmax(dim=-1).eq(unseen["rises"]).values
print(f"{right.float().mean():.0%} of unseen digits are tagged correctly")

assert right.float().mean() > 0.97

# %% [markdown]
# ## Convolutions and attention
#
# `ragged.nn.Conv1d` takes the channels last, like every other layer, and pads each row by itself. A stride makes the
# rows shorter.

# %%
first, second = ragged.nn.Conv1d(8, 8, 3, padding=1), ragged.nn.Conv1d(8, 8, 3, stride=2, padding=1)
encoder = nn.Sequential(first, nn.GELU(), second, ragged.nn.TransformerEncoderLayer(8, 2, 32)).eval()
x = model.embed(ragged.collate(dataset[:4])["digits"])
print("row lengths", x.row_lengths().tolist(), "become", encoder(x).row_lengths().tolist())

assert torch.allclose(encoder(x)[1], encoder(x[1:2])[0], atol=1e-5)  # In the batch, and alone.

# %% [markdown]
# A padded batch would not pass that check. The first convolution writes into the padding, and the second reads it, so
# the end of a row depends on whether a longer one is in the batch.

# %%
padded = nn.Conv1d.forward(first, nn.Conv1d.forward(first, x.to_padded().mT)).mT
leaks = (ragged.from_padded(padded, x.row_lengths()) - first(first(x))).abs().amax(dim=-1) > 1e-5
print("steps that padding changes in each row:", leaks.sum(dim=1).tolist())

assert leaks[1:, -1].all() and not leaks[0].any()

# %% [markdown]
# [Layers and losses](../docs/layers.md) lists the rest. Next: [matrices of different shapes](07_particles.md).
