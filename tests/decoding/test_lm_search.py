"""Decoding with no compiled graph, against enumeration, against `intersect`, and against itself."""

import contextlib
import copy
import itertools
import math
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fsa
from examples import host_threads, random_frames, spoken
from fsa.decoding.errors import WordErrors
from gpu_sim import counting
from ngram_oracle import arpa_text, random_ngrams, word_score
from pretended_gpu import pretended_gpu

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

LETTERS = ["<blk>", "|", "a", "b", "c"]
PIECES = ["▁a", "b", "▁", "<blk>", "▁c", "ab"]
WORDS = ["a", "b", "ab", "cab", "ba", "abb", "c"]
WIDE = {"beam": 1e4, "max_active": 10**6}
SCALE, BONUS, COSTS = 0.6, 0.25, (1.0, 0.5)
OPTIONS = {"lm_scale": SCALE, "word_bonus": BONUS, "unknown_cost": COSTS[0], "unknown_token_cost": COSTS[1]}
FILES = Path(__file__).parents[1] / "formats" / "lm"


@pytest.fixture
def model(tmp_path):
    def made(seed=0, order=3, words=WORDS, **options):
        ngrams = random_ngrams(seed, order, words=words, **options)
        (tmp_path / "lm.arpa").write_text(arpa_text(ngrams, order))
        return ngrams, fsa.load_lm(tmp_path / "lm.arpa")

    return made


def frames_of(seed, count, length, classes, device="cpu"):
    return (2 * random_frames(seed, count, length, classes, device=device)).log_softmax(-1)


def best_alignments(frames, names):
    """Each sequence of tokens, with the score of its best alignment."""
    rows, best = frames.tolist(), {}
    for path in itertools.product(range(len(names)), repeat=len(rows)):
        tokens = tuple(names[label] for label, _ in itertools.groupby(path) if names[label] != "<blk>")
        best[tokens] = max(best.get(tokens, -math.inf), sum(row[label] for row, label in zip(rows, path)))
    return best


def parted(tokens, is_open):
    """The tokens of each word, or None if they are no sentence."""
    if "|" in tokens or not any("▁" in token for token in tokens):
        parts = "".join(tokens).removesuffix("|").split("|") if tokens else []
        return [list(part) for part in parts if part] if is_open or all(parts) else None
    starts = [i for i, token in enumerate(tokens) if "▁" in token]
    parts = [tokens[begin:end] for begin, end in itertools.pairwise([*starts, len(tokens)])]
    return parts if starts[0] == 0 and ("▁",) not in parts else None


def gains(words, boost):
    places = itertools.combinations(range(len(words) + 1), 2)
    return sum(boost.get(" ".join(words[begin:end]), 0) for begin, end in places)


def expected_best(frames, names, ngrams, is_open, boost=None):
    """The best score and words. Each word is the model's, or is spelled and leaves no history."""
    found, boost = [], boost or {}
    for tokens, acoustic in best_alignments(frames, names).items():
        if (parts := parted(tokens, is_open)) is None or (names is PIECES and tokens and "▁" not in tokens[0]):
            continue
        words = ["".join(part).replace("▁", "") for part in parts]
        for spelled in itertools.product([False, True], repeat=len(words)):
            if any(
                not (is_open or word in boost) if flag else (word,) not in ngrams for word, flag in zip(words, spelled)
            ):
                continue
            lm, history = 0.0, ["<s>"]
            for word, part, is_spelled in zip(words, parts, spelled):
                if is_spelled:
                    lm += word_score({**ngrams, ("?",): (0, 0)}, history, "?") - COSTS[0] - COSTS[1] * len(part)
                else:
                    lm += word_score(ngrams, history, word)
                history = [] if is_spelled else [*history, word]
            lm += word_score(ngrams, history, "</s>")
            found.append((acoustic + SCALE * lm + BONUS * len(words) + gains(words, boost), words, acoustic, lm))
    return max(found)


def assert_best(decoding, expected):
    best = decoding.best
    assert best.words == expected[1]
    assert (best.score, best.am_score, best.lm_score) == pytest.approx((expected[0], *expected[2:]), abs=1e-4)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("names", [LETTERS, PIECES], ids=["letters", "pieces"])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_the_best_path_is_the_best_of_every_alignment(device, model, order, names, is_open):
    ngrams, lm = model(order, order)
    decoder = fsa.Decoder.from_lm(lm, names, open_vocabulary=is_open, device=device, **OPTIONS, **WIDE)
    frames = frames_of(order, 3, 5, len(names))
    for decoding, own in zip(decoder(frames), frames):
        assert_best(decoding, expected_best(own, names, ngrams, is_open))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("names", [LETTERS, PIECES], ids=["letters", "pieces"])
def test_every_boosted_phrase_gains_wherever_it_stands(device, model, names, is_open):
    ngrams, lm = model()
    shared = {"a": -1.5, "cb": 6}
    own = [{"a c": 4, "c a": 3, "c": 0.5}, None, {"ab": -9, "aab": 7, "a": 3}, {"a a a": 9, "a a": 1, "b": -2}]
    options = {"open_vocabulary": is_open, "boost": shared, "device": device}
    frames = frames_of(5, 4, 5, len(names))
    decodings = fsa.Decoder.from_lm(lm, names, **options, **OPTIONS, **WIDE)(frames, boosts=own)
    for decoding, each, boost in zip(decodings, frames, own):
        both = {phrase: shared.get(phrase, 0) + (boost or {}).get(phrase, 0) for phrase in {*shared, *(boost or {})}}
        assert_best(decoding, expected_best(each, names, ngrams, is_open, both))


@pytest.mark.parametrize("seed", range(4))
def test_best_paths_equal_those_of_intersect_with_back_off_arcs(device, model, seed):
    rng, tokens = random.Random(seed), ["<blk>", "x", "y", "z", "SIL"]
    entries = [(word, rng.choices("xyz", k=rng.randint(1, 4)), rng.uniform(0.1, 1)) for word in WORDS * 2]
    lexicon = fsa.Lexicon(entries, tokens, silence="SIL" if seed % 2 else None, silence_cost=0.5)
    lm, frames = model(seed, 2 + seed)[1], frames_of(seed, 5, 14, 5)
    loop = fsa.compile_hlg(tokens, None, lexicon)
    grammar = fsa.grammar_fsa(lm, loop.aux_labels_sym)
    decoder = fsa.Decoder.from_lm(lm, lexicon=lexicon, lm_scale=1, device=device, **WIDE)
    for decoding, own in zip(decoder(frames), frames):
        words = fsa.invert(fsa.intersect_dense(loop, [own], 1e4))[0]
        best = fsa.shortest_path(fsa.create_fsa_vec([fsa.intersect(words, grammar, backoff_label=0)]))
        assert decoding.words == [loop.aux_labels_sym[label] for label in best.labels.tolist() if label > 0]
        assert decoding.best.score == pytest.approx(best.scores.sum().item(), abs=1e-4)
        assert decoding.best.lm_score == pytest.approx(lm.score([decoding.words]).item(), abs=1e-4)


def test_a_boost_admits_a_word_that_only_the_phone_lexicon_has_and_tells_homophones_apart(model):
    tokens = fsa.read_tokens(["<blk>", "x", "y", "z"])
    lexicon = fsa.Lexicon([("a", "x"), ("ab", "xy"), ("ba", "xy"), ("new", "zyz"), ("newer", "zyzx")], tokens)
    decoder, frames = fsa.Decoder.from_lm(model()[1], lexicon=lexicon), [spoken("xy_zyz", tokens)] * 4
    plain, *boosted = decoder(frames, boosts=[None, {"new": 5, "ab": 9}, {"new": 5, "ba": 9}, {"new": -1}])
    assert "new" not in plain.words
    assert [each.words for each in boosted] == [["ab", "new"], ["ba", "new"], plain.words]


@pytest.mark.parametrize("written", ["names", "characters", "numbers"])
@pytest.mark.parametrize("names", [LETTERS, PIECES], ids=["letters", "pieces"])
def test_a_model_over_tokens_is_recognized_and_scores_each_token(device, model, names, written):
    forms = {"names": names.__getitem__, "characters": lambda i: chr(100 + i), "numbers": str}[written]
    words = {name: forms(i) for i, name in enumerate(names) if name != "<blk>"}
    ngrams, lm = model(words=list(words.values()))
    frames = frames_of(1, 2, 5, len(names))
    for decoding, own in zip(fsa.Decoder.from_lm(lm, names, lm_scale=SCALE, device=device, **WIDE)(frames), frames):

        def total(tokens, acoustic):
            row = ["<s>", *map(words.get, tokens), "</s>"]
            return acoustic + SCALE * sum(word_score(ngrams, row[:i], row[i]) for i in range(1, len(row)))

        score, tokens = max((total(*each), each[0]) for each in best_alignments(own, names).items())
        assert (decoding.best.score, decoding.tokens) == (pytest.approx(score, abs=1e-4), list(tokens))
        assert decoding.words == "".join(tokens).replace("▁", " ").replace("|", " ").split()


def test_the_unit_can_be_overruled(model):
    tokens, lm = fsa.read_tokens(LETTERS), model(words=["a", "b", "c"])[1]
    frames = [spoken("ab|c", tokens)]
    assert fsa.Decoder.from_lm(lm, tokens, open_vocabulary=False)(frames)[0].words != ["ab", "c"]
    (decoding,) = fsa.Decoder.from_lm(lm, tokens, unit="tokens")(frames)
    assert decoding.words == ["ab", "c"]
    assert decoding.best.lm_score == pytest.approx(lm.score(["a b c"]).item(), abs=1e-4)
    with pytest.raises(ValueError, match="not over these tokens"):
        fsa.Decoder.from_lm(model(words=["xy", "z"])[1], tokens, unit="tokens")


@pytest.mark.parametrize(
    ("words", "tokens", "kind"),
    [
        (["▁a", "b", "c", "▁ab"], LETTERS, "word pieces"),
        (["▁a", "b", "▁ca", "▁b", "bb"], PIECES, "word pieces"),
        (["a", *(f"##{i}" for i in range(30))], LETTERS, "word pieces"),
        (["a", "b", "|"], PIECES, "characters"),
        (list(map(chr, range(100, 132))), ["<blk>", "|", "d", "e"], "tokens in NeMo's code"),
    ],
)
def test_a_model_over_another_networks_tokens_is_not_taken_for_words(model, words, tokens, kind):
    lm = model(words=words)[1]
    with pytest.raises(ValueError, match=f"is over {kind}, such as .* not over this network's {len(tokens)} tokens"):
        fsa.Decoder.from_lm(lm, tokens)
    assert fsa.Decoder.from_lm(lm, tokens, unit="words")(frames_of(0, 1, 5, len(tokens)))[0].best.score > -math.inf


def test_a_lexicon_keeps_a_model_over_phones_to_its_words(model):
    tokens = fsa.read_tokens(["<blk>", "x", "y", "z"])
    lm, lexicon = model(words=list("xyz"))[1], fsa.Lexicon([("one", "xy"), ("two", "zx")], tokens)
    (decoding,) = fsa.Decoder.from_lm(lm, lexicon=lexicon)([spoken("xy_zx", tokens)])
    assert decoding.words == ["one", "two"]
    assert decoding.best.lm_score == pytest.approx(lm.score(["x y z x"]).item(), abs=1e-4)


def everything(decoding):
    return decoding.best, decoding.word_spans, decoding.token_spans, decoding.nbest(5), str(decoding.lattice)


def test_results_are_those_of_a_compiled_graph_where_back_off_cannot_differ(model):
    lm, frames = model(order=1)[1], frames_of(2, 4, 12, 5)
    graph = fsa.compile_hlg(LETTERS, lm, open_vocabulary=True)
    decoder = fsa.Decoder.from_lm(lm, LETTERS, lm_scale=SCALE, **WIDE)
    for ours, theirs in zip(decoder(frames), fsa.Decoder(graph, lm_scale=SCALE, **WIDE)(frames)):
        assert [each.words for each in ours.nbest(5)] == [each.words for each in theirs.nbest(5)]
        assert ours.token_spans == theirs.token_spans
        for span, other in zip(ours.word_spans, theirs.word_spans, strict=True):
            assert (span.start, span.end, span.confidence) == pytest.approx(
                (other.start, other.end, other.confidence), abs=1e-4
            )


def test_a_probing_file_gives_what_its_arpa_file_does(device):
    tokens, frames = ["<blk>", "|", *"abcdef\xe9"], frames_of(3, 3, 20, 9)
    hashed, listed = (
        fsa.Decoder.from_lm(FILES / name, tokens, device=device) for name in ("probing.bin", "model.arpa")
    )
    for ours, theirs in zip(hashed(frames), listed(frames)):
        assert (ours.words, ours.best.score) == (theirs.words, pytest.approx(theirs.best.score, abs=1e-4))


@pytest.mark.parametrize("limits", [{}, {"beam": 3, "max_active": 4, "min_active": 2}])
def test_results_depend_on_no_batch_thread_device_or_room(device, model, request, limits):
    lm, frames, lengths = model()[1], frames_of(4, 4, 45, 5), [45, 0, 7, 30]
    with host_threads(1):
        decoder = fsa.Decoder.from_lm(lm, LETTERS, lattice_beam=3, **limits)
        expected = [everything(decoder([own[:length]])[0]) for own, length in zip(frames, lengths)]
    request.getfixturevalue("least_room")
    with host_threads(2):
        found = fsa.Decoder.from_lm(lm, LETTERS, lattice_beam=3, device=device, **limits)(frames, lengths)
    assert list(map(everything, found)) == expected


def test_a_boost_reaches_an_unlikely_class_whatever_its_neighbours_have(model):
    decoder, frames = fsa.Decoder.from_lm(model()[1], LETTERS, min_active=1), torch.full((12, 5), -30.0)
    frames[:, 0], frames[1, 0], frames[1, 2], frames[1, 4] = 0, -30, 0, -8.5
    plain, boosted = decoder([frames] * 2, boosts=[None, {"c": 30}])
    assert (plain.words, boosted.words) == (["a"], ["c"])
    assert everything(plain) == everything(decoder([frames])[0])


@pytest.mark.parametrize("name", ["probing.bin", "version-1.lm"])
def test_a_damaged_model_gives_an_error_or_some_words(tmp_path, name):
    rng, data, decoded = random.Random(0), (FILES / name).read_bytes(), 0
    tokens, frames = ["<blk>", "|", *"abcdef\xe9"], frames_of(3, 2, 20, 9)
    for i in range(40):
        damaged = bytearray(data)
        for position in rng.sample(range(200, len(data) - 200), 30):
            damaged[position] = rng.choice([0, 127, 128, 255, rng.randrange(256)])
        (tmp_path / f"{i}").write_bytes(damaged)
        with contextlib.suppress(ValueError):
            found = fsa.Decoder.from_lm(tmp_path / f"{i}", tokens)(frames)
            decoded += 1
            assert not any(math.isnan(each.best.score) for each in found)
    assert decoded > 10


def test_a_frame_of_many_likely_classes_tries_the_best(device, model):
    tokens = ["<blk>", *(f"▁w{i}" for i in range(300))]
    lm, frames = model(order=1, words=[name[1:] for name in tokens[1:]])[1], frames_of(0, 1, 3, 301)
    (decoding,) = fsa.Decoder.from_lm(lm, tokens, unit="words", lm_scale=0, max_active=20, device=device)(frames)
    assert decoding.best.am_score == pytest.approx(frames.amax(-1).sum().item(), abs=1e-4)


@pytest.mark.parametrize("chunk", [1, 7, 200])
@pytest.mark.parametrize("keep_lattice", [False, True])
def test_a_stream_gives_what_decoding_whole_does(device, model, chunk, keep_lattice):
    (frames,), boost = frames_of(6, 1, 160 if device.type == "cpu" else 30, 5), {"a b": 2, "c": -1}
    decoder = fsa.Decoder.from_lm(model()[1], LETTERS, beam=6, lattice_beam=2, device=device)
    (whole,), stream, settled = (
        decoder([frames], boosts=[boost]),
        decoder.stream(keep_lattice=keep_lattice, boost=boost),
        [],
    )
    for i, part in enumerate(frames.split(chunk)):
        settled += stream.feed(part).settled
        assert settled == whole.words[: len(settled)]
        if i == 2:
            stream = copy.deepcopy(stream)
    assert settled or device.type == "cuda"
    if keep_lattice:
        assert everything(stream.finish()) == everything(whole)
    else:
        assert settled + stream.feed(final=True).settled == whole.words


def test_a_streams_guess_is_the_same_however_often_it_is_asked(model):
    decoder, (frames,) = fsa.Decoder.from_lm(model()[1], LETTERS, beam=8), frames_of(7, 1, 60, 5)
    often = decoder.stream()
    for end in range(1, len(frames)):
        once = decoder.stream()
        often.feed(frames[end - 1 : end]), once.feed(frames[:end])
        assert often.words == once.words


def test_lattices_sum_every_path_and_have_its_gradient(device, model):
    ngrams, lm = model()
    frames = frames_of(8, 2, 4, 5, device).double().requires_grad_()
    decoder = fsa.Decoder.from_lm(
        lm, LETTERS, open_vocabulary=False, lattice_beam=1e4, device=device, **OPTIONS, **WIDE
    )
    totals = decoder.lattices(frames).get_tot_scores(True, True)
    paths, graph_scores = [], []
    for path in itertools.product(range(5), repeat=4):
        parts = parted([LETTERS[label] for label, _ in itertools.groupby(path) if label], False)
        if parts is not None and set(words := list(map("".join, parts))) <= set(WORDS):
            row = ["<s>", *words, "</s>"]
            paths.append(path)
            graph_scores.append(
                SCALE * sum(word_score(ngrams, row[:i], row[i]) for i in range(1, len(row))) + BONUS * len(words)
            )
    on_host = frames.cpu()
    expected = (on_host[:, range(4), paths].sum(-1) + torch.tensor(graph_scores)).logsumexp(1)
    torch.testing.assert_close(totals.cpu(), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), frames)[0] for each in (totals, expected)), atol=1e-5, rtol=0
    )


def test_launches_waits_and_calls_do_not_grow_with_the_batch(model):
    tokens = fsa.read_tokens(LETTERS)

    def costs_of(count):
        frames, calls = spoken("cab|a_b|bb|", tokens).repeat(count, 1, 1).to(device), []
        with counting() as costs:
            decoder(frames, boosts=[{"a": i} for i in range(count)])
        with counting():
            sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_filename))
            decoder(frames)
            sys.setprofile(None)
        return costs.totals(), sum(name.startswith(fsa.__path__[0]) for name in calls)

    lm = model()[1]
    with pretended_gpu() as device:
        decoder = fsa.Decoder.from_lm(lm, tokens, device=device)
        costs_of(1)
        assert costs_of(2) == costs_of(60)
        launches, torch_kernels, waits = costs_of(200)[0]
    assert launches + torch_kernels <= 30 and waits <= 6


def test_a_decoder_can_be_pickled(model):
    decoder, frames = fsa.Decoder.from_lm(model()[1], LETTERS, boost=["a b"]), frames_of(9, 1, 9, 5)
    assert everything(pickle.loads(pickle.dumps(decoder))(frames)[0]) == everything(decoder(frames)[0])


def test_bad_input_is_named(model):
    lm, frames = model()[1], frames_of(0, 2, 5, 5)
    decoder = fsa.Decoder.from_lm(lm, LETTERS)
    for call, message in [
        (lambda: fsa.Decoder.from_lm(lm, LETTERS, unit="letters"), "unit must be"),
        (lambda: fsa.Decoder.from_lm(lm, ["<blk>", "x", "y"]), "no word of the language model"),
        (lambda: fsa.Decoder.from_lm(lm, LETTERS, boost={"a": math.nan}), "must be a finite number"),
        (lambda: decoder(frames, boosts=[["a"]]), "an entry for each of 2 utterances"),
        (lambda: decoder(frames, boosts=[["a"], ["z"]]), "cannot boost 'z'"),
        (lambda: decoder(frames[..., :4]), "only 4 classes"),
        (lambda: decoder(frames.index_fill(1, torch.tensor(3), math.nan)), "NaN"),
        (lambda: fsa.Decoder(fsa.compile_hlg(LETTERS))(frames, boosts=[["a"], None]), "use Decoder.from_lm"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_real_speech_is_decoded_as_well_as_by_a_compiled_graph(speech):
    texts = {name: words for name, *words in map(str.split, (speech / "text").read_text().splitlines())}
    emissions = np.load(speech / "emissions.npz")
    decodings = fsa.Decoder.from_lm(speech / "en-20k.arpa.gz", speech / "tokens.txt")(
        [emissions[name] for name in texts]
    )
    errors = WordErrors.of(zip(texts.values(), (each.words for each in decodings)))
    assert errors.errors < 0.107 * sum(map(len, texts.values()))
    assert sum(map(fsa.Decoding.oracle_errors, decodings, texts.values())) < 0.055 * sum(map(len, texts.values()))
