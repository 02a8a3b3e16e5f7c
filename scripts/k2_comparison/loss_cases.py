"""The losses, called as recipes call them. Each case gives values and gradients."""

import warnings

import torch

import k2

CLASSES = 6


def with_gradients(result, *inputs):
    """Each entry of the result has its own weight in the gradient."""
    weights = torch.linspace(1, 2, result.numel(), dtype=result.dtype).view(result.shape)
    return [result, str(result.dtype), *torch.autograd.grad(result, inputs, weights, retain_graph=True)]


def reduction(rng):
    return rng.choice(["none", "mean", "sum"])


def utterances(rng, count=3):
    """Log-probabilities, their segments with the longest first, and transcripts that fit them."""
    durations = sorted((rng.randint(7, 11) for _ in range(count)), reverse=True)
    order = rng.sample(range(count), count)
    segments = torch.tensor([[i, rng.randint(0, 2), size] for i, size in zip(order, durations)], dtype=torch.int32)
    log_probs = torch.randn(count, 12, CLASSES).log_softmax(-1).requires_grad_()
    transcripts = [[rng.randrange(1, CLASSES) for _ in range(rng.randint(1, 3))] for _ in range(count)]
    return log_probs, k2.DenseFsaVec(log_probs, segments, allow_truncate=2), transcripts


def composed(transcripts, modified, marked):
    """As icefall's graph compilers do it."""
    topology = k2.arc_sort(k2.ctc_topo(CLASSES - 1, modified))
    if marked:
        topology._is_repeat_token_ = topology.labels != topology.aux_labels
    looped = k2.arc_sort(k2.add_epsilon_self_loops(k2.linear_fsa(transcripts)))
    return k2.compose(topology, looped, treat_epsilons_specially=False)


def ctc(rng):
    log_probs, dense, transcripts = utterances(rng)
    modified, kind = rng.random() < 0.3, rng.choice(["direct", "composed", "marked"])
    graphs = (
        k2.ctc_graph(transcripts, modified) if kind == "direct" else composed(transcripts, modified, kind == "marked")
    )
    scores = torch.randn(CLASSES + 1).requires_grad_()
    graphs.scores = scores[graphs.labels.long()]  # By label, since the order of arcs is free.
    fixed = {"output_beam": 1000.0, "reduction": reduction(rng), "use_double_scores": rng.random() < 0.5}
    varying = {"delay_penalty": rng.choice([0.0, 0.15]), "target_lengths": torch.tensor([*map(len, transcripts)])}
    if rng.random() < 0.5:
        loss = k2.CtcLoss(**fixed)(graphs, dense, **varying)
    else:
        loss = k2.ctc_loss(decoding_graph=graphs, dense_fsa_vec=dense, **fixed, **varying)
    return with_gradients(loss, log_probs, scores)


def ctc_without_a_path(rng):
    log_probs, dense, transcripts = utterances(rng)
    transcripts[rng.randrange(3)] = [1] * 9
    return with_gradients(k2.ctc_loss(k2.ctc_graph(transcripts), dense, 1000.0, reduction="none"), log_probs)


def transducer(rng, count=3):
    """lm, am, and the keyword arguments that all the functions share."""
    symbols, frames = rng.randint(2, 5), rng.randint(6, 9)
    dtype, blank = rng.choice([torch.float32, torch.float64]), rng.choice([0, CLASSES - 1])
    lm, am = (torch.randn(count, rows, CLASSES, dtype=dtype).requires_grad_() for rows in (symbols + 1, frames))
    ends = [[0, 0, rng.randint(1, symbols), rng.randint(symbols, frames)] for _ in range(count)]
    shared = {
        "symbols": torch.randint(1, CLASSES - 1, (count, symbols)),
        "termination_symbol": blank,
        "boundary": rng.choice([None, torch.tensor(ends)]),
        "rnnt_type": rng.choice(["regular", "modified", "constrained"]),
    }
    return lm, am, shared


def loss_options(rng):
    return {"delay_penalty": rng.choice([0.0, 0.2]), "reduction": reduction(rng)}


def scales(rng):
    return {"lm_only_scale": rng.choice([0.0, 0.25]), "am_only_scale": rng.choice([0.0, 0.1])}


def full_loss(rng):
    lm, am, shared = transducer(rng)
    logits = (am[:, :, None] + lm[:, None]).tanh()
    return with_gradients(k2.rnnt_loss(logits=logits, **shared, **loss_options(rng)), lm, am)


def additive_loss(rng, function, **options):
    lm, am, shared = transducer(rng)
    loss, occupancies = function(lm=lm, am=am, **shared, **options, **loss_options(rng), return_grad=True)
    return [*with_gradients(loss, lm, am), *occupancies]


def sloping_band(rng, lm, am, shared):
    """Logits, and ranges that hold a path. Those of `get_rnnt_prune_ranges` would depend on how ties round."""
    count, frames, symbols = len(am), am.shape[1], lm.shape[1] - 1
    if shared["boundary"] is None:
        shared["boundary"] = torch.tensor([[0, 0, symbols, frames]] * count)
    width = rng.randint(2, symbols + 1)
    last = (shared["boundary"][:, 2:3] - width + 1).clamp(min=0)
    ranges = torch.minimum(torch.arange(frames), last)[:, :, None] + torch.arange(width)
    am_pruned, lm_pruned = k2.do_rnnt_pruning(am=am, lm=lm, ranges=ranges)
    return {"logits": (am_pruned + lm_pruned).tanh(), "ranges": ranges}


def pruned_loss(rng):
    lm, am, shared = transducer(rng)
    band = sloping_band(rng, lm, am, shared)
    return with_gradients(k2.rnnt_loss_pruned(**band, **shared, **loss_options(rng)), lm, am)


def arc_scores(rng):
    lm, am, shared = transducer(rng)
    results = [
        k2.get_rnnt_logprobs(lm=lm, am=am, **shared),
        k2.get_rnnt_logprobs_smoothed(lm=lm, am=am, **shared, **scales(rng)),
        k2.get_rnnt_logprobs_joint(logits=am[:, :, None] + lm[:, None], **shared),
        k2.get_rnnt_logprobs_pruned(**sloping_band(rng, lm, am, shared), **shared),
    ]
    return [[each.clamp(min=-1e10) for each in pair] for pair in results]


def grid(rng, count=2):
    symbols, frames = rng.randint(2, 5), rng.randint(6, 9)
    px = torch.randn(count, symbols, frames + rng.randint(0, 1)).requires_grad_()
    py = torch.randn(count, symbols + 1, frames).requires_grad_()
    boxes = [[rng.randint(0, 1), rng.randint(0, 1), rng.randint(1, symbols), frames - i] for i in range(count)]
    return px, py, rng.choice([None, torch.tensor(boxes)])


def recursion(rng):
    px, py, boundary = grid(rng)
    totals, occupancies = k2.mutual_information_recursion(px=px, py=py, boundary=boundary, return_grad=True)
    return [*with_gradients(totals, px, py), *occupancies]


def joint_recursion(rng):
    px, py, boundary = grid(rng)
    return with_gradients(k2.joint_mutual_information_recursion((px, px.sin()), (py, py.cos()), boundary), px, py)


def prune_ranges(rng, function):
    px, py, _ = grid(rng)
    boundary = torch.tensor([[0, 0, px.shape[1] - i, py.shape[2] - i] for i in range(len(px))])
    px, py = k2.mutual_information_recursion(px, py, boundary, return_grad=True)[1]
    px, py = ((each > 0) * (1 + torch.rand(each.shape)) for each in (px, py))  # Zero in padding, and with no ties.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(px_grad=px, py_grad=py, boundary=boundary, s_range=rng.randint(2, 7))


CASES = {
    "ctc_loss, CtcLoss": ctc,
    "ctc_loss, no path": ctc_without_a_path,
    "get_rnnt_logprobs and its forms": arc_scores,
    "get_rnnt_prune_ranges": lambda r: prune_ranges(r, k2.get_rnnt_prune_ranges),
    "get_rnnt_prune_ranges_deprecated": lambda r: prune_ranges(r, k2.get_rnnt_prune_ranges_deprecated),
    "joint_mutual_information_recursion": joint_recursion,
    "mutual_information_recursion": recursion,
    "rnnt_loss": full_loss,
    "rnnt_loss_pruned, do_rnnt_pruning": pruned_loss,
    "rnnt_loss_simple": lambda r: additive_loss(r, k2.rnnt_loss_simple),
    "rnnt_loss_smoothed": lambda r: additive_loss(r, k2.rnnt_loss_smoothed, **scales(r)),
    "swoosh": lambda r: [each(5 * torch.randn(3, 7)) for each in (k2.swoosh_l_forward, k2.swoosh_r_forward)],
}
