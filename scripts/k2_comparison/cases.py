"""One function of a random generator for each name in k2. They keep clear of the differences in docs/k2.md."""

import torch

import _k2
import k2
import k2.sparse


def plain(value):
    """As JSON. An automaton is its exact states, arcs and attributes."""
    if isinstance(value, k2.Fsa):
        attributes = {name: plain(each) for name, each in value.named_tensor_attr()}
        return {"shape": str(value.arcs.shape()), "arcs": value.arcs.values()[:, :3].tolist(), **attributes}
    if isinstance(value, (tuple, list)):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value if isinstance(value, (int, float)) else str(value)


def ints(data):
    return torch.tensor(data, dtype=torch.int32)


def rows(rng, count, lowest=1, highest=4, longest=4):
    return [[rng.randint(lowest, highest) for _ in range(rng.randint(0, longest))] for _ in range(count)]


def graph(rng, cyclic=False, labels=(0, 1, 2), aux="plain", to_start=True):
    final, lines = rng.randint(1, 6), []
    for i in range(rng.randint(1, 3 * final)):
        source = rng.randrange(final)
        dest = final if i == 0 else rng.randint(int(not to_start) if cyclic else source + 1, final)
        lines.append((source, dest, -1 if dest == final else rng.choice(labels), -rng.randrange(1, 9999) / 2048))
    lines.sort(key=lambda line: line[0])
    fsa = k2.Fsa.from_str("".join("{} {} {} {}\n".format(*line) for line in lines) + str(final))
    fsa.scores = fsa.scores.clone()
    if aux == "plain":
        fsa.aux_labels = ints([-1 if line[2] == -1 else rng.choice(labels) for line in lines])
    elif aux == "ragged":
        fsa.aux_labels = k2.RaggedTensor(rows(rng, len(lines)), dtype=torch.int32)
    fsa.weights = torch.arange(float(len(lines)))
    return fsa


def batch(rng, count=None, **options):
    return k2.create_fsa_vec([graph(rng, **options) for _ in range(count or rng.randint(1, 3))])


def either(rng, **options):
    return rng.choice([graph, batch])(rng, cyclic=rng.random() < 0.5, **options)


def lattices(rng, count=2, **options):
    while True:
        fsas = k2.connect(batch(rng, count, **options))
        if all(fsas[i].num_arcs for i in range(count)):
            return fsas


def paths(fsas, *names):
    """Each member's sorted (labels, attributes, score), for algorithms whose numbering is free."""
    if len(fsas.shape) == 3:
        return [paths(fsas[i], *names) for i in range(fsas.shape[0])]
    arcs, scores = fsas.arcs.values()[:, :3].tolist(), fsas.scores.tolist()
    columns = [getattr(fsas, name).tolist() for name in ("labels", *names)]

    def walk(state):
        for i, (source, dest, label) in enumerate(arcs):
            if source == state:
                yield from ([i, *rest] for rest in ([[]] if label == -1 else walk(dest)))

    def spelled(column, path):
        return [x for i in path for x in (column[i] if isinstance(column[i], list) else [column[i]]) if x > 0]

    return sorted([*(spelled(column, path) for column in columns), sum(scores[i] for i in path)] for path in walk(0))


def best_paths(fsas):
    return [sorted({tuple(labels): score for labels, score in member}.items()) for member in paths(fsas)]


def with_gradient(leaf, output):
    weights = torch.arange(1, output.numel() + 1).view(output.shape)
    return output, torch.autograd.grad((output * weights).sum(), leaf)


def scored(method):
    def case(rng):
        fsas = lattices(rng).requires_grad_(True)
        return with_gradient(fsas.scores, getattr(fsas, method)(True, rng.random() < 0.7))

    return case


def closure(rng):
    result = k2.closure(graph(rng, cyclic=True, to_start=False))
    result.aux_labels = result.aux_labels.clamp(min=0)  # k2 sometimes leaves a -1 on an epsilon.
    return result


def frames(rng, count=2):
    log_probs = torch.tensor([rng.gauss(0, 1) for _ in range(count * 12)]).view(count, 4, 3).log_softmax(-1)
    durations = sorted((rng.randint(1, 4) for _ in range(count)), reverse=True)
    return log_probs, k2.DenseFsaVec(log_probs, ints([[i, 0, duration] for i, duration in enumerate(durations)]))


def edited(target, edit):
    edit(target)
    return target


def alignment(rng):
    refs, hyps = k2.levenshtein_graph(rows(rng, 2)), k2.levenshtein_graph(rows(rng, 3))
    result = k2.levenshtein_alignment(refs, hyps, ints([0, 1, 1]), True)
    return (
        result.get_tot_scores(True, False),
        paths(result, "ref_labels", "hyp_labels")[0][0][1:3],
        sorted(hyps.as_dict())[:3],
    )


def matching_stats(rng):
    utterances = [[[*row, 5] for row in rows(rng, rng.randint(2, 4), highest=2)] for _ in range(2)]
    counts = ints([int(i % 2 == 0) for each in utterances for i, row in enumerate(each) for _ in row])
    scores = counts * torch.arange(float(len(counts)))
    return k2.get_best_matching_stats(k2.RaggedTensor(utterances), scores, counts, 5, 1, 5, 3)


def nbest(rng):
    found = k2.Nbest.from_lattice(lattices(rng, aux=rng.choice(["plain", "ragged"])), 11)
    return (
        found.shape,
        sorted(paths(found.fsa, "aux_labels")),
        found.top_k(1).fsa.arcs,
        found.build_levenshtein_graphs().num_arcs,
    )


def mwer(rng):
    fsas = lattices(rng)
    scores = fsas.scores.clone().requires_grad_()
    fsas.scores = scores + 0
    return with_gradient(scores, k2.mwer_loss(fsas, rows(rng, 2), num_paths=11, temperature=2.0))


def rescoring(rng):
    fsas = lattices(rng)
    fsas.lm_scores = fsas.scores / 2
    lm = k2.arc_sort(k2.add_epsilon_self_loops(k2.Fsa.from_str("0 0 1 -1\n0 1 2 -2\n1 0 1 -3\n1 2 -1 0\n2")))
    return paths(k2.nbest.whole_lattice_rescoring(fsas, k2.create_fsa_vec([lm])), "aux_labels")


def through_arc_map(rng):
    fsa = graph(rng).requires_grad_(True)
    result = k2.utils.fsa_from_unary_function_tensor(fsa, *_k2.arc_sort(fsa.arcs))
    return result, with_gradient(fsa.scores, result.scores)


def through_ragged_map(rng):
    fsa = k2.connect(graph(rng))
    arcs, arc_map = _k2.remove_epsilon(fsa.arcs, fsa.properties)
    return k2.utils.fsa_from_unary_function_ragged(fsa, arcs, arc_map)


def expanded_beside_aux_labels(rng):
    fsas = either(rng)
    fsas.words = k2.RaggedTensor(rows(rng, fsas.num_arcs), dtype=torch.int32)
    return k2.expand_ragged_attributes(fsas)


def sparse(rng):
    columns = [ints([rng.randint(lowest, 2) for _ in range(6)]) for lowest in (0, -1)]
    matrix = k2.create_sparse(*columns, torch.arange(-3.0, 3.0), size=(3, 3), min_col_index=0)
    return matrix.to_dense(), k2.sparse.abs(matrix.coalesce()).to_dense()


def transducer(rng):
    return k2.linear_fst(labels := rows(rng, 3, lowest=0), [[rng.randint(0, 3) for _ in row] for row in labels])


def acceptors(rng, count=None, **options):
    return k2.arc_sort(batch(rng, count, aux=None, **options))


def intersection(rng):
    """With epsilons on one side at most, or with 0 as an ordinary label."""
    special = rng.random() < 0.6
    alphabets = rng.sample([(0, 1, 2), (1, 2), (1,)], 2) if special else [(0, 1)] * 2
    return k2.intersect(*(acceptors(rng, 2, labels=labels, cyclic=True) for labels in alphabets), special, True)


def scored_transducer(rng):
    fsts = transducer(rng)
    scores = torch.tensor([rng.random() for _ in range(fsts.num_arcs)], requires_grad=True)
    fsts.scores = scores + 0
    result = k2.linear_fst_with_self_loops(fsts)
    return result, with_gradient(scores, result.scores)


def indexes(rng, size):
    return ints([rng.randint(-1, size - 1) for _ in range(5)])


CASES = {
    "add_epsilon_self_loops": lambda r: k2.add_epsilon_self_loops(either(r), True),
    "arc_sort": lambda r: k2.arc_sort(graph(r, labels=range(9999), cyclic=True), True)[0].arcs.values()[:, :3],
    "cat": lambda r: k2.cat([batch(r), batch(r)]),
    "closure": closure,
    "compose, numbering": lambda r: k2.compose(
        k2.arc_sort(batch(r, 2, cyclic=True).invert()).invert(), acceptors(r, 2, labels=(1, 2), cyclic=True)
    ),
    "compose, unsorted": lambda r: k2.compose(batch(r, 2, cyclic=True), acceptors(r, 2, cyclic=True), False),
    "compose": lambda r: paths(
        k2.compose(batch(r, 2, labels=(1, 2)), k2.arc_sort(batch(r, 2)), inner_labels="inner"), "aux_labels", "inner"
    ),
    "compose_arc_maps": lambda r: k2.compose_arc_maps(indexes(r, 9), indexes(r, 5)),
    "connect": lambda r: k2.connect(batch(r)),
    "convert_attr_to_ragged_": lambda r: graph(r).convert_attr_to_ragged_("aux_labels", r.random() < 0.5),
    "convert_dense_to_fsa_vec": lambda r: k2.convert_dense_to_fsa_vec(frames(r)[1]),
    "create_fsa_vec, from_dict": lambda r: k2.Fsa.from_dict(batch(r, aux="ragged").as_dict()),
    "create_sparse, sparse.abs": sparse,
    "ctc_graph": lambda r: k2.ctc_graph(rows(r, 3), r.random() < 0.5),
    "ctc_topo": lambda r: k2.ctc_topo(r.randint(1, 6), r.random() < 0.5),
    "DenseFsaVec": lambda r: (lambda d: (d.scores, d.duration, d.dense_fsa_vec.shape()))(frames(r)[1]),
    "determinize": lambda r: paths(k2.determinize(lattices(r, labels=(1, 2))[0]), "aux_labels"),
    "expand_ragged_attributes": lambda r: k2.expand_ragged_attributes(either(r, aux="ragged"), True),
    "expand_ragged_attributes, plain aux_labels": expanded_beside_aux_labels,
    "from_str, whole floats": lambda r: k2.Fsa.from_str(f"0 1 1 {r.randint(0, 99)}.0 1\n1 2 -1 -1e0 0\n2", False),
    "from_openfst, no costs": lambda r: k2.to_str(k2.Fsa.from_openfst(f"0 1 {r.randint(0, 9)} 3\n1", acceptor=False)),
    "from_openfst": lambda r: k2.Fsa.from_openfst(k2.to_str(lattices(r)[0], True), acceptor=False),
    "fsa_from_unary_function_ragged": through_ragged_map,
    "fsa_from_unary_function_tensor": through_arc_map,
    "get_arc_post": scored("get_arc_post"),
    "get_backward_scores": scored("get_backward_scores"),
    "get_best_matching_stats": matching_stats,
    "get_forward_scores": scored("get_forward_scores"),
    "get_lattice, one_best_decoding, get_aux_labels": lambda r: k2.get_aux_labels(
        k2.one_best_decoding(k2.get_lattice(frames(r)[0], ints([4, 3]), k2.ctc_topo(2)))
    ),
    "get_tot_scores": scored("get_tot_scores"),
    "index_add": lambda r: edited(torch.ones(4), lambda out: k2.index_add(indexes(r, 4), torch.arange(5.0), out)),
    "index_fsa": lambda r: k2.index_fsa(batch(r, 3, aux="ragged"), indexes(r, 3)),
    "index_select": lambda r: k2.index_select(torch.arange(4.0), indexes(r, 4), 7),
    "intersect": intersection,
    "intersect_dense": lambda r: paths(k2.intersect_dense(acceptors(r, 2, cyclic=True), frames(r)[1], 1e3)),
    "intersect_dense_pruned": lambda r: paths(
        k2.intersect_dense_pruned(acceptors(r, 1, cyclic=True), frames(r)[1], 1e3, 1e3, 1, 1000)
    ),
    "intersect_device": lambda r: paths(k2.intersect_device(acceptors(r, 2), batch(r, 3), ints([1, 0, 1]))),
    "invert": lambda r: k2.invert(either(r, aux=r.choice(["plain", "ragged"])), True),
    "is_rand_equivalent": lambda r: (
        lambda f: [k2.is_rand_equivalent(f, g, False) for g in (k2.remove_epsilon(f), lattices(r)[0])]
    )(lattices(r)[0]),
    "levenshtein_alignment": alignment,
    "levenshtein_graph": lambda r: k2.levenshtein_graph(rows(r, 3), -r.random()),
    "linear_fsa": lambda r: k2.linear_fsa(rows(r, 3)),
    "linear_fsa_with_self_loops": lambda r: k2.linear_fsa_with_self_loops(transducer(r)),
    "linear_fst": transducer,
    "linear_fst_with_self_loops": scored_transducer,
    "mwer_loss": mwer,
    "Nbest": nbest,
    "properties, properties_to_str": lambda r: k2.properties_to_str(either(r).properties),
    "prune_on_arc_post": lambda r: k2.prune_on_arc_post(lattices(r), r.random() * 0.7, True),
    "random_paths": lambda r: k2.random_paths(batch(r), True, r.randint(1, 9)),
    "remove_epsilon": lambda r: k2.remove_epsilon(lattices(r, aux=r.choice(["plain", "ragged"]))),
    "remove_epsilon, unconnected": lambda r: best_paths(k2.remove_epsilon(batch(r))),
    "remove_epsilon_and_add_self_loops": lambda r: k2.remove_epsilon_and_add_self_loops(lattices(r)),
    "remove_epsilon_self_loops": lambda r: k2.remove_epsilon_self_loops(either(r)),
    "rename_tensor_attribute_": lambda r: graph(r).rename_tensor_attribute_(
        r.choice(["labels", "scores", "aux_labels", "weights"]), "other"
    ),
    "replace_fsa": lambda r: k2.replace_fsa(batch(r, 2, cyclic=True), either(r, aux=None, labels=(1, 2, 3)), 2, True),
    "reverse": lambda r: k2.reverse(either(r)),
    "set_scores_stochastic_": lambda r: edited(graph(r), lambda fsa: fsa.set_scores_stochastic_(fsa.weights / 3)),
    "shortest_path": lambda r: k2.shortest_path(batch(r, aux="ragged"), True),
    "simple_ragged_index_select": lambda r: k2.simple_ragged_index_select(
        ints([0, 0, 0, 5]), k2.RaggedTensor([[*row, r.randint(2, 3)] for row in rows(r, 3, 0, 2)])
    ),
    "SymbolTable": lambda r: edited(
        k2.SymbolTable.from_str("<blk> 0\nb 4"), lambda t: t.add("a", r.randint(5, 9))
    ).to_str(),
    "to_str, to_str_simple": lambda r: [show(graph(r, aux="ragged")) for show in (k2.to_str, k2.to_str_simple)],
    "to_tensor": lambda r: k2.to_tensor(either(r)),
    "top_sort": lambda r: k2.top_sort(k2.connect(k2.reverse(batch(r)))),
    "trivial_graph": lambda r: k2.trivial_graph(r.randint(0, 6)),
    "union": lambda r: k2.union(batch(r, cyclic=True)),
    "whole_lattice_rescoring": rescoring,
}
