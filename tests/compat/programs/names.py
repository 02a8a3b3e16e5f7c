"""The imports, metadata and native helpers that recipes use."""

import importlib

import torch

import _k2
import k2
import k2.ragged as k2r
import k2.sparse
import k2.version
from k2 import SymbolTable, symbol_table
from k2.rnnt_loss import fix_for_boundary, rnnt_loss

for name in ("autograd", "decode", "dense_fsa_vec", "fsa", "fsa_algo", "mutual_information", "nbest", "ops", "utils"):
    assert importlib.import_module(f"k2.{name}") is getattr(k2, name)
assert k2.rnnt_loss is rnnt_loss and callable(k2.mwer_loss) and callable(fix_for_boundary)
assert symbol_table.SymbolTable is SymbolTable and k2.nbest.Nbest is k2.Nbest and k2r.RaggedTensor is k2.RaggedTensor
assert tuple(map(int, k2.__dev_version__.split("."))) > (1, 14) and not hasattr(k2, "__version__")
assert k2.version.__git_sha1__ and k2.version.__git_date__ and k2.with_cuda in (False, True)
assert k2.fsa.get_aux_label_info(None, 2, None) == (2, ["aux_labels", "aux_labels2"])
chosen = k2.index(k2.linear_fsa([[1], [2, 3]]), torch.tensor([1, 0, 1], dtype=torch.int32))
assert chosen.labels.tolist() == [2, 3, -1, 1, -1, 2, 3, -1]
assert SymbolTable[str]().ids == [0]
splits, placeholder, values = _k2.ragged.create_ragged_tensor([[4, 5], []]).__getstate__()
assert (splits.tolist(), placeholder, values.tolist()) == ([0, 2, 2], "row_ids1", [4, 5])

arcs = torch.tensor(
    [[0, 1, 2, _k2.float_as_int(0.5)], [0, 1, 0, _k2.float_as_int(1)], [1, 2, -1, 0]], dtype=torch.int32
)
graph = k2.Fsa(arcs, torch.tensor([5, 6, -1], dtype=torch.int32)).requires_grad_(True)
assert _k2.as_float(arcs[:, 3]).tolist() == [0.5, 1, 0] and torch.equal(_k2.as_int(graph.scores.detach()), arcs[:, 3])
assert _k2.fsa_to_fsa_vec(graph.arcs).tot_sizes() == [1, 3, 3]
labels = torch.tensor([-1, 3, 0], dtype=torch.int32)
_k2.fix_final_labels(graph.arcs, labels)
assert labels.tolist() == [0, 3, -1]

ordered = k2.utils.fsa_from_unary_function_tensor(graph, *_k2.arc_sort(graph.arcs))
assert ordered.aux_labels.tolist() == [6, 5, -1]
bare, arc_map = _k2.remove_epsilon_and_add_self_loops(graph.arcs, graph.properties)
assert arc_map.tolist() == [[], [0], [1, 2], [], [2]]
assert _k2.remove_epsilon(graph.arcs, graph.properties)[1].tolist() == [[0], [1, 2], [2]]
looped = k2.utils.fsa_from_unary_function_ragged(graph, bare, arc_map)
assert looped.aux_labels.tolist() == [[], [5], [6], [], []]
looped.scores.sum().backward()
assert graph.grad.tolist() == [1, 1, 2]

values = torch.tensor([-2.0, 3.0], requires_grad=True)
torch.sparse.sum(k2.sparse.abs(k2.create_sparse(labels[:2], labels[:2], values).coalesce())).backward()
assert values.grad.tolist() == [-1, 1]
print("done")
