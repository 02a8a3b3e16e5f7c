"""Checks an installed copy against the torch beside it: a loss with gradients, a decode, and two threads."""

import re
import sys
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from torch.testing import assert_close

import fsa
import ragged

DATA = Path(fsa.__file__).parent / "cli" / "demo_data"


def check_loss() -> None:
    logits = torch.randn(4, 60, 9, requires_grad=True)
    targets, lengths = torch.randint(1, 9, (4, 12)), [60, 45, 52, 30]
    ours = fsa.ctc_loss(fsa.ctc_graph(targets.tolist()), (logits.log_softmax(-1), lengths))
    frames_first = logits.log_softmax(-1).transpose(0, 1)
    theirs = torch.nn.functional.ctc_loss(frames_first, targets, lengths, [12] * 4, reduction="sum")
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits), atol=1e-4, rtol=0)


def check_decode() -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "skipped")
        decoder = fsa.Decoder(fsa.compile_hlg(DATA / "tokens.txt", DATA / "en-20k.arpa.gz"))
    speech = {name: torch.from_numpy(frames) for name, frames in np.load(DATA / "emissions.npz").items()}
    spoken = dict(line.lower().split(maxsplit=1) for line in (DATA / "text").read_text().splitlines())
    torch.set_num_threads(1)
    alone = [each.best for each in decoder(list(speech.values()))]
    torch.set_num_threads(2)
    assert [each.best for each in decoder(list(speech.values()))] == alone
    assert any(best.text.lower() == spoken[name.lower()] for name, best in zip(speech, alone)), alone


def check_threads() -> None:
    values = torch.randint(100, (1000, 1000))
    assert torch.equal(ragged.RaggedTensor(values).sum(), values.sum(1))
    if sys.platform == "linux":
        runtimes = set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", Path("/proc/self/maps").read_text()))
        assert len(runtimes) == 1, f"torch and the extension should share one OpenMP runtime, not {runtimes}"


if __name__ == "__main__":
    assert Path(fsa.__file__).is_relative_to(sys.prefix), f"{fsa.__file__} is not an installed copy"
    assert all(files(package).joinpath("py.typed").is_file() for package in (fsa, ragged))
    torch.manual_seed(0)
    torch.set_num_threads(2)
    check_loss()
    check_decode()
    check_threads()
    print(f"smoke test passed: Python {sys.version.split()[0]}, torch {torch.__version__}")
