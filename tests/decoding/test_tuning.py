import pytest
import torch

import fsa
from examples import ARPA, TOKENS, random_frames
from fsa.decoding.errors import edit_distance

TABLE = fsa.SymbolTable.from_str(TOKENS)
WIDE = {"beam": 100.0, "lattice_beam": 100.0, "min_active": 1000, "open_vocabulary": False}


@pytest.mark.filterwarnings("ignore:skipped")
def test_each_cell_has_the_errors_of_decoding_with_its_weights(tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    frames = [(2 * random_frames(seed, 8, 5)).log_softmax(1) for seed in range(12)] + [torch.zeros(0, 5)]
    references = (["a ab", "CAB a", "a a a"] * 5)[: len(frames)]

    def decoder(**weights):
        return fsa.Decoder.from_lm(tmp_path / "lm.arpa", TABLE, boost={"cab": 1}, **WIDE, **weights)

    def errors(**weights):
        pairs = zip(references, decoder(**weights)(frames))
        return sum(edit_distance(reference.lower().split(), each.words) for reference, each in pairs)

    scales, bonuses = [0.1, 1.0, 3.0], [-3.0, 0.5, 6.0]
    tuning = fsa.tune(decoder(word_bonus=1.0), frames, references, lm_scales=scales, word_bonuses=bonuses)
    assert tuning.errors.tolist() == [[errors(lm_scale=s, word_bonus=b) for b in bonuses] for s in scales]
    assert errors(**tuning.best) == tuning.errors.min() < tuning.errors.max()
    assert (tuning.size, str(tuning).count("*")) == (30, 2)
    with pytest.raises(ValueError, match="a sentence for each of 13"):
        fsa.tune(decoder(), frames, references[1:])


def test_of_equals_the_best_lies_among_good_neighbours():
    tuning = fsa.Tuning((1.0,), (0.0, 1.0, 2.0, 3.0, 4.0, 5.0), torch.tensor([[1, 9, 1, 1, 1, 9]]), 10, "word")
    assert tuning.best == {"lm_scale": 1.0, "word_bonus": 3.0}
