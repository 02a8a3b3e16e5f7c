import re

import pytest
import torch

from processes import ROOT, python, torchrun

EXAMPLE = ROOT / "examples" / "train.py"


def test_every_loss_brings_its_error_rate_down():
    lines = python(EXAMPLE, "--steps=90").stdout.splitlines()
    first, last = ([float(rate) for rate in re.findall(r"([\d.]+)%", line)] for line in (lines[0], lines[-1]))
    assert len(first) == 3 and min(first) > 60 and max(last) < 20


@pytest.mark.parametrize("loss", ["mmi", "mwer"])
def test_training_through_a_language_models_search_brings_the_error_rate_down(loss):
    printed = python(EXAMPLE.with_name("train_with_lm.py"), "--steps=25", "--loss", loss).stdout
    first, *_, last = map(float, re.findall(r"([\d.]+)%", printed))
    assert last < 0.6 * first


def test_two_processes_get_the_gradients_of_one(tmp_path):
    for run, name in ((python, "one"), (torchrun, "two")):
        run(EXAMPLE, "--steps=1", "--batch-size=7", "--save-gradients", tmp_path / name)
    one, two = (torch.load(tmp_path / name) for name in ("one", "two"))
    assert all(gradient.abs().sum() > 0 for gradient in one.values())
    torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-4)
