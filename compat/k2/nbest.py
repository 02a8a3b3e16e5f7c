import torch

import fsa
from fsa import Fsa, Nbest
from fsa.core.maps import values_along


def whole_lattice_rescoring(lats: Fsa, G_with_epsilon_loops: Fsa) -> Fsa:
    """The lattices with their `lm_scores` taken out, and the scores of an acceptor of words put in."""
    words = fsa.invert(lats)
    words.scores = words.scores - words.lm_scores
    del words.lm_scores
    first = torch.zeros(len(lats), dtype=torch.int32, device=lats.device)
    return fsa.top_sort(fsa.connect(fsa.intersect_device(G_with_epsilon_loops, words, first))).invert_()


def generate_nbest_list(lats: Fsa, num_paths: int) -> Nbest:
    """The distinct sequences of `phones`, or else of `tokens`, among `random_paths`, with no scores."""
    paths = fsa.random_paths(lats, True, num_paths)
    sequences = values_along(lats.phones if hasattr(lats, "phones") else lats.tokens, paths).unique()[0]
    return Nbest(fsa.linear_fsa(sequences.remove_axis(0)), sequences.shape.get_layer(0))
