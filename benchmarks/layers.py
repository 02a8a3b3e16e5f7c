"""Ragged layers beside the best that plain PyTorch offers. `make bench` runs this.

Each job is forward and backward on one thread. The table has every variant's best CPU time, and how far ours is from
the first variant in value and gradient.
"""

import argparse
import time

import torch
from compare import against
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import ragged

WIDTH = 128


def skewed(count, median=20, longest=512):
    return (median * torch.randn(count).exp()).round().clamp(2, longest).long()


def encoder_variants(plain, ours, lengths):
    weights, values = torch.randn(WIDTH), torch.randn(int(lengths.sum()), WIDTH)
    rows, keep = values.split(lengths.tolist()), torch.arange(lengths.max()) < lengths[:, None]

    def flat_with_a_loop():
        x = values
        for layer in plain.layers:
            attention = layer.self_attn
            packed = functional.linear(x, attention.in_proj_weight, attention.in_proj_bias).unflatten(-1, (3, 4, -1))
            parts = [part.permute(1, 2, 0, 3)[:, None] for part in packed.split(lengths.tolist())]
            heads = [functional.scaled_dot_product_attention(*part)[0].transpose(0, 1) for part in parts]
            x = layer.norm1(x + attention.out_proj(torch.cat(heads).flatten(1)))
            x = layer.norm2(x + layer.linear2(functional.relu(layer.linear1(x))))
        return x

    return {
        "padded": lambda: plain(pad_sequence(rows, True), src_key_padding_mask=~keep)[keep] @ weights,
        "loop": lambda: flat_with_a_loop() @ weights,
        "ours": lambda: ours(ragged.from_row_lengths(values, lengths)).values @ weights,
    }


def encoder():
    """Two transformer layers. Ours share the parameters of torch's."""
    layers = [each.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True) for each in (nn, ragged.nn)]
    plain = nn.TransformerEncoder(layers[0], 2, enable_nested_tensor=False)
    ours = ragged.nn.TransformerEncoder(layers[1], 2)
    ours.load_state_dict(plain.state_dict(keep_vars=True), assign=True)
    batches = {"skewed": skewed(32), "one long row": torch.tensor([20] * 31 + [512]), "many short": skewed(512, 6, 40)}
    for name, lengths in batches.items():
        yield name, 1.3 if name == "many short" else 1, [*plain.parameters()], encoder_variants(plain, ours, lengths)


def lstm_variants(model, lengths):
    values = torch.randn(int(lengths.sum()), WIDTH)
    rows = values.split(lengths.tolist())

    def padded(group):
        sizes = torch.tensor([len(row) for row in group])
        return nn.LSTM.forward(model, pad_sequence(group, True))[0][torch.arange(sizes.max()) < sizes[:, None]]

    def buckets():
        sizes = {len(row).bit_length() for row in rows}
        return [padded([row for row in rows if len(row).bit_length() == size]) for size in sizes]

    return {
        "padded": lambda: padded(rows),
        "buckets": buckets,
        "ours": lambda: model(ragged.from_row_lengths(values, lengths))[0].values,
    }


def lstm():
    model = ragged.nn.LSTM(WIDTH, WIDTH, batch_first=True)
    batches = {"one long row": torch.tensor([20] * 31 + [512]), "speech": torch.randint(200, 501, (16,))}
    for name, lengths in batches.items():
        yield name, 1 / 1.1, [*model.parameters()], lstm_variants(model, lengths)


def matmul_variants(matrices, shapes):
    sizes = [height * width for height, width in shapes]
    return {
        "loop": lambda: [(a := x.view(shape)) @ a.T for x, shape in zip(matrices.values.split(sizes), shapes)],
        "padded": lambda: (a := matrices.to_padded()) @ a.mT,
        "ours": lambda: (matrices @ matrices.mT).values,
    }


def matmul():
    """A @ A.T for 5,000 matrices of different shapes."""
    for top in (12, 60):
        shapes = torch.randint(2, top, (5000, 2)).tolist()
        matrices = ragged.from_tensors([torch.randn(*shape) for shape in shapes]).requires_grad_()
        yield f"sides under {top}", 2, [matrices.values], matmul_variants(matrices, shapes)


def step(variant, parameters):
    """The time, value and gradient of the sum of squares of what `variant` gives: a tensor, or a list of them."""
    start, result = time.process_time(), variant()
    value = sum(each.square().sum() for each in (result if isinstance(result, list) else [result]))
    grads = torch.autograd.grad(value, parameters)
    return time.process_time() - start, value.item(), torch.cat([each.flatten().double() for each in grads])


def race(parameters, variants):
    """The best seconds of each variant, and our relative error."""
    (_, value, grad), *_, (_, our_value, our_grad) = [step(variant, parameters) for variant in variants.values()]
    times = {name: [] for name in variants}
    for turn in range(200):  # In turns, since the machine's speed drifts.
        for name, spent in times.items():
            if sum(spent) < (3 if turn < 9 else 0.1):
                spent.append(step(variants[name], parameters)[0])
    error = max(abs(our_value / value - 1), float((our_grad - grad).abs().max() / grad.abs().max()))
    return {name: min(spent) for name, spent in times.items()}, error


def milliseconds(seconds):
    return f"{1000 * seconds:,.{2 if seconds < 0.001 else 1}f} ms"


def report(functions, description):
    jobs = {job.__name__: job for job in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"the jobs to run, of {', '.join(jobs)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(jobs):
        parser.error(f"there is no job {unknown.pop()}")
    torch.set_num_threads(1)
    print("| Job | Batch | ragged-fsa | Plain PyTorch | Times as fast as its best (target) | Error |")
    print("| --- " * 6 + "|")
    for name in args.names or jobs:
        torch.manual_seed(0)
        for case, target, parameters, variants in jobs[name]():
            times, error = race(parameters, variants)
            ours = times.pop("ours")
            others = ", ".join(f"{variant} {milliseconds(seconds)}" for variant, seconds in times.items())
            speed = against(min(times.values()) / ours, round(target, 2), is_floor=True)
            print(f"| `{name}` | {case} | {milliseconds(ours)} | {others} | {speed} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    report([encoder, lstm, matmul], __doc__)
