"""An expression for everything that torch may do with a ragged tensor, written as it would be for a plain batch.

`x`, `y` and `z` are [row][step][4] in (0, 1), `s` and `t` are [row][step], `m` is a mask like `x`, `i` and `j` are
[row][step][4] from 1 to 3, `k` is [row][step] from 0 to 3, and `q` is [row][step][4][4]. `w` is a plain [4][4], `v` is
a plain [4], `p` is a plain [row][1][4] and `b` is a plain [row][4][4].
"""

import torch


def _listed(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";") if each.strip()]


def _forms(names, operand, arguments=""):
    """The function, the method and the method in place, as far as torch has them."""
    for name in names.split():
        if hasattr(torch, name):
            yield f"torch.{name}({operand}, {arguments})"
        if hasattr(torch.Tensor, name):
            yield f"({operand}).{name}({arguments})"
        if hasattr(torch.Tensor, f"{name}_"):
            is_constant = name.endswith(("asinh", "acosh", "atanh", "rcsinh", "rccosh", "rctanh"))  # In torch too.
            yield f"({operand}){'.detach()' * is_constant}.clone().{name}_({arguments})"


_UNARY = """abs absolute acos angle arccos arcsin arcsinh arctan arctanh asin asinh atan atanh ceil conj cos cosh
deg2rad digamma erf erfc erfinv exp exp2 expm1 fix floor frac i0 isfinite isinf isnan isneginf isposinf isreal lgamma
log log10 log1p log2 logit nan_to_num neg negative positive rad2deg reciprocal relu round rsqrt sgn sigmoid sign
signbit sin sinc sinh sqrt square tan tanh trunc clone hardshrink"""
_BINARY = """add arctan2 atan2 clamp_max clamp_min copysign div divide eq float_power fmax fmin fmod ge greater
greater_equal gt hypot isclose le less less_equal logaddexp logaddexp2 lt maximum minimum mul multiply ne not_equal pow
remainder sub subtract true_divide xlogy"""
_ACTIVATIONS = """celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 rrelu selu silu
softplus softshrink softsign tanhshrink"""
_SPECIAL = """digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammaln i0 i0e i1 i1e log1p log_ndtr logit ndtr ndtri
psi round sinc"""
_CASTS = "bfloat16 bool byte char cdouble cfloat double float half int long short"

POINTWISE = [
    *_forms(_UNARY, "x"),
    *_forms("acosh arccosh", "x + 1"),
    *_forms(_BINARY, "x", "y"),
    *_forms("floor_divide heaviside nextafter", "x.detach()", "y.detach()"),
    *_forms("ldexp", "x.detach()", "i"),
    *_forms("addcdiv addcmul lerp", "x", "y, z"),
    *_forms("clamp clip", "x", "0.3, max=0.6"),
    *_forms("masked_fill", "x", "m, -1.0"),
    *_forms("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm", "i", "j"),
    *_forms("bitwise_not logical_not", "m"),
    *_forms("logical_and logical_or logical_xor", "m", "i > 1"),
    *_listed("torch.bernoulli(m.double()); m.double().bernoulli(); m.double().bernoulli_(1.0)"),
    *[f"F.{name}(8 * x - 4)" for name in _ACTIVATIONS.split()],
    *[f"F.{name}_(8 * x - 4)" for name in ["celu", "elu", "hardtanh", "leaky_relu", "rrelu", "selu"]],
    *[f"torch.special.{name}(x)" for name in _SPECIAL.split()],
    *[f"torch.special.{name}(x.detach() + 1, y)" for name in ["gammainc", "gammaincc", "xlog1py", "xlogy", "zeta"]],
    *[f"(9 * x).{name}()" for name in _CASTS.split()],
    *_listed("""
x + y; x - v; v - x; x * p; p / x; x ** 2; v ** x; v.detach() // x.detach(); v % x.detach(); +x; -x; i << 1; i >> j; ~m
(v > 0.5) & m; (v > 0.5) | m; (v > 0.5) ^ m; v == x; v != x; x * s.unsqueeze(-1); x * s[..., None]; x - x[:, :1]
torch.maximum(x[:, -1:], x); torch.rsub(x, y)
torch.add(x, p, alpha=2); torch.div(x, other=v); torch.clamp(x, min=y); x.clone().mul_(p); x.clone().add_(1)
torch.where(m, x, y); torch.where(m, x, 0.0); torch.where(m, v, p); x.where(m, y); x.masked_fill(s[..., None] > 0.5, 0)
torch.max(x, y); torch.min(x, v); x.max(y); F.threshold(x, 0.5, 2.0); F.threshold_(x.clone(), 0.5, 2.0)
torch.threshold(x, 0.5, 2.0); F.relu(x - 0.5, inplace=True); F.prelu(x - 0.5, v[:1]); F.hardshrink(x)
F.dropout(x, training=False); F.dropout(x, 1.0); torch.dropout_(x.clone(), 0.0, True); F.alpha_dropout(x)
torch.alpha_dropout_(x.clone(), 0.5, False); torch.normal(x.detach(), 0.0); torch.poisson(x.detach() * 0)
x.type(torch.float32); x.to(torch.float64, copy=True).zero_() + x
torch.detach(x); x.contiguous(); x.to(torch.float32); x.to(i); x.type_as(i); torch.frexp(x.detach()); x.detach().frexp()
torch.real(torch.complex(x, y)); torch.imag(torch.polar(x, y)); x.clone().copy_(y); x.clone().fill_(2)
x.clone().zero_()
torch.zeros_like(x); torch.ones_like(x, dtype=torch.int32); torch.full_like(x, 3); torch.empty_like(i).zero_()
torch.rand_like(x) < 1; torch.randn_like(x).isfinite(); torch.randint_like(i, 5, 6)
torch.isin(i, torch.tensor([1, 3]).to(i.device))
torch.bucketize(x.detach(), v.detach().sort().values); x.detach().clone().uniform_(2, 3).floor()
i.clone().random_(5, 6)
x.detach().clone().normal_(7, 0); x.detach().clone().cauchy_().isnan(); x.detach().clone().exponential_() >= 0
x.detach().clone().geometric_(0.5) >= 1; x.detach().clone().log_normal_() > 0
"""),
]

DENSE = _listed("""
F.linear(x, w, v); F.linear(q, w); F.embedding(k, w); F.one_hot(k, 4); F.layer_norm(x, [4], v, v)
F.layer_norm(q, (4, 4)); F.rms_norm(x, [4], v); F.glu(x); F.pad(x, (1, 2), value=3.0); F.normalize(x, dim=-1)
F.bilinear(x, y, w.expand(2, 4, 4)); F.cosine_similarity(x, y, dim=-1); F.cosine_similarity(x, p, dim=-1)
F.pairwise_distance(x, y); F.gumbel_softmax(x.detach(), hard=True).sum(dim=-1).round()
x @ w; x @ v; x @ b; w @ q; q @ q; torch.matmul(x, w); torch.linalg.matmul(x, w); x.matmul(w); torch.bmm(x, b); x.bmm(b)
torch.einsum('btd,de->bte', x, w); torch.einsum('btd,btd->bt', x, y); torch.einsum('...d,...de->...e', x, q)
q.tril(); torch.triu(q, 1); q.triu(); torch.cat([x, y], -1); torch.concat([x, y], dim=2)
torch.concatenate([x, y], axis=-1)
torch.stack([x, y], -1); torch.stack([s, t], dim=2); x.chunk(2, -1); torch.chunk(x, 3, dim=2); x.split(3, dim=-1)
torch.split(x, [1, 3], 2); x.split_with_sizes([1, 3], -1); x.tensor_split(3, -1); x.unbind(-1); torch.unbind(q, 2)
q.flatten(2); torch.flatten(q, -2); x.flatten(1); q.flatten(1, 2); x.unflatten(-1, (2, 2))
torch.unflatten(x, 2, (-1, 1))
x.unsqueeze(2); torch.unsqueeze(s, dim=-1); x[..., :1].squeeze(-1); torch.squeeze(q[..., :1, :], 2)
q.transpose(-1, -2); torch.swapaxes(q, 2, 3); q.swapaxes(2, 3); q.swapdims(2, 3); torch.swapdims(q, 2, 3); q.mT
q.permute(0, 1, 3, 2); torch.permute(q, (0, 1, 3, 2)); q.movedim(2, -1); torch.moveaxis(q, -1, 2); q.moveaxis(2, 3)
x.view(x.size(0), x.size(1), 2, 2); x.reshape(*x.size()[:2], 1, 4); torch.reshape(q, (*q.size()[:2], 16))
x.unflatten(2, (2, 2)).view_as(x); x.unflatten(2, (2, 2)).reshape_as(x); s[..., None].expand(-1, -1, 3)
s[..., None].expand_as(x); p.expand_as(x); s[..., None].broadcast_to(x.size()); torch.broadcast_to(x, x.size())
torch.broadcast_tensors(x, p); x.select(-1, 2); torch.select(x, 2, 0); x.narrow(2, 1, 2); x.repeat(1, 1, 2)
x.gather(-1, i); torch.gather(x, 2, k[..., None]); x.take_along_dim(i, -1)
x.index_select(2, torch.tensor([3, 0]).to(v.device))
torch.topk(x, 2); x.topk(2, dim=-1); x.repeat_interleave(2, -1); x.scatter(-1, k[..., None], 5.0)
torch.scatter(x, 2, k[..., None], y[..., :1]); x.scatter_add(2, i, y)
""")

# Each is tried with every `d` that its operand has, but 0.
ALONG = _listed("""
torch.softmax(x, d); x.softmax(d); F.softmax(x, d); F.softmin(x, d); torch.special.softmax(x, d); x.log_softmax(dim=d)
F.log_softmax(x, d); torch.special.log_softmax(x, d); torch.softmax(x, d, torch.float32); torch.cumsum(x, d)
x.cumsum(d); torch.cumsum(m, d); torch.cumsum(i.int(), d); x.cumprod(d); x.logcumsumexp(d); x.cummax(d); x.cummin(d)
torch.sort(x, d); torch.sort(x, dim=d, descending=True, stable=True); x.sort(d).values; x.argsort(d); x.flip(d)
torch.flip(x, [d]); x.roll(1, d); torch.roll(x, -5, d); x.diff(dim=d); torch.diff(m, dim=d); F.normalize(x, dim=d)
torch.repeat_interleave(x, 2, d); torch.gather(x, d, x.argsort(d)); x - x.mean(d, keepdim=True)
x / x.sum(dim=d, keepdim=True); torch.cat([x, y], d); torch.stack([x, y], d)
""")

# Also with `c`, for `keepdim`, either way.
REDUCTIONS = [
    *[
        f"{form}dim=d, keepdim=c)"
        for name in "sum mean prod nansum nanmean logsumexp amax amin std var norm".split()  # noqa: SIM905
        for form in (f"torch.{name}(x, ", f"x.{name}(")
    ],
    *_listed("""
torch.sum(x, d, c); x.sum(d, keepdim=c); x.mean(d, c); torch.sum(i.int(), d, c); torch.sum(m, d, c); m.any(d, c)
m.all(dim=d, keepdim=c); torch.any(m, d, c); torch.all(m, d, c); torch.count_nonzero(m, d); m.count_nonzero(d)
torch.max(x, d, c); torch.min(x, d, c); x.max(d, c); x.min(d, keepdim=c); torch.argmax(x, d, c); torch.argmin(x, d, c)
x.argmax(d, c); torch.argmax(i, d, c); x.median(d, c); x.nanmedian(d, c); torch.amax(x.round(), d, c)
torch.var(x, d, correction=0, keepdim=c); x.std(d, False, c); torch.var_mean(x, d, keepdim=c)
torch.std_mean(x, d, keepdim=c); torch.linalg.vector_norm(x, 1, d, c); torch.linalg.norm(x, dim=d, keepdim=c)
x.norm(float('inf'), d, c); torch.special.logsumexp(x, d, c); torch.sum(x, (1, -1), c); x.mean((1, 2), c)
torch.std(x, (1, 2), keepdim=c); torch.amax(x, (1, -1), c); torch.sum(x, d, c, dtype=torch.float32)
"""),
]

# A mean or a sum over the batch is compared with that over the rows laid end to end.
LOSSES = _listed("""
F.mse_loss(x, y, reduction=r); F.l1_loss(x, y, reduction=r); F.smooth_l1_loss(x, y, reduction=r, beta=0.2)
F.huber_loss(x, y, reduction=r, delta=0.2); F.binary_cross_entropy(x, y, reduction=r); F.kl_div(x, y, reduction=r)
F.binary_cross_entropy_with_logits(x, y, reduction=r, pos_weight=v.detach()); F.poisson_nll_loss(x, y, reduction=r)
F.gaussian_nll_loss(x, y, z, reduction=r); F.hinge_embedding_loss(s, 2 * (k % 2) - 1, reduction=r)
F.margin_ranking_loss(s, t, 2 * (k % 2) - 1, reduction=r); F.soft_margin_loss(x, 2 * m.double() - 1, reduction=r)
F.cross_entropy(x, k, v.detach(), reduction=r, label_smoothing=0.1); F.cross_entropy(x, y, reduction=r)
F.cross_entropy(x, k, ignore_index=1, reduction=r); F.nll_loss(x, k, reduction=r)
F.multi_margin_loss(x, k, reduction=r)
F.multilabel_margin_loss(x, i - 2, reduction=r); F.multilabel_soft_margin_loss(x, m.double(), reduction=r)
F.cosine_embedding_loss(x, y, 2 * (k % 2) - 1, reduction=r); F.triplet_margin_loss(x, y, z, reduction=r)
F.cross_entropy(input=x, target=k, reduction=r); nn.CrossEntropyLoss(reduction=r)(x, k); nn.MSELoss(reduction=r)(x, y)
""")

# These too are compared with the rows laid end to end.
WHOLE = _listed("""
torch.sum(x); torch.mean(x); torch.std(x); torch.var(x); torch.logsumexp(x, tuple(range(x.ndim))); torch.norm(x)
torch.prod(s); m.any(); m.all(); torch.count_nonzero(m); torch.max(x); torch.min(x); torch.median(x); torch.numel(x)
x.allclose(y); torch.allclose(x, x + 1e-12); x.equal(y); torch.equal(x, x.clone()); x.is_floating_point()
x.is_complex(); x.element_size(); x.new_zeros(2); x.new_ones(2, 3); x.new_full((2,), 3); x.new_tensor([1, 2])
x.type(); x.is_contiguous(); (x * 2).retain_grad(); x.is_cpu; x.exp().grad_fn.name()
x.new_empty(0); v.type_as(i); v.to(i); x.flatten(); x.reshape(-1); x.view(-1, 4); x.size(-1)
""")

# Along the ragged axis, where an empty row has nothing to give.
IN_FULL_ROWS = _listed("""
x.select(1, 0); x[:, -1]; torch.topk(x, 1, 1); x.index_select(1, torch.tensor([0, 0]).to(v.device))
""")
