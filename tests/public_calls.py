"""A valid call of every public function and method, and the seeded samples that the calls are written in."""

import ast
import functools
import inspect
import random
import tempfile
from pathlib import Path

import torch

import fsa
import ragged
from examples import ARPA, TOKENS, from_text, ints, spoken

# Each is made afresh wherever it is named.
SAMPLES = {
    "floats": "noise(6)",
    "table": "noise(6, 3)",
    "picks": "ints([2, 0, -1, 1])",
    "splits": "ints([0, 2, 2, 5, 6])",
    "row_ids": "ints([0, 0, 2, 2, 2, 3])",
    "shape": "ragged.create_ragged_shape2(splits)",
    "shape3": "ragged.create_ragged_shape2(ints([0, 3, 4])).compose(shape)",
    "pair": "ragged.create_ragged_shape2(ints([0, 2]))",
    "rows": "RaggedTensor(shape, floats)",
    "rows3": "RaggedTensor(shape3, floats)",
    "vectors": "RaggedTensor(shape, table)",
    "ids": "RaggedTensor(shape, ints([1, 0, 2, 1, 0, 0]))",
    "texts": "RaggedTensor([[1, 2], [3]], device=device)",
    "acceptor": "scored('0 1 2; 0 1 1; 0 2 1; 1 2 0; 1 3 3; 2 3 3; 3 4 -1; 4')",
    "graph": "scored('0 2 2 1; 0 1 1 0; 0 2 1 3; 1 3 0 2; 2 1 3 3; 2 3 3 1; 3 4 -1 -1; 4', acceptor=False)",
    "cyclic": "scored('0 0 1; 0 1 2; 1 0 0; 1 1 3; 1 2 -1; 2')",
    "graphs": "create_fsa_vec([graph, graph])",
    "listed": "graphs.convert_attr_to_ragged_('aux_labels')",
    "chains": "shortest_path(graphs)",
    "topo": "ctc_topo(3, device=device)",
    "log_probs": "noise(2, 4, 5).log_softmax(-1)",
    "lengths": "ints([4, 3])",
    "frames": "DenseFsaVec(log_probs, ints([[0, 0, 4], [1, 1, 3]]))",
    "lattices": "intersect_dense(topo, frames, 20.0)",
    "crf": "layer(lambda size, device: CRF(size).to(device), 3)",
    "nbest": "Nbest.best(graphs, 2)",
    "tokens": "SymbolTable.from_str(TOKENS)",
    "words": "SymbolTable.from_str('<eps> 0\\na 1\\nab 2\\ncab 3')",
    "lexicon": "Lexicon.spell(['a', 'ab', 'cab'], tokens)",
    "ngrams": "MODEL.to(device)",
    "topology": "Topology('ctc', 4)",
    "hlg": "HLG.to(device).clone()",
    "speech": "spoken('a|_ab|', tokens).to(device)",
    "decoder": "Decoder(hlg)",
    "decoding": "decoder([speech])[0]",
    "online": "OnlineDenseIntersecter(topo, 2, 20.0, 8.0, 1, 50)",
    "search": "SearchStream(topo, 20.0, 8.0, 1, 50)",
    "config": "RnntDecodingConfig(4, 2, 8.0, 4, 3)",
    "streams": "RnntDecodingStreams([RnntDecodingStream(trivial_graph(3, device)) for _ in range(2)], config)",
    "advanced": "(lambda group: group.advance(noise(2, 4)) or group)(streams)",
    "lm": "noise(2, 3, 5)",
    "am": "noise(2, 4, 5) / 2",
    "symbols": "ints([[1, 2], [3, 1]])",
    "boundary": "ints([[0, 0, 2, 4], [0, 0, 1, 3]])",
    "logits": "noise(2, 4, 3, 5)",
    "band": "noise(2, 4, 2, 5)",
    "ranges": "ints([[[0, 1], [0, 1], [1, 2], [1, 2]], [[0, 1]] * 4])",
    "px": "noise(2, 2, 5)",
    "py": "noise(2, 3, 4)",
}

CALLS = """
RaggedShape('[ [ x x ] [ ] ]'); shape.numel(); shape.tot_size(1); shape.tot_sizes(); shape.max_size(1)
shape.row_lengths(1); shape.row_splits(1); shape.row_ids(1); shape.to(device); shape3.get_layer(1)
ragged.regular_ragged_shape(2, 2).to(device).compose(shape); shape3.remove_axis(1); shape3.__getitem__(1)
shape3.index(0, ints([1, -1, 0])); shape3.index(1, ints([0, 2, 3])); ragged.regular_ragged_shape(2, 3)
ragged.create_ragged_shape2(splits, row_ids, 6); ragged.random_ragged_shape(False, 2, 3, 1, 9)

RaggedTensor([[1, 2], []], torch.int64, device); RaggedTensor(shape, value=floats); RaggedTensor(table)
RaggedTensor.cat([rows, rows], 1); ragged.cat([rows, rows], 0); ragged.stack([vectors, vectors], 1)
ragged.index(floats, ids, 2.0); ragged.index_and_sum(floats, ids); ragged.collate([floats, noise(2)], 1)
ragged.arange(ints([2, 0]), ints([5, 1]), 2); ragged.from_row_splits(floats, splits)
ragged.from_row_ids(table, row_ids, 5); ragged.from_row_lengths(floats, ints([2, 0, 4]))
ragged.from_offsets(floats, ints([0, 2])); ragged.from_tensors([table, noise(2, 3)], 1)
ragged.from_padded(log_probs, lengths); ragged.from_padded(table, mask=table < -1)
ragged.group_by(table, ints([2, 0, 2, 1, 0, 0]), 4); rows.to_padded(length=4); rows.to_mask(length=4)
ragged.from_packed(vectors.to_packed(), shape)

rows.dim(); vectors.size(2)
rows.requires_grad_(False); rows.numel(); rows.tot_size(1); rows.row_splits(1); rows.row_ids(1); rows.row_lengths(1)
rows.with_values(table); rows.map_values(torch.neg); rows.to(device, torch.float64); rows.cpu(); rows.is_pinned()
rows.clone(); rows.detach(); rows.tolist(); rows.to_str_simple(); rows.abs(); rows.exp(); (-rows).log(); (-rows).sqrt()
ids.eq(1); ids.ne(ids); rows.add(noise(4), 2.0); rows.__mul__(rows); rows3.remove_axis(1); rows3.merge_axes(0, 1)
rows.split_axis(1, 2); rows.split_axis(0, ints([1, 3])); rows.unsqueeze(1); rows.unbind(); rows.map(torch.neg)
rows.to_padded(7.0, 2); rows3.to_mask(2); rows.pad('replicate', 7.0); vectors.to_packed()
rows.to_offsets(True, torch.int64); rows.to_sparse_csr(ids, 3); rows.index(picks, 0, True); rows.index(ids)
rows3.arange(1, 1, 3); rows.masked_select(floats < -1); ids.remove_values_eq(1); ids.remove_values_leq(0)
rows.gather(ids); rows.__getitem__(picks); rows3.__getitem__(1); rows.__setitem__(0, noise(2)); rows.sum(1.0, dim=1)
vectors.sum(); rows.mean(1); rows.prod(); rows.logsumexp(-1.0); vectors.logsumexp(); rows.max(-9.0); vectors.max()
rows.min(1.0); rows.argmax(-9.0); rows.argmin(1.0); rows.log_softmax(); vectors.softmax(); rows.normalize(False)
rows.cumsum(1); rows.sort(1); vectors.sort(); rows.sort_(True, True); rows.topk(2); rows.reverse(); rows.tile(2)
rows.tile(ints([1, 2, 0, 2])); ids.unique_values(True); ids.unique(True, True)

layer(ragged.nn.LSTM, 3, 2).forward(vectors); layer(ragged.nn.GRU, 3, 2).forward(vectors, noise(1, 4, 2))
layer(ragged.nn.EmbeddingBag, 3, 2, mode='sum').forward(ids, rows); ragged.nn.cross_entropy(vectors, ids)
layer(ragged.nn.MultiheadAttention, 3, 1).forward(vectors, vectors, vectors)
ragged.nn.CrossEntropyLoss().forward(vectors, ids); ragged.nn.ctc_loss(ragged.from_padded(log_probs, lengths), texts)
ragged.nn.CTCLoss().forward(ragged.from_padded(log_probs, lengths), texts)
layer(ragged.nn.RNN, 3, 2).forward(vectors); layer(ragged.nn.Conv1d, 3, 2, 3, 1, 1).forward(vectors)
ragged.nn.MaxPool1d(2, 1, 1).forward(vectors); ragged.nn.AvgPool1d(2, 1, 1).forward(vectors)
ragged.nn.AdaptiveMaxPool1d(2).forward(vectors); ragged.nn.AdaptiveAvgPool1d(2).forward(vectors)
ragged.nn.scaled_dot_product_attention(vectors, vectors, vectors, noise(3, 3), 0.0, True, 0.5)
layer(ragged.nn.TransformerEncoderLayer, 3, 1, 4, 0.0).forward(vectors)
layer(ragged.nn.TransformerDecoderLayer, 3, 1, 4, 0.0).forward(vectors, vectors)
ragged.nn.TransformerEncoder(layer(ragged.nn.TransformerEncoderLayer, 3, 1, 4, 0.0), 2).forward(vectors)
ragged.nn.TransformerDecoder(layer(ragged.nn.TransformerDecoderLayer, 3, 1, 4, 0.0), 2).forward(vectors, vectors)
ragged.nn.binary_cross_entropy_with_logits(noise(4, 3), ids); ragged.nn.BCEWithLogitsLoss().forward(noise(4, 3), ids)
ragged.nn.multilabel_margin_loss(noise(4, 3), ids); ragged.nn.MultiLabelMarginLoss().forward(noise(4, 3), ids)
ragged.nn.multilabel_soft_margin_loss(noise(4, 3), ids); ragged.nn.MultiLabelSoftMarginLoss().forward(noise(4, 3), ids)

Fsa(to_tensor(acceptor), ints([1, 2, 3, 4, 5, 6, -1])); Fsa(to_tensor(graphs)); Fsa.from_fsas([graph, graph])
Fsa.from_arcs(ints([0, 0, 1]), ints([1, 1, 2]), ints([1, 2, -1]), noise(3), num_states=3)
Fsa.from_dict(graph.as_dict()); graph.requires_grad_(False); graph.is_cpu(); graph.is_cuda(); graph.to(device)
listed.clone(); graphs.detach(); graph.invert_(); graphs.invert(); graphs.__getitem__(1); graphs.arcs_as_tensor()
graph.as_dict(); graph.to_str(); graph.named_tensor_attr(); graph.named_non_tensor_attr()
graph.get_filler('aux_labels'); graph.rename_tensor_attribute_('aux_labels', 'words')
graph.convert_attr_to_ragged_('aux_labels'); graph.set_scores_stochastic_(noise(7))
graph.__setattr__('scores', noise(7)); graph.__setattr__('labels', ints([1, 2, 3, 4, 5, 6, -1]))
graphs.get_tot_scores(True, True); graphs.get_tot_scores(False, False); graphs.get_forward_scores(True, True)
graphs.get_backward_scores(True, False); graphs.get_arc_post(True, True)
DenseFsaVec(log_probs, ints([[0, 0, 4], [1, 1, 3]]), 1); frames.dim0(); frames.is_cpu(); frames.is_cuda()
frames.to(device); tokens.add('d', 7); tokens.merge(tokens); tokens.to_str(); create_fsa_vec([graph, graph])
cat([graphs, graphs]); index_fsa(graphs, ints([1, -1, 0])); to_tensor(graphs); compose_arc_maps(ints([4, 5, -1]), picks)
index_select(table, picks, 1.0); index_add(picks, noise(4), floats); simple_ragged_index_select(ints([0, 0, 7]), ids)
create_sparse(ints([0, 1]), ints([1, 2]), noise(2), (2, 3), 0); properties_to_str(3); to_str(graph)
to_str_simple(graph); to_openfst(graph)

add_epsilon_self_loops(graphs, True); remove_epsilon_self_loops(graphs); arc_sort(graphs, True); connect(graphs)
top_sort(graphs); closure(graph); concat(graph, graph); union(graphs); reverse(graphs); invert(listed, True)
invert(graph); project(graph, 'aux_labels'); expand_ragged_attributes(listed, True, ['aux_labels'])
intersect(acceptor, cyclic, True, True, max_arcs=999); intersect(graphs, acceptor, False)
intersect(acceptor, cyclic, backoff_label=0); intersect_device(graphs, acceptor, ints([1]), max_arcs=999)
compose(graph, topo, True, 'inner', max_arcs=999); replace_fsa(graphs, acceptor, 1, True)
determinize(graph, max_arcs=999); determinize(acceptor, log_semiring=True); minimize(graph); push_weights(graphs)
push_weights(cyclic, log_semiring=True); remove_epsilon(graphs, max_arcs=999); remove_epsilon(cyclic, log_semiring=True)
remove_epsilon_and_add_self_loops(graph); prune(graphs, 1.0); prune_on_arc_post(graphs, 0.1); shortest_path(graphs)
shortest_path(cyclic); one_best_decoding(graphs); random_paths(graphs, True, 3); k_best_paths(graphs, 3, 'aux_labels')
k_best_paths(cyclic, 3, max_arcs=999); entropy(graphs); expected_cost(graph, noise(7)); get_aux_labels(chains)
is_rand_equivalent(acceptor, acceptor, True, npath=2)
intersect_dense(graphs, frames, 9.0, 999, 999, ints([1, 0]), 'row', 'frame')
intersect_dense_pruned(topo, frames, 9.0, 2.0, 1, 50, 'row', 'frame'); get_lattice(log_probs, lengths, topo, 9.0, 2.0)
DecodeStateInfo(); OnlineDenseIntersecter(topo, 2, 20.0, 2.0, 1, 50); online.decode(frames, [None, None])

linear_fsa([[1, 2], [3]], device); linear_fsa(texts); linear_fst([1, 2], [3, 4]); linear_fsa_with_self_loops(chains)
linear_fst_with_self_loops(chains); trivial_graph(3, device); ctc_topo(3, False, device); ctc_graph(texts)
ctc_graph([[1, 1], [2]], True, device); convert_dense_to_fsa_vec(frames); levenshtein_graph(texts)
levenshtein_alignment(levenshtein_graph(texts), levenshtein_graph(texts), ints([1, 0])); random_fsa(True, 5, 2, 9)
random_fsa_vec(1, 2, True, 5, 2, 9); grammar_fsa(MODEL, words, 0); token_lm(MODEL, tokens)
Lexicon([('ab', ['a', 'b'])], tokens, blank=0, silence_cost=0.5); Lexicon.spell(['ab'], tokens, blank=0)
lexicon.spellings('ab'); lexicon.to_fsa(words, 4); compile_hlg(tokens, MODEL, lexicon, blank=0, open_vocabulary=True)
Topology('ctc', 4, 0); topology.expand(linear_fsa(texts)); estimate_token_lm(texts, topology)
numerator_graphs(texts, topology); numerator_graphs(['a ab'], topology, lexicon=lexicon, device=device)
denominator_graph(topology, lm=estimate_token_lm(texts, topology).to(device), device=device)
Topology.for_lexicon('ctc', lexicon)
MODEL.to(device); ngrams.ids(['a', 'c']); ngrams.score(['a ab', '']); ngrams.word_scores(['a ab'])
train_lm(['a b', 'b'], 2, prune=[0, 1]); prune_lm(ngrams, 1e-3, max_order=2); perplexity(ngrams, ['a ab', 'c'])
ngrams.start_state(); ngrams.advance(ngrams.start_state(), picks); ngrams.next_scores(ints([[0], [3]]))

dense_tot_scores(graphs, frames, a_to_b_map=ints([1, 0]))
dense_tot_scores(topo, (log_probs, lengths), log_semiring=False)
FsaModule(topo); FsaModule(topo).forward(log_probs, lengths); FsaModule(topo).arc_scores(); FsaModule(topo).extra_repr()
CRF(3, True, allowed_transitions=[(0, 1)], allowed_starts=[0], allowed_ends=[1]); crf.forward(vectors, ids)
crf.decode(vectors); crf.marginals(noise(4, 2, 3), noise(4, 2) > 0); crf.arc_scores(); crf.extra_repr()
CRF(3).reset_parameters(); union(graphs, epsilons=False); concat(graph, graph, epsilons=False)
dense_marginals(topo, log_probs, lengths); dense_entropy(topo, log_probs, lengths); dense_best_labels(topo, frames)
dense_expected_cost(graph, log_probs, noise(2, 4, 5), lengths=lengths, arc_costs=noise(7))
dense_kl_divergence(graph, log_probs, noise(2, 4, 5), lengths=lengths, other_scores=noise(7))
dense_sample(topo, log_probs, 2, lengths=lengths, generator=torch.Generator().manual_seed(0), return_log_probs=True)
ctc_loss(ctc_graph(texts), frames, 10.0, 0.1, 'mean', True, ints([2, 1])); mmi_loss(ctc_graph(texts), topo, frames)
CtcLoss(); CtcLoss().forward(ctc_graph(texts), ragged.from_padded(log_probs, lengths)); mwer_loss(graphs, texts, 0.5, 4)
MWERLoss(); MWERLoss().forward(graphs, [[1], [2, 3]], 0.5, 4); expected_error_loss(lattices, [[1, 0, 2, 2], [3, 3, 0]])
Nbest(chains, pair); Nbest.from_lattice(graphs, 4); Nbest.best(graphs, 2); nbest.words(); nbest.total_scores()
nbest.top_k(1); nbest.intersect(graphs); nbest.build_levenshtein_graphs(); swoosh_l(table); swoosh_l_forward(table)
swoosh_l_forward_and_deriv(table); swoosh_r(table); swoosh_r_forward(table); swoosh_r_forward_and_deriv(table)
mutual_information_recursion(px, py, boundary, True); joint_mutual_information_recursion([px, px], [py, py], boundary)
fix_for_boundary(px, boundary); get_rnnt_logprobs(lm, am, symbols, 0, 'regular', boundary)
get_rnnt_logprobs_joint(logits, symbols, 0, 'modified', boundary)
get_rnnt_logprobs_pruned(band, symbols, ranges, 0, boundary)
get_hat_logprobs_pruned(band, symbols, ranges, 0, boundary)
get_rnnt_logprobs_smoothed(lm, am, symbols, 0, 0.1, 0.1, boundary); rnnt_loss(logits, symbols, 0, boundary)
rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
rnnt_loss_smoothed(lm, am, symbols, 0, 0.1, 0.1, boundary); rnnt_loss_pruned(band, symbols, ranges, 0, boundary)
get_rnnt_prune_ranges(px.exp(), py.exp(), boundary, 2)
get_rnnt_prune_ranges_deprecated(px.exp(), py.exp(), boundary, 2); do_rnnt_pruning(am, lm, ranges)
pruned_ranges_to_lattice(ranges, lengths, symbols, band)
pruned_transducer_loss(lm, am, symbols, ints([2, 1]), lengths, torch.add, s_range=2)

align(log_probs, lengths, [[1, 2], [3]], blank=0); align(speech[None], [6], ['a ab'], lexicon, exact=True)
Decoder(hlg, word_bonus=0.5, boost={'ab': 1.0, 'ba': 1.0}, device=device)
decoder.__call__(speech[None], ints([6])); decoder.lattices(speech[None], ints([6]))
Decoder.from_lm(ngrams, tokens, lm_scale=0.5, boost={'ab': -1.0}, beam=8.0, max_active=20, device=device)
Decoder.from_grammar(['a ab', 'cab'], tokens, blank=0); compile_grammar(['a ab'], tokens); read_grammar(['a ab'])
Decoder(hlg, reject=2.0).__call__([speech]); tune(decoder, [speech], ['a ab'], lm_scales=[0.5], word_bonuses=[0.0, 1.0])
decoder.stream(); Decoder(hlg); decoder.stream().feed(speech); decoder.stream().finish(); decoding.nbest(2)
boosted(hlg, {'ba': 1.0}); lexicon_of(hlg); read_tokens(['<blk>', 'a']); SearchStream(topo, 20.0, 8.0, 1, 50)
search.feed(log_probs[0]); search.partial(True); search.finish()
decoding.oracle_errors('a cab'); decoding.rescored(MODEL, lm_scale=0.5, weight=0.5, nbest=2)
get_best_matching_stats(RaggedTensor([[1, 2, 3], [1, 2, 3]], device=device), floats, ints([1] * 6), 3, 1, 3, 2)
RnntDecodingConfig(4, 2, 8.0, 4, 3); RnntDecodingStream(topo); RnntDecodingStreams([RnntDecodingStream(topo)], config)
streams.get_contexts(); streams.advance(noise(2, 4)); advanced.terminate_and_flush_to_streams()
advanced.format_output([1, 1], True, noise(2, 4), pair.compose(streams.get_contexts()[0]))
transducer_search(lambda frame, rows, _: am[rows % 2, frame % 4], ints([2, 1]), 5, topo, max_states=4, max_contexts=3)
transducer_search(lambda frame, rows, _: am[rows % 2, frame], ints([2, 1]), 5, lm=ngrams, tokens=tokens, lm_scale=0.5)
"""
CALLS = [call.strip() for line in CALLS.splitlines() for call in line.split(";") if call]

COVERED_ELSEWHERE = {
    "tests/formats": "load save read_arpa read_openfst write_openfst to_dot Fsa.draw Fsa.from_str Fsa.from_openfst "
    "load_lm save_lm",
    "tests/cli": "save_grammar Tuning Tuning.plot",
    "tests/core": "SymbolTable SymbolTable.get SymbolTable.from_str SymbolTable.from_file SymbolTable.to_file",
    "tests/graphs": "Lexicon.from_file Lexicon.from_sentencepiece",
    "tests/ragged_tensors": "from_arrow from_awkward from_nested from_sparse_csr RaggedTensor.to_arrow "
    "RaggedTensor.to_awkward RaggedTensor.to_nested RaggedTensor.cuda RaggedTensor.pin_memory",
    # The methods that come from the table of rules, and so take torch's arguments.
    "tests/ragged_tensors/test_torch_functions.py": " ".join(
        f"RaggedTensor.{name}"
        for name, method in inspect.getmembers(ragged.RaggedTensor, inspect.isfunction)
        if not name.startswith("_") and list(inspect.signature(method).parameters) == ["self", "args", "kwargs"]
    ),
}
# Results and constants, which callers do not construct.
RECORDS = (
    "Alignment DecoderStream Decoding DeterminizeWeightPushingType Hypothesis NgramModel PartialResult Perplexity Span"
)
VIEWS = ("RaggedArc", "Sorted", "Structure", "TransducerLosses")  # Results whose methods only read what was checked.


def _model():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lm").write_text(ARPA.replace("zoo", "b"))
        return fsa.read_arpa(Path(folder, "lm"))


MODEL = _model()
HLG = fsa.compile_hlg(fsa.SymbolTable.from_str(TOKENS), MODEL)


@functools.cache
def _compiled(source):
    return compile(source if isinstance(source, str) else ast.Expression(source), "<call>", "eval")


class Samples(dict):
    """The names that calls are written in."""

    def __init__(self, seed, device):
        def noise(*shape):
            """Distinct, negative, and the same for one seed and shape."""
            count = torch.Size(shape).numel()
            steps = random.Random(seed).sample(range(1, max(256, 2 * count)), count)
            return torch.tensor([-step / 64 for step in steps], device=device).view(shape)

        def scored(text, **options):
            graph = from_text(text, device, **options)
            graph.scores = noise(graph.num_arcs) - 1
            return graph

        def layer(kind, *sizes, **options):
            torch.default_generator.manual_seed(seed)
            return kind(*sizes, **options, device=device).requires_grad_(False)

        super().__init__({name: getattr(fsa, name) for name in fsa.__all__}, torch=torch, device=device)
        self.update(noise=noise, scored=scored, layer=layer, spoken=spoken, ints=lambda data: ints(data, device))
        self.update(TOKENS=TOKENS, MODEL=MODEL, HLG=HLG)

    def __missing__(self, name):
        return eval(_compiled(SAMPLES[name]), self)


class Call:
    """One of CALLS. The object of a method is its argument `self`."""

    def __init__(self, text, seed, device):
        self.text, self.samples, tree = text, Samples(seed, device), ast.parse(text, mode="eval").body
        self.function, nodes = self._value(tree.func), tree.args
        if inspect.ismethod(self.function):
            self.function, nodes = self.function.__func__, [tree.func.value, *nodes]
        signature = inspect.signature(self.function)
        self.parameters = signature.parameters
        self._nodes = signature.bind(*nodes, **{each.arg: each.value for each in tree.keywords}).arguments
        self.defaults = {
            name: each.default
            for name, each in signature.parameters.items()
            if name not in self._nodes and isinstance(each.default, (int, float, str))
        }

    def _value(self, node):
        if isinstance(node, tuple):
            return tuple(map(self._value, node))
        return eval(_compiled(node), self.samples)

    def argument(self, name):
        return self.defaults[name] if name in self.defaults else self._value(self._nodes[name])

    def arguments(self):
        return {name: self.argument(name) for name in [*self.defaults, *self._nodes]}

    def __call__(self, arguments):
        torch.default_generator.manual_seed(0)
        return self.function(*arguments["fsas"]) if self.function is fsa.concat else self.function(**arguments)


def public_names():
    """Pairs of a name and its function, class or method."""
    found = {}
    for module in (fsa, ragged, ragged.nn):
        for name in module.__all__:
            if callable(item := getattr(module, name)):
                found[f"nn.{name}" if module is ragged.nn else name, item] = item
            for method, function in inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else ():
                is_ours = function.__module__.partition(".")[0] in ("fsa", "ragged") or method in vars(item)
                if is_ours and not method.startswith("_"):
                    found[f"{item.__name__}.{method}", function] = function
    return [(name, item) for (name, _), item in found.items()]
