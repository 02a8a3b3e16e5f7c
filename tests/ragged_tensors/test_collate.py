import collections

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
