# %% [markdown]
# # 2. More axes
#
# A document is a list of sentences, and a sentence is a list of words. Both lengths vary, so a batch of documents has
# three axes. We write them `[document][sentence][word]`.

# %%
import pictures
import torch

import ragged

lists = [[[7, 2], [5, 3, 8]], [[4]], [[6, 1], [], [9, 2]]]
documents = ragged.RaggedTensor(lists)
print("documents, sentences, words:", documents.shape.tot_sizes())

# %% [markdown]
# The values are still one flat tensor. Each new axis only adds a `row_splits`, which cuts up the axis below it:
# `row_splits(2)` cuts the words into sentences, and `row_splits(1)` cuts the sentences into documents.

# %% alt="row_splits(1) points into row_splits(2), which points into the values"
pictures.layout(documents)

# %% [markdown]
# ## Follow the arrows
#
# To find word 1 of sentence 2 of document 2, go down through the splits, adding an index at each step.

# %%
sentence = documents.row_splits(1)[2] + 2
word = documents.row_splits(2)[sentence] + 1
print(f"sentence {sentence} of the batch, word {word} of the batch, value {documents.values[word]}")

assert documents.values[word] == lists[2][2][1]

# %% [markdown]
# So every item has two numbers: its place within its row, and its place in the whole batch. Code on ragged tensors
# mostly uses the second, because it indexes a flat tensor.
#
# To skip an axis, index one map by the other. Splits lead down, and ids lead up.

# %%
first_words = documents.row_splits(2)[documents.row_splits(1)]  # [document + 1] -> word
owners = documents.row_ids(1)[documents.row_ids(2)]  # [word] -> document
print("each document starts at word", first_words.tolist())
print("each word is in document    ", owners.tolist())

assert owners.tolist() == [i for i, document in enumerate(lists) for sentence in document for _ in sentence]

# %% [markdown]
# ## Regrouping moves no values
#
# Those two tensors are the `row_splits` and `row_ids` of `[document][word]`, and `merge_axes` does no more than that.

# %%
words_by_document = documents.merge_axes(1, 2)
sentences = documents.merge_axes(0, 1)
print("[document][word]", words_by_document.tolist())
print("[sentence][word]", sentences.tolist())

assert torch.equal(words_by_document.row_splits(), first_words)
assert words_by_document.values.data_ptr() == documents.values.data_ptr()

# %% [markdown]
# To add an axis on top, use a ragged tensor as the values of another.

# %%
assert ragged.from_row_lengths(sentences, torch.tensor([2, 1, 3])).tolist() == lists

# %% [markdown]
# ## Dense dimensions
#
# A size that never varies needs no splits. It stays an ordinary dimension of `values`, after the first. Replace each
# word by a vector of 4 numbers, and the ragged axes are as they were. PyTorch's own layers take a ragged tensor, so
# that is one call.

# %%
torch.manual_seed(0)
embedding = torch.nn.Embedding(10, 4)
vectors = embedding(documents)  # [document][sentence][word][feature], with values of [word][feature]
print(f"size {vectors.size()}, num_axes {vectors.num_axes}, values {list(vectors.values.shape)}")

assert torch.equal(vectors[0][1], embedding(torch.tensor(lists[0][1])))

# %% [markdown]
# A reduction removes the axis that `dim` names, counting the batch as 0. Sum over words and then average over
# sentences, and you have hierarchical pooling. With no ragged axis left, the result is a plain tensor.

# %%
sentence_vectors = torch.sum(vectors, dim=2)
document_vectors = torch.mean(sentence_vectors, dim=1)
print(sentence_vectors.size(), "->", tuple(document_vectors.size()))

by_hand = embedding(torch.tensor([7, 2])).sum(0) + embedding(torch.tensor([5, 3, 8])).sum(0)
assert torch.allclose(document_vectors[0], by_hand / 2)

# %% [markdown]
# Next: [indexing, joining and reducing](03_operations.md).
