"""The workloads at any size, for scaling.py and gpu_marks.py. Each gives a job that waits for its result."""

import functools
import warnings

import numpy as np
import torch
import workloads
from workloads import LM_SCALE, SPEECH, noise

import fsa

FRAMES_PER_SECOND = 50


@functools.cache
def decoding_graph(device, lm="en-20k"):
    graph = workloads.cached_hlg(fsa, lm)[1]
    graph.scores = graph.scores * LM_SCALE
    return graph.to(device)


def speech(count, repeats=1):
    """So many utterances, each said `repeats` times over."""
    clips = [frames for frames, _ in workloads.read_speech(SPEECH)]
    return [clips[i % len(clips)].repeat(repeats, 1) for i in range(count)]


def decode(device, clips, lm="en-20k"):
    graph, padded = decoding_graph(device, lm), torch.nn.utils.rnn.pad_sequence(clips, batch_first=True).to(device)
    lengths = torch.tensor(list(map(len, clips)))
    return lambda: fsa.get_aux_labels(fsa.shortest_path(fsa.get_lattice(padded, lengths, graph)))


def decode_to_text(device, clips, lm="en-20k", compiled=True):
    """What a user of `Decoder` waits for: from the network's output on the device to strings on the host."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "skipped")  # Words that the tokens cannot spell.
        tokens, arpa = SPEECH / "tokens.txt", SPEECH / f"{lm}.arpa.gz"
        if compiled:
            decoder = fsa.Decoder(fsa.compile_hlg(tokens, arpa), device=device)
        else:
            decoder = fsa.Decoder.from_lm(arpa, tokens, device=device)
    padded, lengths = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True).to(device), list(map(len, clips))
    return lambda: [each.text for each in decoder(padded, lengths)]


def with_gradient(loss, *inputs):
    def job():
        total = loss(*(each.detach().requires_grad_() for each in inputs))
        total.backward()
        return total.item()

    return job


def ctc(device, batch=32, frames=500, library="fsa"):
    log_probs, lengths = noise(device, batch, frames, 500).log_softmax(-1), [frames] * batch
    targets = np.random.RandomState(1).randint(1, 500, (batch, frames // 5))
    if library == "torch":
        flat, sizes = torch.from_numpy(targets).to(device), [frames // 5] * batch
        return with_gradient(lambda x: torch.ctc_loss(x.transpose(0, 1), flat, lengths, sizes, reduction=2), log_probs)
    return with_gradient(
        lambda x: fsa.ctc_loss(fsa.ctc_graph(targets.tolist(), device=device), (x, lengths)), log_probs
    )


def mmi(device, batch=16, frames=100):
    graph, log_probs = workloads.denominator(fsa, device), noise(device, batch, frames, 85).log_softmax(-1)
    return with_gradient(lambda x: fsa.dense_tot_scores(graph, (x, [frames] * batch)).sum(), log_probs)


def lattice(device, batch=4, frames=100):
    graph, log_probs = workloads.denominator(fsa, device), noise(device, batch, frames, 85).log_softmax(-1)
    return lambda: workloads.lattice_total(fsa, graph, log_probs.detach().requires_grad_())


def pruned_rnnt(device, batch=16, frames=400):
    symbols = torch.from_numpy(np.random.RandomState(1).randint(1, 500, (batch, 100))).to(device)

    def loss(lm, am):
        return sum(fsa.pruned_transducer_loss(lm, am, symbols, [100] * batch, [frames] * batch, torch.add))

    return with_gradient(loss, noise(device, batch, 101, 500).flip(0), noise(device, batch, frames, 500))


def full_rnnt(device, batch=8, frames=200, library="fsa"):
    symbols = torch.from_numpy(np.random.RandomState(1).randint(1, 500, (batch, 50))).int().to(device)
    logits = noise(device, batch, frames, 51, 500)
    if library == "fsa":
        return with_gradient(lambda x: fsa.rnnt_loss(x, symbols, 0), logits)
    from torchaudio.functional import rnnt_loss

    lengths = [symbols.new_full((batch,), size) for size in (frames, 50)]
    return with_gradient(lambda x: rnnt_loss(x, symbols, *lengths, blank=0), logits)


def skewed_rows(device, count=200_000):
    sizes = np.minimum(np.random.RandomState(2).zipf(1.7, count) - 1, 5000)
    return fsa.ragged.from_row_lengths(noise(device, int(sizes.sum())), torch.from_numpy(sizes).to(device))


def ragged(device, count=200_000):
    rows, order = skewed_rows(device, count), torch.from_numpy(np.random.RandomState(3).permutation(count)).to(device)

    def job():
        rows.sum(), rows.logsumexp(), rows.argmax(), rows[order], fsa.ragged.cat([rows, rows], axis=1)
        rows.clone().sort_()
        return rows.values[0].item()

    return job


def seconds(job, device, repeats=5):
    """The median, after a first run that compiles and warms."""
    job()
    return workloads.measure(lambda: job() is None, repeats, device)["seconds"]
