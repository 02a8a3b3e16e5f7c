"""The steps of an icefall recipe, with its idioms: compile HLG, decode, rescore, and find the oracle."""

import torch

import k2

lexicon = "0 0 4 3 0\n0 1 1 1 0\n0 2 1 2 0\n0 3 -1 -1 0\n1 0 2 0 0\n2 0 3 0 0\n3"
grammar = "0 1 1 1 1\n0 1 2 2 2\n1 0 3 0 0.5\n1 1 2 2 0.25\n0 1\n"
L = k2.arc_sort(k2.Fsa.from_str(lexicon, acceptor=False))
G = k2.arc_sort(k2.Fsa.from_openfst(grammar, acceptor=False))
LG = k2.connect(k2.determinize(k2.connect(k2.compose(L, G))))
LG.labels[LG.labels >= 4] = 0
LG.__dict__["_properties"] = None
LG.aux_labels.values[LG.aux_labels.values >= 3] = 0
LG = k2.connect(k2.remove_epsilon(LG))
LG.aux_labels = LG.aux_labels.remove_values_eq(0)
HLG = k2.arc_sort(k2.connect(k2.compose(k2.ctc_topo(3), k2.arc_sort(LG), inner_labels="tokens")))
HLG.lm_scores = HLG.scores.clone()

frames = (3.0 * torch.nn.functional.one_hot(torch.tensor([[1, 2, 0, 1, 3]]), 4)).log_softmax(-1)
lattice = k2.get_lattice(frames, torch.tensor([5]), HLG)
best = k2.one_best_decoding(lattice)
words = k2.RaggedTensor(
    best.arcs.shape().compose(best.aux_labels.shape).remove_axis(1).remove_axis(1), best.aux_labels.values
)
assert words.remove_values_leq(0).tolist() == [[1, 2]]

only_twos = k2.Fsa.from_fsas(
    [k2.arc_sort(k2.add_epsilon_self_loops(k2.Fsa.from_str("0 0 1 -99\n0 0 2 0\n0 1 -1 0\n1")))]
)
assert k2.get_aux_labels(k2.shortest_path(k2.nbest.whole_lattice_rescoring(lattice, only_twos), True)) == [[2, 2]]

nbest = k2.Nbest.from_lattice(lattice, num_paths=100, nbest_scale=0.1)
alignment = k2.levenshtein_alignment(
    k2.levenshtein_graph([[2, 1]]), nbest.build_levenshtein_graphs(), nbest.shape.row_ids(1), True
)
closest = k2.RaggedTensor(nbest.shape, alignment.get_tot_scores(False, False)).argmax()
assert k2.get_aux_labels(k2.index_fsa(nbest.fsa, closest)) == [[2, 1]]
assert [1, 2, 1, 3] in [path.labels[:-1].tolist() for path in k2.nbest.generate_nbest_list(lattice, 10).fsa]
print("done")
