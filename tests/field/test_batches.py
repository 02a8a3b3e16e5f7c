"""Situations that users meet: batches."""

import fsa as k2
from field_cases import dense, near, noise, totals


def test_pruned_decoding_of_a_short_utterance_beside_a_long_one():
    """With a tight beam, an utterance decodes the same alone and in a batch."""
    log_probs = (3 * noise(5, 2, 25, 5)).log_softmax(-1)
    best = [log_probs[0, :6].amax(-1).sum().item(), log_probs[1].amax(-1).sum().item()]
    together, alone = (
        k2.intersect_dense_pruned(k2.ctc_topo(4), dense(log_probs, durations), 4, 4, 1, 3)
        for durations in ([6, 25], [6])
    )
    assert totals(together, False) == near(best)
    assert totals(alone, False) == near(best[:1])
    assert totals(together, True)[0] == near(totals(alone, True)[0])
