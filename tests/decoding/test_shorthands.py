import torch

import fsa
from examples import ints, random_frames


def test_a_lattice_from_lengths_decodes_greedily(device):
    log_probs = random_frames(0, 2, 9, 4, device=device)
    lattice = fsa.get_lattice(log_probs, torch.tensor([5, 10]), fsa.ctc_topo(3, device=device), subsampling_factor=2)
    collapsed = [rows.argmax(1).unique_consecutive() for rows in (log_probs[0, :5], log_probs[1])]
    assert fsa.get_aux_labels(fsa.one_best_decoding(lattice)) == [row[row > 0].tolist() for row in collapsed]


def test_tokens_take_the_scores_of_those_with_their_longest_history(device):
    tokens = fsa.RaggedTensor([[4, 6, 8], [4, 3, 8], [5, 6, 8]]).to(device)
    scores = torch.tensor([1.0, 2, 3, 4, 5, 6, 0, 0, 0], device=device)
    mean, variance, counts, orders = fsa.get_best_matching_stats(
        tokens, scores, ints([1] * 6 + [0] * 3, device), 8, 1, 8, 5
    )
    # 5 is new; 6 has been seen once; and 8 once after 6.
    assert (mean[6:].tolist(), counts[6:].tolist(), orders[6:].tolist()) == ([3.5, 2, 3], [0, 1, 1], [0, 1, 2])
    assert (mean[0], variance[0], counts[0], orders[0]) == (2.5, 2.25, 2, 5)
