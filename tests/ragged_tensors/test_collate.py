import collections
import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import ragged

Pair = collections.namedtuple("Pair", "tokens label")


def sample(i):
    return {
        "frames": torch.full((i, 2), float(i)),
        "image": np.ones((i + 1, 4 - i), np.uint8),
        "pair": Pair(list(range(i)), i),
        "fields": [[0.5] * i, i],
        "words": ["w"] * i,
        "name": f"u{i}",
    }


@pytest.mark.real_gpu("pins memory")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_loader_gives_ragged_batches_from_any_kind_of_worker(device, context):
    samples = [sample(i) | {"pair": tuple(sample(i)["pair"])} for i in range(4)]
    options = {"num_workers": 1, "multiprocessing_context": context, "timeout": 120} if context else {}
    batches = list(DataLoader(samples, 2, collate_fn=ragged.collate, pin_memory=device.type == "cuda", **options))
    for batch, members in zip(batches, (samples[:2], samples[2:]), strict=True):
        assert batch["frames"].is_pinned() == (device.type == "cuda")
        for name in ("frames", "image"):
            found = batch[name].to(device, non_blocking=True)
            assert [item.tolist() for item in found] == [member[name].tolist() for member in members]
        for name in ("pair", "fields"):
            assert [column.tolist() for column in batch[name]] == list(
                map(list, zip(*(member[name] for member in members)))
            )
        for name in ("words", "name"):
            assert list(batch[name]) == [member[name] for member in members]


def test_named_tuples_and_ragged_samples():
    batch = ragged.collate([sample(1)["pair"], sample(2)["pair"]])
    assert (batch.tokens.tolist(), batch.tokens.dtype, batch.label.tolist()) == ([[0], [0, 1]], torch.int64, [1, 2])
    assert ragged.collate([batch.tokens, batch.tokens[:1]]).tolist() == [[[0], [0, 1]], [[0]]]
    with pytest.raises(ValueError, match="sample 1"):
        ragged.collate([{"a": 1}, {"b": 1}])


def test_a_loader_pins_every_part(monkeypatch):
    """torch pins only where there is a GPU, so the tensors' own method is replaced."""
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor.tolist()) or tensor)
    batch = torch.utils.data._utils.pin_memory.pin_memory({"x": ragged.collate([[7], [8, 9]])})
    assert (batch["x"].tolist(), pinned) == ([[7], [8, 9]], [[0, 1, 3], [7, 8, 9]])


@dataclasses.dataclass(frozen=True, slots=True)
class Event:
    points: list
    label: list
    words: list
    weight: float | None = None

    def __post_init__(self):
        assert isinstance(self.points, list)


def test_each_field_of_a_dataclass_has_its_own_ragged_dims():
    samples = [Event([[0, 1], [2, 3]], [1.0, 0.0], [torch.ones(2, 3), torch.ones(1, 3)]), Event([], [0.0, 1.0], [])]
    batch = ragged.collate(samples, {"points": 1, "label": 0, "words": 2})
    assert (type(batch), batch.weight, batch.label.tolist()) == (Event, None, [[1, 0], [0, 1]])
    assert (batch.points.tolist(), batch.points.values.shape) == ([[[0, 1], [2, 3]], []], (2, 2))
    assert (batch.words.row_lengths(1).tolist(), batch.words.row_lengths(2).tolist()) == ([2, 0], [2, 1])
    assert (type(batch.label), batch.words.values.shape) == (torch.Tensor, (3, 3))


def test_ragged_dims_fixes_the_axes_of_nested_lists_whatever_the_batch():
    regular = [[[1, 2]], [[3, 4], [5, 6]]]
    found = [ragged.collate(regular, dims) for dims in (None, 1, 2, 3)]
    assert [(each.num_axes, each.tolist()) for each in found] == [(axes, regular) for axes in (3, 2, 3, 3)]
    assert (ragged.collate([[], []], 2).num_axes, ragged.collate([[], []], 2).tolist()) == (3, [[], []])
    images, nested = ragged.collate([(np.ones((2, 3)), {"a": [[1]]})] * 2, (2, {"a": 1}))
    assert (images.num_axes, nested["a"].num_axes) == (3, 2)


@pytest.mark.parametrize(
    ("batch", "ragged_dims", "message"),
    [
        ([[[1, 2]], [[3]]], 1, "ragged_dims is 1, but .* sizes 1 and 2"),
        ([torch.ones(2), torch.ones(3)], 0, "sizes 2 and 3"),
        ([{"a": [1]}], {"b": 1}, "names the field 'b'"),
        ([([1], [2])], (1,), "1 entries, but the samples have 2 fields"),
        ([torch.ones(2)], {"a": 1}, "lists fields"),
        ([{"a": [1]}], {"a": -1}, "0 or more"),
        ([{"a": None}, {"a": 1}], None, "NoneType"),
    ],
)
def test_samples_that_do_not_fit_ragged_dims_are_refused(batch, ragged_dims, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ragged.collate(batch, ragged_dims)
