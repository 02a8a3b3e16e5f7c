# %% [markdown]
# # 4. Why this layout suits a GPU
#
# A GPU has thousands of slow workers. It is fast when they all have the same amount to do, when neighbours read
# neighbouring memory, and when Python starts them seldom. Rows of different lengths threaten all three.
#
# This tutorial counts steps instead of timing them, so it needs no GPU.
#
# ## Three ways to share the work
#
# Take four rows, four workers, and one step of work for each element. Each line below is one worker, and time runs to
# the right. Colours are rows.

# %% alt="With padding or a worker for each row, the work takes 9 steps. With equal shares of the values, it takes 4."
from itertools import accumulate

import pictures
import torch

import ragged

rows = ragged.arange(torch.tensor([2, 9, 1, 4]))
by_row = [[("", i)] * len(row) for i, row in enumerate(rows.tolist())]
pictures.grids(
    {
        "padded: 9 steps": [row + [("0", None)] * (9 - len(row)) for row in by_row],
        "a row each: 9 steps": by_row,
        "equal shares: 4 steps": [[("", i) for i in share] for share in rows.row_ids().view(4, 4).tolist()],
    }
)

# %% [markdown]
# With padding, workers compute on zeros. With a row each, they wait for whoever has the longest. But `values` is flat,
# so it can be cut into equal shares wherever the rows happen to end.
#
# The gap grows with skew, and real data is skewed: in a language model, most states have 2 arcs and a few have 20,000.
# Here the row of rank `k` has length `20,000 / k`, as in Zipf's law.

# %%
lengths = 20_000 // torch.arange(1, 10_001)
elements, longest, workers = int(lengths.sum()), int(lengths.max()), 1_000
print(f"{len(lengths):,} rows, {elements:,} elements, {workers:,} workers")
print(f"padded       {len(lengths) * longest // workers:>7,} steps")
print(f"a row each   {longest:>7,} steps at least")
print(f"equal shares {-(-elements // workers):>7,} steps")

# %% [markdown]
# ## A worker can find its own row
#
# A worker that is handed element `i` must learn its row without asking the others. It reads `row_ids[i]`, or does a
# binary search in `row_splits`. This is why both exist: every element's work is then independent, and a loop over rows
# becomes one flat operation.

# %%
rows = ragged.from_row_lengths(torch.arange(elements) % 7, lengths)
row_ids = torch.searchsorted(rows.row_splits(), torch.arange(elements), right=True) - 1
totals = torch.zeros(len(rows), dtype=torch.int64).index_add(0, row_ids, rows.values)

assert row_ids.tolist() == rows.row_ids().tolist()
assert totals.tolist() == rows.sum(dim=1).tolist() == [sum(row) for row in rows.tolist()]

# %% [markdown]
# ## A worker can find where to write
#
# Output is harder when its size is not known. A sequential program appends to a list, but thousands of workers cannot
# share the end of a list. The parallel recipe has three steps:
#
# 1. **Count.** Each element says how many outputs it has.
# 2. **Scan.** The sum of the counts before an element is where its outputs go. A GPU does this in a logarithmic number
#    of rounds.
# 3. **Fill.** Each element writes to its own place.
#
# Here is a filter, which keeps the odd numbers.

# %% alt="The values, their counts of 0 or 1, and the sums of the counts before each"
rows = ragged.RaggedTensor([[3, 1, 4], [], [2, 5], [9, 2, 6, 5]])
keep = rows.values % 2 == 1  # Count: 0 or 1.
places = torch.cat([torch.tensor([0]), keep.cumsum(0)])  # Scan.
kept = torch.empty(int(places[-1]), dtype=rows.dtype)
kept[places[:-1][keep]] = rows.values[keep]  # Fill.

assert places.tolist() == list(accumulate(keep.tolist(), initial=0))
pictures.layout(rows, values=rows.values.tolist(), keep=keep.int().tolist(), places=places[:-1].tolist())

# %% [markdown]
# Nothing so far has looked at the rows. They come for free: a row that began at element `i` now begins at `places[i]`.

# %%
odd = ragged.from_row_splits(kept, places[rows.row_splits()])
print(odd.tolist())

assert odd.tolist() == [[x for x in row if x % 2] for row in rows.tolist()]

# %% [markdown]
# Notice that a scan of counts *is* a `row_splits`. Ragged tensors are what parallel programs produce anyway, whenever
# each input has its own number of outputs. A beam search is this recipe, once for each frame.
#
# The library cuts its work into equal shares like this on a CPU too, where the workers are threads.
# [Tutorial 12](12_kernel.md) writes such a kernel. Next: [the other ways to hold uneven data](05_neighbours.md).
