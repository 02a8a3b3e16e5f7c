# %% [markdown]
# # 3. Indexing, joining and reducing
#
# Most of what you would write as a loop over rows is one call. Each call here is checked against that loop.

# %%
import pictures
import torch

import ragged

lists = [[3.0, 1.0, 4.0], [], [1.0, 5.0], [9.0, 2.0, 6.0, 5.0]]
rows = ragged.RaggedTensor(lists)

# %% [markdown]
# ## Indexing
#
# The first index picks rows. The second applies within every row, and a slice stops at each row's own end. A mask
# drops elements but never rows, so row `i` of the result still belongs with label `i` of your batch.

# %% alt="The rows, a choice of rows, the first two of each row, and the elements above 3"
assert rows[[3, 0]].tolist() == [lists[3], lists[0]]
assert rows[:, :2].tolist() == [row[:2] for row in lists]
assert rows[rows > 3].tolist() == [[x for x in row if x > 3] for row in lists]

pictures.grids(
    {
        "rows": lists,
        "rows[[3, 0]]": [[(x, i) for x in lists[i]] for i in (3, 0)],
        "rows[:, :2]": rows[:, :2].tolist(),
        "rows[rows > 3]": rows[rows > 3].tolist(),
    }
)

# %% [markdown]
# One thing differs from NumPy. In a *tensor* of indexes, -1 means "nothing", and gives an empty row. That suits maps
# in which some items have no source. In a list, it is the last row as usual.

# %%
print("a tensor:", rows[torch.tensor([0, -1])].tolist())
print("a list:  ", rows[[0, -1]].tolist())

# %% [markdown]
# ## Joining
#
# `torch.cat` on axis 0 gives more rows, and on axis 1 longer rows. The second is awkward with padding, since each row
# ends in a different column. It is how you append an end-of-sentence token, or an answer to a prompt.

# %% alt="Two ragged tensors, joined on axis 0 and on axis 1"
a, b = ragged.RaggedTensor([[1, 2, 3], [4]]), ragged.RaggedTensor([[5], [6, 7]])
more, longer = torch.cat([a, b], dim=0), torch.cat([a, b], dim=1)
assert more.tolist() == a.tolist() + b.tolist()
assert longer.tolist() == [left + right for left, right in zip(a.tolist(), b.tolist())]

panels = {"a": a, "b": b, "cat, dim=0": more, "cat, dim=1": longer}
pictures.grids({name: [[(x, int(x > 4)) for x in row] for row in each.tolist()] for name, each in panels.items()})

# %% [markdown]
# ## Reducing
#
# A reduction along `dim=1` gives a plain tensor, with one entry for each row. An empty row gives the value that changes
# nothing: 0 for a sum. For `max` you can choose it.

# %%
print("sum   ", rows.sum(dim=1).tolist())
print("mean  ", [round(x, 2) for x in rows.mean(dim=1).tolist()])
print("max   ", rows.max(dim=1, initial_value=0).tolist())
print("argmax", torch.argmax(rows, dim=1).tolist())

assert rows.sum(dim=1).tolist() == [sum(row) for row in lists]
assert rows.max(dim=1, initial_value=0).tolist() == [max(row, default=0) for row in lists]

# %% [markdown]
# `torch.argmax` gives -1 for an empty row. Write `dim=` in full with the methods `sum`, `max` and their kin: a bare
# first argument is that initial value, so `rows.sum(1)` adds 1, and warns.
#
# With `keepdim`, the result broadcasts back over the rows. Scans and sorts stay within them.

# %% alt="Each row less its maximum, its running sum, and its elements in order"
below_top = rows - rows.amax(dim=1, keepdim=True)
in_order, _ = rows.sort(dim=1)
assert below_top.tolist() == [[x - max(row) for x in row] for row in lists]
assert in_order.tolist() == [sorted(row) for row in lists]

panels = {"less the maximum": below_top, "cumsum(dim=1)": rows.cumsum(dim=1), "sort(dim=1)": in_order}
pictures.grids({name: each.tolist() for name, each in panels.items()})

# %% [markdown]
# ## The rest of PyTorch
#
# Activations, `where`, casts and the like work as they do on any tensor. The result is always what each row would give
# alone, and a call that would mix rows is refused.

# %%
squashed = torch.where(rows > 3, torch.tanh(rows), 0.0)
for found, row in zip(squashed, rows):
    assert torch.equal(found, torch.where(row > 3, torch.tanh(row), 0.0))

try:
    rows.softmax(dim=0)
except ValueError as error:
    print(error)

# %% [markdown]
# ## Gradients
#
# `values` is an ordinary tensor, so autograd works through all of this. Say each row holds the scores of one query's
# candidates, of which the first is right. This is the cross-entropy, with no mask and no padding of -inf.

# %%
values = torch.tensor([2.0, 1.0, 0.0, 0.5, 0.5], requires_grad=True)
scores = ragged.from_row_lengths(values, torch.tensor([3, 2]))
loss = -scores.log_softmax(dim=1)[:, 0].sum()
loss.backward()
print([[round(x, 2) for x in row] for row in scores.with_values(values.grad).tolist()])

looped = -sum(row.log_softmax(0)[0] for row in values.split([3, 2]))
assert torch.allclose(values.grad, torch.autograd.grad(looped, values)[0])

# %% [markdown]
# [The guide](../docs/ragged.md) lists every operation. Next: [why this layout suits a GPU](04_parallel.md).
