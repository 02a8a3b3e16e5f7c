"""Ways to vary one argument of a call, and answers in a form that can be compared."""

import dataclasses
import math
import re
import types

import numpy as np
import torch
from torch import Tensor

import fsa
import ragged
from examples import dense, spoken
from fsa.core.arcs import RaggedArc
from fsa.core.fsa import assemble
from ragged.shape import layers_of

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64]


def tensors_in(value):
    """Those that a caller may write to."""
    if isinstance(value, Tensor):
        return [] if value.layout is not torch.strided else [value]
    if isinstance(value, fsa.Fsa):
        return tensors_in([value.labels, *dict(value.named_tensor_attr()).values()])
    if isinstance(value, (list, tuple, dict)):
        return [each for item in (value.values() if isinstance(value, dict) else value) for each in tensors_in(item)]
    field = {fsa.RaggedTensor: "values", fsa.DenseFsaVec: "_output", fsa.Nbest: "fsa"}.get(type(value))
    return tensors_in(getattr(value, field)) if field else []


def with_tensors(value, change):
    """The value with `change` applied to its main tensor, or to the first of a list's."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, fsa.RaggedTensor):
        return value.with_values(change(value.values))
    if isinstance(value, fsa.Fsa):
        return with_attribute(value, "scores", change(value.scores))
    if isinstance(value, fsa.DenseFsaVec):
        frames = value._output.shape[1]
        segments = torch.stack([value._first_rows // frames, value._first_rows % frames, value.duration], 1)
        return fsa.DenseFsaVec(change(value._output), segments)
    if isinstance(value, fsa.Nbest):
        return fsa.Nbest(with_tensors(value.fsa, change), value.shape, value.kept_path)
    return type(value)([with_tensors(value[0], change), *value[1:]])


def main_tensor(value):
    if type(value) in (list, tuple):
        return main_tensor(value[0]) if value else None
    if isinstance(value, (fsa.Fsa, fsa.Nbest)):
        return getattr(value, "fsa", value).scores
    return None if isinstance(value, (dict, tuple)) else next(iter(tensors_in(value)), None)


def with_attribute(graph, name, value):
    """Without the attribute, for None."""
    graph = assemble(graph._structure, graph.labels.clone(), dict(graph._tensor_attr), dict(graph._non_tensor_attr))
    if value is None:
        delattr(graph, name)
    else:
        setattr(graph, name, value)
    return graph


def with_entry(tensor, position, number):
    tensor = tensor.detach().clone()
    tensor.view(-1)[position % tensor.numel()] = number
    return tensor


def _overlapping(tensor):
    """Every step along any dimension moves by one element."""
    return tensor.detach().flatten().as_strided(tensor.shape, [1] * tensor.ndim)


def _reversed_dims(tensor):
    return tensor.permute(*reversed(range(tensor.ndim)))


# Each gives a tensor whose contiguous copy must have the same answer.
LAYOUTS = {
    "strided": lambda tensor: torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1],
    "transposed": lambda tensor: _reversed_dims(_reversed_dims(tensor).contiguous()),
    "expanded": lambda tensor: tensor[:1].expand_as(tensor),
    "overlapping": _overlapping,
    "negated": lambda tensor: (-1j * tensor).conj().imag if tensor.is_floating_point() else tensor,
}


def _misshapen(value):
    yield "a dimension more", lambda: value[..., None]
    yield "a dimension less", lambda: value[0]
    yield "a scalar", lambda: value.flatten()[0]
    for dim in range(value.ndim):
        for size in {0, 1} - {value.shape[dim]}:
            yield f"size {size} in dimension {dim}", lambda dim=dim, size=size: value.narrow(dim, 0, size)
    yield "longer", lambda: torch.cat([value, value[-1:]])


def _odd_rows(value):
    yield "no rows", lambda: value[:0]
    yield "empty rows", lambda: value[:, :0]
    yield "an axis more", lambda: value.unsqueeze(0)
    yield "a dense dimension more", lambda: value.with_values(value.values[..., None])
    yield "an empty dense dimension", lambda: value.with_values(value.values[..., None][..., :0])


def _odd_graphs(value):
    def chosen(*members):
        return fsa.index_fsa(value, torch.tensor(members, dtype=torch.int32, device=value.device))

    def edited(label):
        graph = value.clone()
        graph.labels[0] = label
        return graph

    yield "no automata", chosen
    yield "no states", lambda: chosen(-1)[0]
    yield "an empty member", lambda: chosen(-1, 0)
    yield "three members", lambda: chosen(0, 0, 0)
    yield "one member", lambda: chosen(0)
    yield "no batch", lambda: chosen(0)[0]
    yield "no arcs", lambda: fsa.prune_on_arc_post(chosen(0), 1.0)
    yield "a cycle", lambda: fsa.add_epsilon_self_loops(value)
    for label in (-5, -1, 1000, 2**31 - 1):
        yield f"the label {label}", lambda label=label: edited(label)
    ones = torch.ones_like(value.labels)
    kinds = {"no": None, "float": ones / 2, "int64": ones.long(), "bool": ones.bool(), "textual": "words"}
    kinds |= {"2-D": ones[:, None].repeat(1, 2), "ragged": fsa.RaggedTensor(ones[:, None])}
    kinds |= {"ragged float": kinds["ragged"] / 2, "3-axis": kinds["ragged"].unsqueeze(1)}
    kinds |= {"ragged int64": kinds["ragged"].to(torch.int64), "int16": ones.short()}
    for kind, attribute in kinds.items():
        yield f"{kind} aux_labels", lambda attribute=attribute: with_attribute(value, "aux_labels", attribute)


def _odd_lists(value):
    def with_first(items, item):
        return [with_first(items[0], item) if isinstance(items[0], list) else item, *items[1:]]

    yield "an empty list", list
    yield "a longer list", lambda: [*value, value[-1]]
    yield "a list of lists", lambda: [value]
    for item in (None, -3, 1.5, 2**31, 2**63, "?"):
        yield f"the entry {item!r}", lambda item=item: with_first(value, item)


def odd_forms(value):
    """Pairs of a description and a function that makes the value, in a form that may or may not be valid."""
    if isinstance(value, Tensor):
        yield from _misshapen(value)
    elif isinstance(value, fsa.RaggedTensor):
        yield from _odd_rows(value)
    elif isinstance(value, fsa.Fsa):
        yield from _odd_graphs(value)
    elif isinstance(value, fsa.RaggedShape):
        yield "no rows", lambda: ragged.regular_ragged_shape(0, 0).to(value.device)
    elif isinstance(value, fsa.DenseFsaVec):
        for durations in ([], [0, 0], [1, 1], [4]):
            yield f"durations {durations}", lambda durations=durations: dense(value._output, durations)
        yield "no classes", lambda: dense(value._output[..., :0], [4, 3])
    elif type(value) in (list, tuple) and value:
        yield from _odd_lists(value)
    elif isinstance(value, str):
        yield from ((repr(text), lambda text=text: text) for text in ("", "nonsense", "scores", "labels", "shape"))
    elif isinstance(value, int) and not isinstance(value, bool):
        yield from ((str(count), lambda count=count: count) for count in (0, -1, -9, 2**31, 2**63, -(2**63) - 1))
    elif isinstance(value, float):
        yield from ((str(number), lambda number=number: number) for number in (0.0, -1.0, 1e39, math.inf, -math.inf))


def _used(value):
    """What an object that only holds options does with them."""
    if isinstance(value, fsa.Decoder):
        return value([spoken("a|_ab|", value._vocabulary.tokens)])
    if isinstance(value, fsa.OnlineDenseIntersecter):
        return value.decode(dense(torch.full((1, 2, 5), -1.5, device=value.device), [2]), [None])[0]
    if isinstance(value, fsa.RnntDecodingStreams):
        return value._fields
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}


def flattened(value):
    """An answer as a list of NumPy arrays, strings and Nones. Automata are checked on the way."""
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        value = value if value.layout is torch.strided else value.to_sparse_coo().coalesce().values()
        return [(value.real if value.is_complex() else value).double().resolve_neg().numpy().copy()]
    if isinstance(value, (int, float, complex, np.number)):
        return [np.array(value.real, dtype=float)]
    if value is None or isinstance(value, (str, torch.device)):
        return [str(value)]
    if isinstance(value, (list, tuple, types.GeneratorType, type(iter([])))):
        return [part for item in value for part in flattened(item)]
    if isinstance(value, dict):
        return flattened(sorted(value.items(), key=lambda item: str(item[0])))
    return flattened(_parts(value))


def _parts(value):
    if isinstance(value, fsa.RaggedShape):
        return layers_of(value)
    if isinstance(value, fsa.RaggedTensor):
        return value.shape, value.values
    if isinstance(value, fsa.Fsa):
        return value._structure.shape, value._structure.dests, value.labels, dict(value.named_tensor_attr())
    if isinstance(value, RaggedArc):
        return value.shape(), value.values()[:, :3], value._scores
    if isinstance(value, fsa.DenseFsaVec):
        return value.scores
    if isinstance(value, fsa.Decoding):
        return value.best, value.word_spans
    if isinstance(value, fsa.SymbolTable):
        return value._id2sym
    return vars(value) if dataclasses.is_dataclass(value) else _used(value)


def agree(first, second, tolerance=1e-4):
    return len(first) == len(second) and all(
        type(a) is type(b)
        and (
            a == b
            if isinstance(a, str)
            else a.shape == b.shape
            and (a.tobytes() == b.tobytes() or np.allclose(a, b, tolerance, tolerance, equal_nan=True))
        )
        for a, b in zip(first, second)
    )


def has_nan(answer):
    return any(
        re.search(r"\bnan\b", part.lower()) if isinstance(part, str) else np.isnan(part).any() for part in answer
    )
