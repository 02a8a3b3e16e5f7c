"""Attention and transformer layers against torch's, run on one row at a time."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ragged
from layer_checks import LENGTHS, assert_same, random_lengths, rows_of, seeded
from ragged.nn import attend, scaled_dot_product_attention


def case(seed, monkeypatch):
    """The lengths of queries and keys. The seed also decides how finely rows are grouped."""
    monkeypatch.setattr(attend, "CALL_COST", dict.fromkeys(["cpu", "cuda"], [0, 2e3, 1e9][seed % 3]))
    rng = seeded(seed)
    queries = [*random_lengths(rng), 4]
    return rng, queries, queries if seed % 2 else [*random_lengths(rng), 3]


def noise(*sizes, device):
    return torch.randn(*sizes, dtype=torch.float64, device=device)


def future(query, key):
    return torch.ones(len(query), len(key), dtype=torch.bool, device=query.device).triu(1)


@pytest.mark.parametrize("kind", ["none", "ragged", "ragged heads", "bools", "shared", "padded"])
@pytest.mark.parametrize("seed", range(12))
def test_attention_equals_the_softmax_of_each_row(device, monkeypatch, seed, kind):
    rng, queries, keys = case(seed, monkeypatch)
    is_causal, shared_heads = seed % 4 < 2, rng.choice([1, 2, 4])
    q, k, v = (
        rows_of(queries, device, 4, 3),
        rows_of(keys, device, shared_heads, 3),
        rows_of(keys, device, shared_heads, 2),
    )
    table = noise(len(q), 4, 30, 30, device=device).requires_grad_()
    corners = [table[0 if kind == "shared" else i, :, :m, :n] for i, (m, n) in enumerate(zip(queries, keys))]
    biases = corners if kind in ("ragged heads", "padded") else [corner[0] for corner in corners]
    mask = {"none": None, "shared": table[0, 0], "padded": table}.get(kind)
    if kind in ("ragged", "ragged heads", "bools"):
        mask = ragged.from_tensors(biases, biases[0].ndim)
        mask = mask > 0 if kind == "bools" else mask
    found = scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=0.7, enable_gqa=True)
    expected = []
    for query, key, value, bias in zip(q, k, v, biases):
        key, value = (each.repeat_interleave(4 // shared_heads, 1) for each in (key, value))
        scores = 0.7 * torch.einsum("qhf,khf->hqk", query, key) + (0 if kind in ("none", "bools") else bias)
        is_hidden = (future(query, key) & is_causal) | (bias <= 0 if kind == "bools" else False)
        weights = scores.exp() * ~is_hidden
        expected.append(torch.einsum("hqk,khf->qhf", weights / weights.sum(-1, keepdim=True).clamp(min=1e-99), value))
    assert found.shape == q.shape
    assert_same([found.values], [torch.cat(expected)], [q.values, k.values, v.values, table])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("seed", "features"), [(0, 8), (1, 16), (2, 24), (3, 128)])
def test_the_kernel_for_short_rows(device, monkeypatch, small_tiles, seed, features, dtype):
    monkeypatch.setattr(attend, "Grouped", None)
    rng, is_causal, longest = seeded(seed), seed % 2 == 1, 130 if device.type == "cpu" else 50
    queries, keys = [*random_lengths(rng, 4), 0, 17, 3, 110, 20], [*random_lengths(rng, 4), longest, 0, 96, 9, longest]
    q, k, v = (rows_of(lengths, device, 2, features) for lengths in (queries, keys, keys))
    found = scaled_dot_product_attention(q.to(dtype), k.to(dtype), v.to(dtype), is_causal=is_causal).values.double()
    expected = []
    for query, key, value in zip(q, k, v):
        scores = torch.einsum("qhf,khf->hqk", query, key) / features**0.5
        weights = scores.masked_fill(future(query, key) & is_causal, -torch.inf).softmax(-1)
        expected.append(torch.einsum("hqk,khf->qhf", weights, value))
    expected, inputs, grad = torch.cat(expected), [q.values, k.values, v.values], torch.randn_like(found)
    results = [(each, torch.autograd.grad(each, inputs, grad)) for each in (found, expected)]
    assert_close(*results, rtol=0, atol=300 * torch.finfo(dtype).eps)


def test_second_derivatives_need_the_kernel_that_torch_would():
    rows = rows_of([2, 3], "cpu", 8)
    attention = lambda values: scaled_dot_product_attention(*[rows.with_values(values)] * 3).values  # noqa: E731
    with pytest.raises(RuntimeError, match="scaled_dot_product_attention has no second derivative"):
        torch.autograd.gradgradcheck(attention, rows.values)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        assert torch.autograd.gradgradcheck(attention, rows.values)


@pytest.mark.parametrize("features", [5, 8])
def test_no_row_sees_the_nan_of_another(device, features):
    rows = rows_of([3, 4, 2], device, features).detach()
    expected = scaled_dot_product_attention(rows, rows, rows)
    rows[1] = torch.nan
    assert_close(scaled_dot_product_attention(rows, rows, rows)[[0, 2]].values, expected[[0, 2]].values)


def test_short_rows_are_not_padded_to_a_long_one(monkeypatch):
    pairs, plain = [], functional.scaled_dot_product_attention

    def counted(query, key, *args, **kwargs):
        pairs.append(len(query) * query.size(2) * key.size(2))
        return plain(query, key, *args, **kwargs)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", counted)
    rows = rows_of([20] * 15 + [300] + [20] * 16, "cpu", 2, 15)
    scaled_dot_product_attention(rows, rows, rows)
    assert sorted(pairs) == [31 * 20**2, 300**2]


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_variable_length_kernel_gets_what_it_documents(monkeypatch, is_causal):
    """Torch has it only on a GPU, so a loop with its signature stands in."""
    calls = []

    def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size):
        calls.append((cu_seq_q.dtype, max_q, max_k))
        parts = [
            each.split(splits.diff().tolist())
            for each, splits in zip((query, key, value), (cu_seq_q, cu_seq_k, cu_seq_k))
        ]
        options = {"scale": scale, "is_causal": window_size == (-1, 0)}
        rows = [
            functional.scaled_dot_product_attention(*(x.transpose(0, 1) for x in row), **options) for row in zip(*parts)
        ]
        return torch.cat(rows, 1).transpose(0, 1)

    rows = rows_of([3, 5], "cpu", 2, 8).to(torch.bfloat16)
    expected = scaled_dot_product_attention(rows, rows, rows, is_causal=is_causal)
    monkeypatch.setattr(attend, "flash_kernel", lambda device: varlen_attn)
    found = scaled_dot_product_attention(rows, rows, rows, is_causal=is_causal)
    assert_close(found.values, expected.values, atol=0.03, rtol=0)
    assert calls == [(torch.int32, 5, 5)]


@pytest.mark.parametrize(
    "options", [{}, {"add_bias_kv": True, "add_zero_attn": True}, {"kdim": 3, "vdim": 3, "bias": False}]
)
@pytest.mark.parametrize("seed", range(6))
def test_multihead_attention(device, monkeypatch, seed, options):
    rng, queries, keys = case(seed, monkeypatch)
    layer = ragged.nn.MultiheadAttention(4, 2, batch_first=seed < 3, **options).to(device, torch.float64)
    for each in layer.parameters():
        nn.init.normal_(each, std=0.5)
    q, is_causal, average = rows_of(queries, device, 4), rng.random() < 0.5, rng.random() < 0.5
    k = q if keys is queries and "kdim" not in options else rows_of(keys, device, layer.kdim)
    key_bias, table = rows_of(keys, device), noise(30, 30, device=device)
    masks = {"key_padding_mask": key_bias, "attn_mask": table, "is_causal": is_causal}
    found, weights = layer(q, k, **masks, need_weights=True, average_attn_weights=average)
    expected, extra = [], 2 * ("add_bias_kv" in options)
    for query, key, bias, padded in zip(q, k, key_bias, weights):
        if not (len(query) and len(key) + extra):
            expected.append(0 * query)
            assert not padded.any()
            continue
        mask = table[: len(query), : len(key)].masked_fill(future(query, key) & is_causal, -torch.inf)
        masks_of_row = (bias, True, mask) if len(key) else (None, True, None)
        output, own = nn.MultiheadAttention.forward(layer, query, key, key, *masks_of_row, average)
        expected.append(output)
        assert_close(padded[..., : len(query), [*range(len(key)), *range(-extra, 0)]], own)
    inputs = [q.values, k.values, key_bias.values, *layer.parameters()]
    for output in (found, layer(q, k, **masks)[0]):
        assert_same([output.values], [torch.cat(expected)], inputs)
    assert (layer(q[:1, :0], k[:1])[0].tolist(), layer(q[:0], k[:0])[0].tolist()) == ([[]], [])


def twins(name, device, **options):
    """Two of torch's layers with a norm after them, and ours with their `state_dict`."""
    stacks = []
    for module in (nn, ragged.nn):
        layer = getattr(module, f"Transformer{name}Layer")(4, 2, 8, dropout=0.0, **options)
        extra = {"enable_nested_tensor": False} if name == "Encoder" else {}
        stacks.append(
            getattr(module, f"Transformer{name}")(layer, 2, nn.LayerNorm(4), **extra).to(device, torch.float64)
        )
    for each in stacks[0].parameters():
        nn.init.normal_(each, std=0.5)
    stacks[1].load_state_dict(stacks[0].state_dict(keep_vars=True), assign=True)
    return stacks


@pytest.mark.parametrize("seed", range(4))
def test_encoder(device, monkeypatch, seed):
    rows, is_causal = rows_of(case(seed, monkeypatch)[1], device, 4), seed < 2
    plain, ours = twins("Encoder", device, norm_first=seed % 2, activation=["relu", "gelu"][seed // 2])
    expected = torch.cat([plain(row, future(row, row) if is_causal else None) for row in rows if len(row)])
    assert_same([ours(rows, is_causal=is_causal).values], [expected], [rows.values, *plain.parameters()])
    with torch.inference_mode():
        assert_close(ours.eval()(rows, is_causal=is_causal).values, expected)


@pytest.mark.parametrize("seed", range(4))
def test_decoder(device, monkeypatch, seed):
    _, queries, keys = case(seed, monkeypatch)
    rows, memory = rows_of(queries, device, 4), rows_of(keys, device, 4)
    plain, ours = twins("Decoder", device, norm_first=seed < 2)
    expected = torch.cat([plain(row, seen, future(row, row)) for row, seen in zip(rows, memory) if len(row)])
    found = ours(rows, memory, tgt_is_causal=True)
    assert_same([found.values], [expected], [rows.values, memory.values, *plain.parameters()])


def test_a_batch_with_no_elements_gives_every_weight_a_gradient(device):
    layer = ragged.nn.TransformerDecoderLayer(4, 2, 8).to(device, torch.float64)
    rows = rows_of([0, 0], device, 4)
    assert not any(grad.any() for grad in torch.autograd.grad(layer(rows, rows).values.sum(), list(layer.parameters())))


def test_a_hook_keeps_what_the_first_linear_layer_gave():
    seeded(0)
    layer, kept = ragged.nn.TransformerEncoderLayer(4, 2, 8).double(), []
    layer.linear1.register_forward_hook(lambda module, inputs, output: kept.append(output))
    layer(rows_of(LENGTHS, "cpu", 4))
    assert kept[0].min() < 0


def test_dropout_and_autocast():
    seeded(0)
    layer, rows = ragged.nn.TransformerEncoderLayer(8, 2, 8), rows_of(LENGTHS, "cpu", 8).to(torch.float32)
    assert not torch.equal(*[layer.self_attn(rows)[0].values for _ in range(2)])
    exact = layer.eval()(rows).values
    with torch.autocast("cpu"):
        assert_close(layer(rows).values.float(), exact, atol=0.05, rtol=0)


def test_bad_input_is_named():
    rows = rows_of([2, 3], "cpu", 4)
    with pytest.raises(ValueError, match="key has size 1 on axis 0, but query has size 2"):
        scaled_dot_product_attention(rows, rows[:1], rows[:1])
    with pytest.raises(ValueError, match="value has size 3 on axis 1, but key has size 2, in row 0"):
        scaled_dot_product_attention(rows, rows, rows[::-1])
    with pytest.raises(ValueError, match=r"attn_mask is \[2, 2\], but the longest queries and keys need \[3, 3\]"):
        scaled_dot_product_attention(rows, rows, rows, torch.zeros(2, 2))
    with pytest.raises(ValueError, match="attn_mask has 2 keys in row 1, which has 3"):
        scaled_dot_product_attention(rows, rows, rows, ragged.from_tensors([torch.zeros(2, 2), torch.zeros(3, 2)]))
