import itertools
import math
import re
from collections import Counter

import numpy as np
import pytest
import torch

import fsa
import oracle
from examples import ARPA, TOKENS, random_frames

TOPOLOGIES = [
    fsa.Topology(kind, 2, blank) for kind in ("ctc", "modified_ctc", "compact_ctc") for blank in (0, 1, 2)
] + [fsa.Topology("hmm", 2), fsa.Topology("two_state_hmm", 2)]


def readings(topology, frames):
    """The token sequences that frames may stand for, once for each way of dividing them."""
    if topology.kind == "two_state_hmm":
        is_valid = all(c % 2 == 0 or (t > 0 and frames[t - 1] // 2 == c // 2) for t, c in enumerate(frames))
        return [tuple(c // 2 + 1 for c in frames if c % 2 == 0)] * is_valid
    is_hmm = topology.kind == "hmm"
    runs = [(c + is_hmm, len(list(run))) for c, run in itertools.groupby(frames) if is_hmm or c != topology.blank]
    cuts = [[(token,) * (1 + sum(cut)) for cut in itertools.product((0, 1), repeat=size - 1)] for token, size in runs]
    return [sum(choice, ()) for choice in itertools.product(*(c[:1] if topology.kind == "ctc" else c for c in cuts))]


def enumerated(topology, log_probs, weight_of):
    rows = log_probs.exp().tolist()
    return sum(
        math.prod(row[c] for row, c in zip(rows, frames)) * sum(map(weight_of, readings(topology, frames)))
        for frames in itertools.product(range(topology.num_classes), repeat=len(rows))
    )


def tokens_of(topology):
    return [token for token in range(3) if token != topology.blank]


@pytest.mark.parametrize("topology", TOPOLOGIES, ids=str)
def test_a_numerator_counts_once_each_token_sequence_that_its_transcript_allows(device, topology):
    a, b = tokens_of(topology)
    cases = {
        "": [],
        "aab": [a, a, b],
        "(a|ab)b?": [{a, (a, b)}, {b, ()}],
        ".*a.*": [..., a, ..., ...],
        "b?.*a": [{(), b}, ..., a],
        "a.*b?": [a, ..., {(), b}],
    }
    log_probs = random_frames(0, 1, 4, topology.num_classes, device=device)
    graphs = fsa.numerator_graphs(list(cases.values()), topology, device=device)
    found = fsa.dense_tot_scores(graphs, (log_probs.expand(len(cases), -1, -1), [4] * len(cases))).exp()
    for pattern, total in zip(cases, found.tolist()):

        def allowed(tokens, pattern=pattern):
            return bool(re.fullmatch(pattern, "".join("ab"[token == b] for token in tokens)))

        assert total == pytest.approx(enumerated(topology, log_probs[0], allowed), rel=1e-5), pattern


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("topology", [TOPOLOGIES[i] for i in (0, 2, 4, 6, 9, 10)], ids=str)
def test_mmi_is_the_posterior_of_the_transcript_under_the_counted_model(device, topology, order):
    a, b = tokens_of(topology)
    corpus = [(a, b), (a, a, b), (b,), (b, a, b, b), ()]

    def ngrams(tokens):
        padded = ["<s>"] * (order - 1) + [*tokens, "</s>"]
        return [tuple(padded[i : i + order]) for i in range(len(tokens) + 1)]

    seen = Counter(ngram for tokens in corpus for ngram in ngrams(tokens))
    histories = Counter(ngram[:-1] for ngram in seen.elements())

    def probability(tokens):
        return math.prod(seen[ngram] / max(1, histories[ngram[:-1]]) for ngram in ngrams(tokens))

    log_probs = random_frames(1, 2, 4, topology.num_classes, device=device)
    lm = fsa.estimate_token_lm(corpus, topology, order=order).to(device)
    graphs = fsa.numerator_graphs(corpus[:2], topology, lm=lm), fsa.denominator_graph(topology, lm=lm)
    expected = [
        math.log(enumerated(topology, frames, probability))
        - math.log(probability(said) * enumerated(topology, frames, said.__eq__))
        for frames, said in zip([log_probs[0, :3], log_probs[1]], corpus)
    ]
    assert fsa.mmi_loss(*graphs, (log_probs, [3, 4]), reduction="none").tolist() == pytest.approx(expected, abs=1e-5)


def test_the_bare_topology_composes_as_ctc_topo_does(device):
    log_probs, transcript = random_frames(2, 1, 7, 4, device=device), fsa.linear_fsa([[1, 3, 3]], device)
    for kind, modified in (("ctc", False), ("compact_ctc", True)):
        ours = fsa.denominator_graph(fsa.Topology(kind, 3), device=device)
        losses = [
            fsa.ctc_loss(fsa.compose(topology, transcript), (log_probs, [7]), delay_penalty=0.1)
            for topology in (ours, fsa.ctc_topo(3, modified, device))
        ]
        torch.testing.assert_close(*losses)
    assert fsa.denominator_graph(fsa.Topology("compact_ctc", 1000)).num_arcs == 4002


def test_words_are_spelled_in_every_way_and_share_their_counts(device):
    entries = [("x", "a"), ("x", "ab"), ("y", "bc"), ("y", "c")]
    lexicon = fsa.Lexicon(entries, fsa.SymbolTable.from_str("<blk> 0\na 1\nb 2\nc 3"))
    topology, log_probs = fsa.Topology("ctc", 3), random_frames(3, 1, 6, 4, device=device)
    graphs = fsa.numerator_graphs(["x y"], topology, lexicon=lexicon, device=device)
    spellings = fsa.ctc_graph([[1, 3], [1, 2, 3], [1, 2, 2, 3]], device=device)
    each = fsa.dense_tot_scores(spellings, (log_probs.expand(3, -1, -1), [6] * 3))
    torch.testing.assert_close(fsa.dense_tot_scores(graphs, (log_probs, [6]))[0], each.logsumexp(0))
    lm = fsa.estimate_token_lm([["x", {"y", ""}]], topology, order=9, lexicon=lexicon)
    shares = {(1,): 1, (1, 2): 1, (1, 3): 1, (1, 2, 3): 2, (1, 2, 2, 3): 1}
    assert dict(oracle.listing(lm)) == pytest.approx(
        {tokens: math.log(n / 6) for tokens, n in shares.items()}, abs=1e-6
    )


@pytest.mark.parametrize("names", ["<blk> a b | sil", "a b <pad> | sil #0", "sil b | a <blank>", "a b | sil"])
def test_a_lexicon_brings_its_blank_separator_silence_probabilities_and_case(device, names):
    ids = {name: i for i, name in enumerate(names.split())}
    tokens = fsa.SymbolTable.from_str("".join(f"{name} {i}\n" for name, i in ids.items()))
    entries, options = [("a", "a", 0.5), ("a", "aa", 0.25)], {"blank": 4} if len(ids) == 4 else {}
    lexicon = fsa.Lexicon([*entries, ("ab", "ab")], tokens, silence="sil", silence_cost=1, **options)
    topology, log_probs = fsa.Topology.for_lexicon("ctc", lexicon), random_frames(5, 1, 9, 5, device=device)
    assert (topology.num_classes, topology.blank) == (5, lexicon.blank)
    pause, expected = {"": 1, "sil": 1 / math.e}, 0
    for way in itertools.product(
        *(each.items() for each in (pause, {"a |": 0.5, "a a |": 0.25}, pause, {"b |": 1}, pause))
    ):
        targets = torch.tensor([[ids[name] for text, _ in way for name in text.split()]], device=device)
        loss = torch.nn.functional.ctc_loss(
            log_probs.transpose(0, 1), targets, [9], [targets.numel()], lexicon.blank, "sum"
        )
        expected += math.prod(chance for _, chance in way) * math.exp(-loss)
    graphs = fsa.numerator_graphs(["A b"], topology, lexicon=lexicon, device=device)
    assert fsa.ctc_loss(graphs, (log_probs, [9])).item() == pytest.approx(-math.log(expected), abs=1e-5)
    for kind in ("ctc", "hmm"):
        topology = fsa.Topology.for_lexicon(kind, lexicon)
        lm = fsa.estimate_token_lm(["a b", "ab"], topology, lexicon=lexicon).to(device)
        numerators = fsa.numerator_graphs([[..., "a", ...]], topology, lexicon=lexicon, lm=lm)
        assert 0 < fsa.mmi_loss(numerators, fsa.denominator_graph(topology, lm=lm), (log_probs, [9])) < math.inf


def test_spellings_share_their_count_by_probability():
    lexicon = fsa.Lexicon([("x", "a", 0.6), ("x", "b", 0.2)], fsa.SymbolTable.from_str("a 0\nb 1\n<pad> 2"))
    lm = fsa.estimate_token_lm(["x"], fsa.Topology.for_lexicon("ctc", lexicon), lexicon=lexicon)
    assert dict(oracle.listing(lm)) == pytest.approx({(2,): math.log(0.75), (1,): math.log(0.25)})
    with pytest.raises(ValueError, match="the lexicon's blank is 2, but the topology's is 0"):
        fsa.numerator_graphs(["x"], fsa.Topology("ctc", 2), lexicon=lexicon)


def test_a_table_whose_ids_were_traded_by_hand_gives_the_same_graphs(tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    topology, graphs = fsa.Topology("ctc", 3, blank=3), []
    for table in ("a 0\nab 1\ncab 2\n<blk> 3", "a 3\nab 1\ncab 2\n<blk> 0"):
        tokens = fsa.SymbolTable.from_str(table)
        lexicon, lm = (
            fsa.Lexicon([("x", ["a", "cab"])], tokens),
            fsa.token_lm(fsa.read_arpa(tmp_path / "lm.arpa"), tokens),
        )
        graphs.append(fsa.numerator_graphs(["x", [0, 2]], topology, lexicon=lexicon, lm=lm))
    assert len({fsa.to_str(each[i]) for each in graphs for i in (0, 1)}) == 1 and graphs[0].num_arcs


def test_a_back_off_model_gives_each_sentence_its_true_probability(tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    tokens = fsa.SymbolTable.from_str("<blk> 0\na 1\nab 2\ncab 3")
    rows = [line.split("\t") for line in ARPA.splitlines() if "\t" in line]
    ngrams = {tuple(row[1].split()): (float(row[0]), float([*row, 0][2])) for row in rows}
    found = oracle.listing(fsa.token_lm(fsa.read_arpa(tmp_path / "lm.arpa"), tokens), max_arcs=4)
    assert len(found) == 1 + 3 + 9 + 27
    for labels, score in found:
        assert score == pytest.approx(math.log(10) * oracle.sentence_score(ngrams, 3, [tokens[i] for i in labels]))


def test_gradients_reach_the_token_model_and_an_unseen_ngram_has_no_path(device):
    topology = fsa.Topology("hmm", 2)
    lm = fsa.estimate_token_lm([[1, 2], [1]], topology).to(device)
    log_probs = random_frames(4, 2, 3, 2, device=device)

    def loss(scores, **options):
        lm.scores = scores
        graphs = fsa.numerator_graphs([[1, 2], [2]], topology, lm=lm), fsa.denominator_graph(topology, lm=lm)
        return fsa.mmi_loss(*graphs, (log_probs.double(), [3, 3]), **options)

    assert loss(lm.scores, reduction="none").isinf().tolist() == [False, True]
    assert torch.autograd.gradcheck(lambda x: loss(x, zero_infinity=True), lm.scores.double().requires_grad_())


@pytest.mark.parametrize("build", [fsa.ctc_topo, lambda size: fsa.denominator_graph(fsa.Topology("ctc", size))])
def test_a_size_is_not_worked_out_in_the_callers_integer_type(build):
    assert build(np.uint8(255)).num_arcs == build(255).num_arcs


def test_transcripts_may_come_from_a_generator():
    for build in (fsa.ctc_graph, lambda rows: fsa.numerator_graphs(rows, fsa.Topology("ctc", 2))):
        assert build(iter([[1], [2]])).labels.tolist() == build([[1], [2]]).labels.tolist()


def test_no_transcripts_give_no_graphs():
    assert fsa.numerator_graphs([], fsa.Topology("ctc", 2)).shape == (0, None, None)


@pytest.mark.parametrize(
    ("transcript", "error", "cause"),
    [
        ([2], ValueError, "2 is not a token"),
        ([5], ValueError, "5 is not a token"),
        ([1.5], TypeError, "float"),
        ([set()], ValueError, "empty"),
        ("a zoo", ValueError, "'zoo' is not in the lexicon"),
        (3, TypeError, "int"),
    ],
)
def test_a_bad_transcript_is_named(transcript, error, cause):
    lexicon = fsa.Lexicon.spell(["a"], fsa.SymbolTable.from_str(TOKENS))
    with pytest.raises(error, match=rf"transcripts\[1\]: .*{cause}"):
        fsa.numerator_graphs([[0], transcript], fsa.Topology("ctc", 4, blank=2), lexicon=lexicon)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fsa.Topology("rnnt", 3), "kind"),
        (lambda: fsa.Topology("ctc", 3, blank=4), "blank"),
        (lambda: fsa.Topology("hmm", 3, blank=1), "no blank"),
        (lambda: fsa.Topology("ctc", 3).expand(fsa.linear_fsa([4])), "label 4"),
        (lambda: fsa.denominator_graph(fsa.Topology("ctc", 3), lm=fsa.linear_fsa([0])), "epsilon"),
        (lambda: fsa.estimate_token_lm([[...]], fsa.Topology("ctc", 3)), "wildcard"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
