"""Plain torch.load and torch.save, on what real k2 wrote and reads."""

import copy
import sys
import zipfile

import torch

import k2

graph = k2.Fsa.from_dict(torch.load(f"{sys.argv[1]}/ragged.pt"))
assert isinstance(graph.aux_labels, k2.RaggedTensor)
graph.labels_sym = k2.SymbolTable.from_str("a 1")
torch.save(graph.as_dict(), "again.pt")
with zipfile.ZipFile("again.pt") as archive:
    pickled = archive.read("again/data.pkl")
assert all(name in pickled for name in (b"_k2.ragged\nRaggedTensor", b"row_ids1", b"k2.symbol_table\nSymbolTable"))
assert b"RaggedShape" not in pickled
for loaded in (torch.load("again.pt"), torch.load("again.pt", weights_only=False), k2.load("again.pt").as_dict()):
    assert str(k2.Fsa.from_dict(loaded)) == str(graph)

deep = k2.RaggedTensor([[[[1.0]]]]).requires_grad_(True)  # More than k2 can hold.
torch.save(deep, "deep.pt")
assert torch.load("deep.pt") == deep and copy.deepcopy(deep).requires_grad
print("done")
