"""The reference workloads, written against k2's API so that either library can run them.

    python benchmarks/workloads.py --lib fsa decode lattice     # one JSON line per workload

Each line holds the median seconds, the peak memory that the job added, and a
`check` value that must agree between libraries. Runs on Python 3.9 and later.
FSA_SPEECH names the folder of data that docs/performance.md describes.
"""

import argparse
import gzip
import importlib
import json
import math
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

SPEECH = Path(os.environ.get("FSA_SPEECH", Path(__file__).resolve().parents[2] / "shared" / "speech"))
CACHE = Path(os.environ.get("WORKLOADS_CACHE", Path(tempfile.gettempdir()) / "fsa-workloads"))
TOKENS = {s: int(i) for s, i in map(str.split, (SPEECH / "tokens.txt").read_text().splitlines())}
LM_SCALE = 0.7


def read_arpa(name):
    """Yield (words, score, back-off score) in natural logs."""
    order = 0
    with gzip.open(SPEECH / f"{name}.arpa.gz", "rt") as lines:
        for line in lines:
            fields = line.split()
            if line.startswith("\\"):
                order = int(line[1]) if line[1].isdigit() else 0
            elif order and fields:
                backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
                yield tuple(fields[1 : order + 1]), float(fields[0]) * math.log(10), backoff * math.log(10)


def grammar_and_lexicon_text(name):
    """Return (words, G, L): G and L in OpenFst text, with #0 marking back-off arcs."""
    spellable = re.compile(r"[a-z']+|</?s>").fullmatch
    ngrams = [n for n in read_arpa(name) if all(map(spellable, n[0]))]
    words = ["<eps>"] + [n[0][0] for n in ngrams if len(n[0]) == 1 and n[0][0][0] != "<"] + ["#0"]
    ids = {w: i for i, w in enumerate(words)}
    states = {("<s>",): 0, (): 1}
    for ngram, _, _ in ngrams:
        states.setdefault(ngram[:-1], len(states))
    backoffs = {ngram: backoff for ngram, _, backoff in ngrams}

    def land(history):
        score = 0.0
        while history not in states:
            score += backoffs.get(history, 0.0)
            history = history[1:]
        return states[history], score

    g = []
    for history, state in states.items():
        if history:
            dest, score = land(history[1:])
            g.append(f"{state} {dest} {ids['#0']} 0 {-(backoffs[history] + score):.5f}")
    for ngram, score, _ in ngrams:
        if ngram[-1] == "</s>":
            g.append(f"{states[ngram[:-1]]} {-score:.5f}")
        elif ngram[-1] != "<s>":
            dest, rest = land(ngram[-2:])
            g.append(f"{states[ngram[:-1]]} {dest} {ids[ngram[-1]]} {ids[ngram[-1]]} {-(score + rest):.5f}")

    lexicon, free = [f"0 0 {len(TOKENS)} {ids['#0']} 0"], 1
    for word in words[1:-1]:
        source = 0
        for position, letter in enumerate(word):
            lexicon.append(f"{source} {free} {TOKENS[letter]} {0 if position else ids[word]} 0")
            source, free = free, free + 1
        lexicon.append(f"{source} 0 {TOKENS['|']} 0 0")
    return words, "\n".join(g), "\n".join([*lexicon, "0 0"])


def compile_hlg(k2, words, g_text, l_text):
    """The textbook recipe: H o rmeps(det(L o G))."""
    grammar = k2.arc_sort(k2.Fsa.from_openfst(g_text, acceptor=False))
    lexicon = k2.arc_sort(k2.Fsa.from_openfst(l_text, acceptor=False))
    lg = k2.connect(k2.determinize(k2.connect(k2.compose(lexicon, grammar))))
    labels = lg.labels.clone()
    labels[labels >= len(TOKENS)] = 0
    lg.labels = labels
    lg.aux_labels.values[lg.aux_labels.values >= len(words) - 1] = 0
    lg = k2.connect(k2.remove_epsilon(lg))
    lg.aux_labels = lg.aux_labels.remove_values_eq(0)
    hlg = k2.compose(k2.ctc_topo(len(TOKENS) - 1), k2.arc_sort(lg), inner_labels="tokens")
    return k2.arc_sort(k2.connect(hlg))


def cached_hlg(k2, name):
    """One graph for every library: whichever runs first compiles it."""
    path = CACHE / f"hlg-{name}.npz"
    if not path.exists():
        words, g_text, l_text = grammar_and_lexicon_text(name)
        hlg = compile_hlg(k2, words, g_text, l_text)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            words=words,
            arcs=hlg.as_dict()["arcs"].numpy(),
            splits=hlg.aux_labels.shape.row_splits(1).numpy(),
            values=hlg.aux_labels.values.numpy(),
        )
    saved = np.load(path)
    arcs, splits, values = (torch.from_numpy(saved[k]) for k in ("arcs", "splits", "values"))
    shape = k2.ragged.create_ragged_shape2(row_splits=splits, cached_tot_size=len(values))
    return list(saved["words"]), k2.Fsa(arcs, aux_labels=k2.RaggedTensor(shape, values))


def read_speech(folder):
    """Return [(log-probs, reference words)], longest first."""
    text = dict(line.split(" ", 1) for line in (folder / "text").read_text().splitlines())
    emissions = np.load(folder / "emissions.npz")
    return sorted(((torch.from_numpy(emissions[u]).float(), text[u].split()) for u in text), key=lambda p: -len(p[0]))


def word_errors(reference, hypothesis):
    row = list(range(len(hypothesis) + 1))
    for i, word in enumerate(reference, 1):
        previous, row = row, [i]
        for j, guess in enumerate(hypothesis, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (word != guess)))
    return row[-1]


def segments(lengths):
    return torch.tensor([[i, 0, n] for i, n in enumerate(lengths)], dtype=torch.int32)


def noise(device, *shape):
    return torch.from_numpy(np.random.RandomState(0).randn(*shape).astype("float32")).to(device)


def ctc_batch(device):
    lengths = list(range(500, 244, -8))
    rng = np.random.RandomState(1)
    return noise(device, 32, 500, 500).log_softmax(-1), lengths, [rng.randint(1, 500, n // 5).tolist() for n in lengths]


def ctc(k2, args):
    """CTC loss and gradient through general graphs, graph building included: 32 x <=500 frames, 500 tokens."""
    log_probs, lengths, targets = ctc_batch(args.device)

    def job():
        x = log_probs.detach().requires_grad_()
        graphs = k2.ctc_graph(targets, device=args.device)
        loss = k2.ctc_loss(graphs, k2.DenseFsaVec(x, segments(lengths)), output_beam=1000.0, reduction="sum")
        loss.backward()
        return loss.item()

    return job


def torch_ctc(_, args):
    """The same loss through PyTorch's special-purpose kernel."""
    log_probs, lengths, targets = ctc_batch(args.device)
    flat = torch.tensor([token for row in targets for token in row], device=args.device)

    def job():
        x = log_probs.detach().requires_grad_()
        loss = torch.nn.functional.ctc_loss(x.transpose(0, 1), flat, lengths, list(map(len, targets)), reduction="sum")
        loss.backward()
        return loss.item()

    return job


def denominator(k2, device):
    with gzip.open(SPEECH / "wsj-denominator.fst.txt.gz", "rt") as text:
        return k2.create_fsa_vec([k2.arc_sort(k2.Fsa.from_openfst(text.read(), acceptor=False))]).to(device)


def lattice_total(k2, graph, log_probs):
    batch, frames, _ = log_probs.shape
    graphs = k2.index_fsa(graph, torch.zeros(batch, dtype=torch.int32, device=log_probs.device))
    dense = k2.DenseFsaVec(log_probs, segments([frames] * batch))
    lattices = k2.intersect_dense(graphs, dense, output_beam=1000.0)
    total = lattices.get_tot_scores(log_semiring=True, use_double_scores=True).sum()
    total.backward()
    return total.item()


def lattice(k2, args):
    """A whole lattice, its total and its gradient: a real LF-MMI denominator graph, 4 x 100 frames."""
    graph, log_probs = denominator(k2, args.device), noise(args.device, 4, 100, 85).log_softmax(-1)
    return lambda: lattice_total(k2, graph, log_probs.detach().requires_grad_())


def mmi(k2, args):
    """Only the total and gradient, 16 x 100 frames. k2 has to build lattices, so it gets four at a time."""
    graph, log_probs = denominator(k2, args.device), noise(args.device, 16, 100, 85).log_softmax(-1)

    def job():
        x = log_probs.detach().requires_grad_()
        if args.lib == "k2":
            return sum(lattice_total(k2, graph, part) for part in x.split(4))
        total = k2.dense_tot_scores(graph, k2.DenseFsaVec(x, segments([100] * 16))).sum()
        total.backward()
        return total.item()

    return job


def hlg(k2, args):
    """Compile the decoding graph from OpenFst text by the textbook recipe; the check is its arcs, and may be lower."""
    texts = grammar_and_lexicon_text(args.lm)
    return lambda: compile_hlg(k2, *texts).num_arcs


def decode(k2, args):
    """Lattices and best paths for real speech in batches of 25; the check is the word error rate in percent."""
    words, graph = cached_hlg(k2, args.lm)
    graph.scores = graph.scores * LM_SCALE
    graph = k2.create_fsa_vec([k2.arc_sort(graph)]).to(args.device)
    speech = read_speech(args.speech)

    def job():
        errors = 0
        for start in range(0, len(speech), 25):
            emissions, references = zip(*speech[start : start + 25])
            padded = torch.nn.utils.rnn.pad_sequence(emissions, batch_first=True).to(args.device)
            dense = k2.DenseFsaVec(padded, segments(map(len, emissions)))
            lattice = k2.intersect_dense_pruned(graph, dense, 20.0, 8.0, 30, 10000)
            best = k2.get_aux_labels(k2.shortest_path(lattice, use_double_scores=True))
            errors += sum(word_errors(r, [words[i] for i in h]) for r, h in zip(references, best))
        return 100 * errors / sum(len(r) for _, r in speech)

    return job


def rnnt(k2, args):
    """Pruned transducer loss and gradient, with an additive joiner: 16 x 400 frames, 100 symbols, 500 tokens."""
    am, lm = noise(args.device, 16, 400, 500), noise(args.device, 16, 101, 500).flip(0)
    symbols = torch.from_numpy(np.random.RandomState(1).randint(1, 500, (16, 100))).to(args.device)
    boundary = torch.tensor([[0, 0, 100 - 2 * i, 400 - 8 * i] for i in range(16)], device=args.device)

    def job():
        a, b = am.detach().requires_grad_(), lm.detach().requires_grad_()
        simple, (px, py) = k2.rnnt_loss_smoothed(
            b,
            a,
            symbols,
            0,
            lm_only_scale=0.25,
            am_only_scale=0.0,
            boundary=boundary,
            reduction="sum",
            return_grad=True,
        )
        ranges = k2.get_rnnt_prune_ranges(px, py, boundary, 5)
        am_pruned, lm_pruned = k2.do_rnnt_pruning(a, b, ranges)
        pruned = k2.rnnt_loss_pruned(am_pruned + lm_pruned, symbols, ranges, 0, boundary, reduction="sum")
        (simple + pruned).backward()
        return simple.item()

    return job


def ragged(k2, args):
    """Sum, logsumexp, argmax, sort, gather and concatenate over 200,000 rows of skewed length."""
    sizes = np.minimum(np.random.RandomState(2).zipf(1.7, 200_000) - 1, 5000)
    splits = torch.from_numpy(np.concatenate([[0], sizes.cumsum()])).int().to(args.device)
    values = noise(args.device, int(sizes.sum()))
    order = torch.from_numpy(np.random.RandomState(3).permutation(len(sizes))).int().to(args.device)

    def job():
        shape = k2.ragged.create_ragged_shape2(row_splits=splits, cached_tot_size=len(values))
        r = k2.RaggedTensor(shape, values.clone())
        r.sum(), r.logsumexp(), r.argmax(), r.index(order, axis=0), k2.ragged.cat([r, r], axis=1)
        r.sort_()
        return r.values[::1000].double().sum().item()

    return job


WORKLOADS = {f.__name__: f for f in (ctc, torch_ctc, lattice, mmi, hlg, decode, rnnt, ragged)}


def megabytes(field):
    return int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(job, repeats, device):
    Path("/proc/self/clear_refs").write_text("5")  # restart the peak-memory counter
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
    before, seconds = megabytes("VmRSS"), []
    for _ in range(repeats):
        start = time.perf_counter()
        check = job()  # ends in a read of the result, which waits for the device
        seconds.append(time.perf_counter() - start)
    peak = megabytes("VmHWM") - before if device == "cpu" else torch.cuda.max_memory_allocated() / 2**20
    return {"seconds": round(statistics.median(seconds), 6), "peak_mb": round(peak), "check": round(check, 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    parser.add_argument("--lib", default="fsa", choices=["fsa", "k2"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--lm", default="en-20k", choices=["en-20k", "en-72k"], help="for `hlg` and `decode`")
    parser.add_argument("--speech", type=Path, default=SPEECH, help="for `decode`")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    library = importlib.import_module(args.lib)
    for name in args.names:
        result = measure(WORKLOADS[name](library, args), args.repeats, args.device)
        print(json.dumps({"workload": name, "lib": args.lib, **result}), flush=True)


if __name__ == "__main__":
    main()
