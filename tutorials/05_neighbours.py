# %% [markdown]
# # 5. Ragged and its neighbours
#
# You have probably met uneven data in other forms. Here is one batch in each, with the way there and back.

# %% alt="The same rows as ragged values, padded, and packed by time step"
import pictures
import torch

import ragged

lists = [[1.0, 2.0], [3.0, 4.0, 5.0, 6.0], [7.0]]
rows = ragged.RaggedTensor(lists)

owner = {x: i for i, row in enumerate(lists) for x in row}
pictures.grids(
    {
        "ragged: row after row": [[(x, owner[x]) for x in rows.values.tolist()]],
        "padded": [[(x, owner.get(x)) for x in row] for row in rows.to_padded().tolist()],
        "packed: step after step": [[(x, owner[x]) for x in rows.to_packed().data.tolist()]],
    }
)

# %% [markdown]
# ## Padding and masks
#
# Padding gives an ordinary tensor, which every layer accepts. When lengths are close, it wastes little and is hard to
# beat. Its danger is that the padding looks like data: forget the mask once, and the answer is wrong with no error.

# %%
padded, mask = rows.to_padded(), rows.to_mask()
print("mean, forgetting the mask", padded.mean(1).tolist())
print("mean, with the mask      ", (padded.sum(1) / mask.sum(1)).tolist())
print("mean of the ragged rows  ", rows.mean(1).tolist())

assert torch.equal(padded, torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in lists], batch_first=True))
assert ragged.from_padded(padded, mask=mask).tolist() == lists

# %% [markdown]
# ## PackedSequence
#
# PyTorch's recurrent layers take a `PackedSequence`. It has no padding either, but is ordered by time: the first
# element of every row, longest row first, then every second element, and so on. That is a ragged tensor too, with the
# axes `[step][row]`, and `batch_sizes` holds its row lengths. It cannot hold an empty sequence.

# %%
packed = rows.to_packed()
print("[step][row]", ragged.from_row_lengths(packed.data, packed.batch_sizes).tolist())

theirs = torch.nn.utils.rnn.pack_sequence([torch.tensor(row) for row in lists], enforce_sorted=False)
assert torch.equal(packed.data, theirs.data)
assert ragged.from_packed(theirs).tolist() == lists

# %% [markdown]
# ## torch.nested
#
# A nested tensor in the jagged layout is the closest relative: its `offsets` are `row_splits`, and the two can share
# their values. Both pass through PyTorch's own layers. A jagged tensor has just one ragged dimension. A `RaggedTensor`
# has any number, and also works on the rows themselves: it sorts, filters, joins and regroups them.
# [The guide](../docs/ragged.md#beside-torchnested-and-tensorflow) compares them.

# %%
nested = rows.to_nested(torch.jagged)
print("offsets", nested.offsets().tolist())

assert [row.tolist() for row in nested.unbind()] == lists
assert nested.values().data_ptr() == rows.values.data_ptr()
assert ragged.from_nested(nested).tolist() == lists

# %% [markdown]
# ## tf.RaggedTensor
#
# TensorFlow's ragged tensors have the same layout and most of the same words, so data crosses as two arrays. (This
# table is not run, as the tutorials do not need TensorFlow.)
#
# | TensorFlow | Here |
# | --- | --- |
# | `tf.ragged.constant(lists)` | `ragged.RaggedTensor(lists)` |
# | `tf.RaggedTensor.from_row_splits(values, splits)` | `ragged.from_row_splits(values, splits)` |
# | `x.flat_values` | `x.values`, which is flat however many axes there are |
# | `x.row_splits`, `x.value_rowids()` | `x.row_splits()`, `x.row_ids()`; int32 rather than int64 |
# | `x.ragged_rank` | `x.num_axes - 1` |
# | `tf.ragged.map_flat_values(f, x)` | `f(x)` for PyTorch's functions, and `x.map_values(f)` for any other |
# | `tf.reduce_sum(x, axis=1)` | `torch.sum(x, dim=1)` |
# | `x.to_tensor()` | `x.to_padded()` |
#
# ## Sparse matrices
#
# A matrix in compressed sparse row (CSR) form is three arrays: the values, the column of each, and an index of where
# each row starts. That row index is exactly `row_splits`.

# %%
import scipy.sparse

matrix = [[0, 1, 0, 0, 2], [3, 4, 0, 5, 6], [0, 0, 7, 0, 0]]
csr = scipy.sparse.csr_array(matrix)
print("data   ", csr.data.tolist(), "= values")
print("indptr ", csr.indptr.tolist(), "         = row_splits")
print("indices", csr.indices.tolist(), "has no counterpart")

assert csr.data.tolist() == rows.values.tolist()
assert csr.indptr.tolist() == rows.row_splits().tolist()

# %% alt="A sparse matrix, its values pushed to the left as ragged rows, and their columns"
columns = rows.with_values(torch.from_numpy(csr.indices))
pictures.grids(
    {
        "sparse matrix": [[(x, owner.get(x)) for x in row] for row in matrix],
        "ragged rows": lists,
        "their columns": columns.tolist(),
    }
)

# %% [markdown]
# So is a ragged tensor a sparse matrix? No: **it has no column index**, and the two mean different things.
#
# | | Sparse matrix | Ragged tensor |
# | --- | --- | --- |
# | What is not stored | Is zero | Does not exist |
# | An element's place in its row | Is a stored column | Is first, second, third |
# | The mean of row 0 above | 3 / 5 | 3 / 2 |
# | Operations | Linear algebra: products, transposes, solvers | Those of lists: slice, join, sort, reduce |
#
# With no columns there is **no linear algebra**. If your data does have columns, keep them as a second ragged tensor of
# the same shape. A product with a vector is then a look-up and a sum. For anything more, `to_sparse_csr(columns)` hands
# it to PyTorch.

# %%
vector = torch.tensor([1.0, 10.0, 100.0, 1000.0, 10000.0])
product = (rows * ragged.index(vector, columns)).sum(dim=1)
print(product.tolist())

assert product.tolist() == (csr @ vector.numpy()).tolist()

# %% [markdown]
# [The guide](../docs/ragged.md#conversions) also covers Arrow and Awkward Array, and says which conversions copy.
# Next: [training on ragged batches](06_batches.md).
