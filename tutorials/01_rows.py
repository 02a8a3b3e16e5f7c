# %% [markdown]
# # 1. Rows of different lengths
#
# Sentences have different numbers of words, recordings of frames, and molecules of atoms. A `torch.Tensor` needs all
# its rows to be equally long. A *ragged tensor* does not.

# %% alt="Four rows, of 3, 0, 2 and 4 numbers"
import pictures
import torch

import ragged

lists = [[3, 1, 4], [], [1, 5], [9, 2, 6, 5]]
rows = ragged.RaggedTensor(lists)
pictures.grids({"four rows, one of them empty": lists})

# %% [markdown]
# ## One flat tensor, and where to cut it
#
# There is no list of tensors inside. The numbers lie end to end in one ordinary tensor, `values`. A second tensor,
# `row_splits`, says where each row begins, with one more entry for where the last row ends.

# %%
print("values    ", rows.values.tolist())
print("row_splits", rows.row_splits().tolist())

# %% alt="Each entry of row_splits points at a boundary in values, and row_ids names the row of each value"
pictures.layout(rows)

# %% [markdown]
# Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. An empty row needs no special treatment: its two arrows point
# at the same place. The lengths of the rows are the differences between splits.

# %%
splits = rows.row_splits()
for i in range(len(rows)):
    row = rows.values[splits[i] : splits[i + 1]]
    print(f"row {i} is values[{splits[i]}:{splits[i + 1]}] = {row.tolist()}")
    assert row.tolist() == lists[i]

assert splits.diff().tolist() == [len(row) for row in lists]

# %% [markdown]
# ## The same fact, from the other side
#
# The bottom strip of the picture is `row_ids`: for each value, the row that it is in. It is computed when first
# needed, and kept.
#
# | Tensor | One entry for each | Answers |
# | --- | --- | --- |
# | `row_splits` | Row, and one more | Where are this row's values? |
# | `row_ids` | Value | Which row is this value in? |
#
# Each follows from the other in a line of PyTorch.

# %%
row_ids = torch.repeat_interleave(splits.diff())
row_splits = torch.searchsorted(row_ids, torch.arange(len(rows) + 1))
print("row_ids   ", row_ids.tolist())
print("row_splits", row_splits.tolist())

assert row_ids.tolist() == rows.row_ids().tolist()
assert row_splits.tolist() == splits.tolist()

# %% [markdown]
# Together they replace most loops over rows. To give each value something that belongs to its row, index by `row_ids`.
# Here each value fetches the start of its row, and so learns its position within the row.

# %%
positions = torch.arange(rows.numel()) - splits[row_ids]
print(rows.with_values(positions).tolist())

assert positions.tolist() == [i for row in lists for i in range(len(row))]

# %% [markdown]
# ## Making one from tensors
#
# Real data seldom comes as Python lists. If you have the values, describe their rows in whichever way is at hand. The
# values are not copied.

# %%
values = torch.tensor([3, 1, 4, 1, 5, 9, 2, 6, 5])
for made in (
    ragged.from_row_lengths(values, torch.tensor([3, 0, 2, 4])),
    ragged.from_row_splits(values, torch.tensor([0, 3, 3, 5, 9])),
    ragged.from_row_ids(values, torch.tensor([0, 0, 0, 2, 2, 3, 3, 3, 3])),
):
    assert made.tolist() == lists
    assert made.values.data_ptr() == values.data_ptr()

# %% [markdown]
# One caution: `row_ids` cannot show empty rows at the end, as no value is in them. Give `num_rows` if there may be any.

# %%
print(ragged.from_row_ids(values[:3], torch.tensor([0, 0, 1]), num_rows=4).tolist())

# %% [markdown]
# `from_row_ids` needs ids that never decrease. If they come in any order, `group_by` sorts the values into rows.

# %%
print(ragged.group_by(values[:5], torch.tensor([2, 0, 2, 1, 0])).tolist())

# %% [markdown]
# Next: [rows of rows](02_axes.md).
