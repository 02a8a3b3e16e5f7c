"""Writes tests/formats/k2/*.pt into the current folder. Run it with k2 itself, not with `compat`."""

import torch

import k2

TEXT = "0 1 3 7 -0.5\n0 2 -1 -1 -2\n1 2 -1 -1 0.25\n2"

plain = k2.Fsa.from_str(TEXT, acceptor=False)
plain.labels = plain.labels.clone()
plain.dummy = 1
torch.save(plain.as_dict(), "plain.pt")

graph = k2.Fsa.from_str(TEXT, acceptor=False)
graph.aux_labels = k2.RaggedTensor([[1, 2], [], [-1]])
graph.nested = k2.RaggedTensor([[[1], [2, 3]], [], [[]]])
graph.lm_scores = graph.scores.clone()
graph.aux_labels_sym = k2.SymbolTable.from_str("<blk> 0\na 1\n\u5c71 2")
torch.save(graph.as_dict(), "ragged.pt")
torch.save(graph.as_dict(), "legacy.pt", _use_new_zipfile_serialization=False)
torch.save(k2.create_fsa_vec([graph, graph]).as_dict(), "batch.pt")

torch.serialization.location_tag = lambda storage: "cuda:1"  # All that marks a file as saved from a GPU.
torch.save(graph.as_dict(), "gpu.pt")
