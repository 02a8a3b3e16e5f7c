"""What users stored with the first release, and the module paths that its guides taught."""

import gzip
import pickle
from pathlib import Path

import pytest
import torch

import fsa
from examples import TOKENS, spoken

FRAMES = spoken("a|bac|_ab|cab|", fsa.SymbolTable.from_str(TOKENS))
WORDS = ["a", "bac", "ab", "cab"]


@pytest.fixture
def stored():
    """The streams in it have had nine of the frames."""
    return pickle.loads(gzip.decompress((Path(__file__).parent / "objects-1.pickle.gz").read_bytes()))


def times(spans):
    return [(span.text, span.start, span.end) for span in spans]


def scores(hypotheses):
    return [(each.text, round(each.score, 3), round(each.lm_score, 3)) for each in hypotheses]


def assert_leads_with(decoding, hypotheses):
    """Lattices now hold more spellings of a word, which may tie with these."""
    assert [each[1:] for each in scores(decoding.nbest(3))] == [each[1:] for each in scores(hypotheses)]
    assert set(scores(hypotheses)) <= set(scores(decoding.nbest(20)))


def test_a_decoder_and_its_results_open_whole(stored):
    stored["decoder_stream"].feed(FRAMES[9:])
    streamed = stored["decoder_stream"].finish()
    again = pickle.loads(pickle.dumps(stored["decoding"]))
    for decoding in (stored["decoding"], stored["read_decoding"], stored["decoder"]([FRAMES])[0], streamed, again):
        assert (decoding.words, times(decoding.word_spans)) == (WORDS, times(stored["spans"]))
        assert times(decoding.token_spans) == times(stored["token_spans"])
        assert_leads_with(decoding, stored["hypotheses"])
        assert_leads_with(decoding.rescored(stored["lm"]), stored["rescored_hypotheses"])
    assert scores(stored["rescored"].nbest(3)) == scores(stored["rescored_hypotheses"])


def test_lexicons_models_and_alignments_open_whole(stored):
    lexicon, old = stored["lexicon"], stored["alignment"]
    assert lexicon.spellings("CAB") == lexicon.spellings("Cab") == [(4, 2, 3)]
    (new,) = fsa.align([FRAMES], None, [WORDS], lexicon)
    assert (new.words, new.labels.tolist()) == (old.words, old.labels.tolist())
    with pytest.warns(match="skipped"):
        graph = fsa.compile_hlg(lexicon.tokens, stored["lm"], open_vocabulary=True)
    assert fsa.to_str(graph) == fsa.to_str(stored["graph"])
    assert dict(graph.named_non_tensor_attr()) == dict(stored["graph"].named_non_tensor_attr())
    assert stored["topology"] == fsa.Topology("ctc", 4)
    assert len(stored["nbest"].total_scores().values) == 2


def test_paused_searches_go_on(stored):
    whole = fsa.intersect_dense_pruned(stored["graph"], [FRAMES], 20, 8, 30, 1000).get_tot_scores()
    stored["search_stream"].feed(FRAMES[9:])
    torch.testing.assert_close(stored["search_stream"].finish().get_tot_scores(), whole)
    group = fsa.RnntDecodingStreams([stored["rnnt_stream"]], stored["config"])
    assert fsa.get_aux_labels(fsa.shortest_path(group.format_output([1]))) == [[2]]
    assert len(stored["decode_states"]) == stored["online"].num_streams


def test_streams_that_had_no_frames_yet_go_on():
    search, stream = pickle.loads(gzip.decompress((Path(__file__).parent / "new-streams-1.pickle.gz").read_bytes()))
    for each in (search, stream):
        each.feed(FRAMES)
    assert len(fsa.get_aux_labels(fsa.shortest_path(search.finish()))[0]) > 0
    assert stream.finish().words == WORDS


def test_the_module_paths_that_the_guides_taught_still_import():
    from fsa.algorithms.streaming import SearchStream
    from fsa.graphs.boost import boosted
    from fsa.graphs.lexicon import Lexicon, lexicon_of, read_tokens

    assert (SearchStream, boosted, lexicon_of) == (fsa.SearchStream, fsa.boosted, fsa.lexicon_of)
    assert (Lexicon, read_tokens, fsa.graphs.boost.boosted) == (fsa.Lexicon, fsa.read_tokens, fsa.boosted)
