"""Transducers by their definition: a list of every path, and torch's own log-softmax."""

import itertools
import math

import torch

TYPES = ["regular", "modified", "constrained"]


def noise(seed, *shape, device, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype).to(device).requires_grad_()


def batch(seed, device, lengths=((3, 4), (2, 3), (0, 2)), classes=5):
    """lm, am, symbols and boundary, for (symbols, frames) of each utterance."""
    most_symbols, most_frames = map(max, zip(*lengths))
    lm = noise(seed, len(lengths), most_symbols + 1, classes, device=device)
    am = noise(seed + 1000, len(lengths), most_frames, classes, device=device)
    symbols = torch.randint(classes, (len(lengths), most_symbols), generator=torch.Generator().manual_seed(seed))
    return lm, am, symbols.to(device), torch.tensor([[0, 0, *each] for each in lengths], device=device)


def paths(box, regular):
    """Lists of (s, t, emits)."""
    s_begin, t_begin, s_end, t_end = box
    steps = t_end - t_begin + (s_end - s_begin if regular else 0)
    for emitting in itertools.combinations(range(steps), s_end - s_begin):
        s, t, path = s_begin, t_begin, []
        for step in range(steps):
            path.append((s, t, step in emitting))
            s, t = s + (step in emitting), t + (step not in emitting or not regular)
        yield path


def log_sum(scores, like):
    zero = like.new_zeros(())
    return torch.stack([zero + score for score in scores]).logsumexp(0) if scores else zero - math.inf


def losses(log_probs, symbols, blank, boundary, rnnt_type="regular", delay_penalty=0.0, ranges=None):
    """[utterance], from log-probabilities [utterance][frame][position][class]."""

    def score(b, s, t, emits):
        if not emits:
            return log_probs[b, t, s, blank]
        penalty = delay_penalty * ((int(boundary[b, 3]) - 1) / 2 - t)
        forced = log_probs[b, t, s + 1, blank] if rnnt_type == "constrained" else 0
        return log_probs[b, t, s, symbols[b, s]] + penalty + forced

    def allowed(b, s, t, emits):
        needed = {s, s + 1} if emits and rnnt_type == "constrained" else {s}
        return t < boundary[b, 3] and (ranges is None or needed <= set(ranges[b, t].tolist()))

    found = []
    for b, box in enumerate(boundary.tolist()):
        kept = [path for path in paths(box, rnnt_type == "regular") if all(allowed(b, *step) for step in path)]
        found.append(-log_sum([sum(score(b, *step) for step in path) for path in kept], log_probs))
    return torch.stack(found)


def joined(lm, am):
    return am[:, :, None] + lm[:, None]


def within(logits, ranges):
    return logits.gather(2, ranges[..., None].expand(-1, -1, -1, logits.shape[3]))


def hat(logits):
    logsigmoid = torch.nn.functional.logsigmoid
    return torch.cat([logsigmoid(logits[..., :1]), logsigmoid(-logits[..., :1]) + logits[..., 1:].log_softmax(-1)], -1)


def smoothed(lm, am, lm_scale, am_scale):
    unigram = lm.softmax(-1).mean((0, 1))
    mixed = (1 - lm_scale - am_scale) * joined(lm, am).log_softmax(-1) + lm_scale * lm.log_softmax(-1)[:, None]
    return mixed + am_scale * (am + unigram.log()).log_softmax(-1)[:, :, None]


def assert_same_with_gradients(found, expected, inputs, **tolerances):
    """Each finite entry gets a weight of its own."""
    torch.testing.assert_close(found, expected.to(found.dtype), **tolerances)
    finite = expected.isfinite()
    weights = torch.linspace(0.5, 1.5, int(finite.sum()), device=found.device)
    grads = [torch.autograd.grad((x[finite] * weights).sum(), inputs, retain_graph=True) for x in (found, expected)]
    torch.testing.assert_close(*grads, **tolerances)
