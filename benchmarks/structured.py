"""Structured losses beside plain PyTorch, timed as in layers.py. `make bench` runs this."""

import torch
from layers import report, skewed
from torch.nn import functional

import fsa


def chain(transitions):
    """State 0 is the start, 1 + k follows tag k, and the last is final. Building it is part of our time."""
    count, tags = len(transitions), torch.arange(len(transitions))
    sources = torch.cat([0 * tags, tags.repeat_interleave(count) + 1, tags + 1])
    labels = torch.cat([tags.repeat(count + 1), 0 * tags - 1])
    scores = functional.pad(transitions.flatten(), (count, count))
    return fsa.Fsa.from_arcs(sources, labels % (count + 1) + 1, labels, scores)


def chain_variants(transitions, scores, lengths):
    def by_products():
        (alpha, *frames), moves = scores.unbind(1), transitions.exp()
        for t, frame in enumerate(frames, 1):
            top = alpha.detach().amax(1, keepdim=True)
            alpha = torch.where(t < lengths[:, None], ((alpha - top).exp() @ moves).log() + top + frame, alpha)
        return alpha.logsumexp(1)

    return {"products": by_products, "ours": lambda: fsa.dense_tot_scores(chain(transitions), scores, lengths)}


def chains(sizes, lengths):
    for count in sizes:
        shapes = (count, count), (len(lengths), int(lengths.max()), count)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        yield f"{count} states", 1, inputs, chain_variants(*inputs, lengths)


def crf():
    return chains((9, 45, 200), skewed(32))


def hmm():
    return chains((128, 512), torch.full((32,), 100))


def entropy():
    """That of CTC's alignments, against its whole lattice, and against the total for its time alone."""
    logits, lengths = torch.randn(8, 200, 30, requires_grad=True), [200] * 8
    graphs = fsa.ctc_graph(torch.randint(1, 30, (8, 40)).tolist())
    variants = {
        "lattice": lambda: fsa.entropy(fsa.intersect_dense(graphs, (logits.log_softmax(-1), lengths), float("inf"))),
        "total": lambda: fsa.dense_tot_scores(graphs, logits.log_softmax(-1), lengths),
        "ours": lambda: fsa.dense_entropy(graphs, logits.log_softmax(-1), lengths),
    }
    yield "8 x 200 frames", 1 / 3, [logits], variants


def tiny_ctc():
    logits, tokens = torch.randn(1, 50, 30, requires_grad=True), torch.randint(1, 30, (1, 10))
    listed, lengths, counts = tokens.tolist(), torch.tensor([50]), torch.tensor([10])
    graph = fsa.ctc_graph(listed)

    def torchs():
        return functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), tokens, lengths, counts, reduction="sum")

    def variants(graph_of):
        return {"torch": torchs, "ours": lambda: fsa.ctc_loss(graph_of(), (logits.log_softmax(-1), lengths))}

    yield "50 frames", 1 / 2, [logits], variants(lambda: graph)
    yield "50 frames, and its graph", 1 / 2, [logits], variants(lambda: fsa.ctc_graph(listed))


if __name__ == "__main__":
    report([crf, hmm, entropy, tiny_ctc], __doc__)
