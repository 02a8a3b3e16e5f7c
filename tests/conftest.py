import os
from pathlib import Path

import hypothesis
import pytest
import torch

from gpu_sim.plugin import MODES, Plugin


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], help="run only the tests of this device")
    modes = "; ".join(f"{name}: {meaning}" for name, meaning in MODES.items())
    parser.addoption("--gpu-sim", choices=MODES, help=f"run the cuda tests with no GPU. {modes}")


def pytest_configure(config):
    if mode := config.getoption("--gpu-sim"):
        config.option.device = "cuda"
        config.pluginmanager.register(Plugin(mode))
    count = 8 if config.getoption("--device") == "cuda" else 50
    options = {
        "derandomize": True,
        "deadline": None,
        "database": None,
        "suppress_health_check": list(hypothesis.HealthCheck),
    }
    hypothesis.settings.register_profile("seeded", max_examples=count, **options)
    hypothesis.settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--device")
        names = [chosen] if chosen else ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
        metafunc.parametrize("device", [torch.device(name, 0 if name == "cuda" else None) for name in names], ids=names)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") == "cuda":
        items[:] = [item for item in items if "device" in getattr(item, "fixturenames", ())]
    shard, count = map(int, os.environ.get("FSA_SHARD", "0/1").split("/"))
    items[:] = items[shard::count]


@pytest.fixture(scope="session")
def speech():
    """The folder of real data that docs/performance.md describes."""
    root = Path(__file__).resolve().parent.parent
    for folder in (os.environ.get("FSA_SPEECH"), root.parent / "shared" / "speech", root / ".carry" / "speech"):
        if folder and Path(folder, "emissions.npz").exists():
            return Path(folder)
    pytest.skip("the speech data is absent")


@pytest.fixture
def small_tiles(monkeypatch):
    """Flat work of nearly any size spans several teams, and so takes the launches that fold their results."""
    monkeypatch.setattr("ragged.launch.launcher.ITEMS_PER_TEAM", {"cpu": 16, "cuda": 16})


@pytest.fixture
def least_room(monkeypatch):
    """Every buffer whose size is not known ahead starts with room for one item."""
    monkeypatch.setattr("fsa.search.beam.MAX_FIRST_ROOM", 1)
    monkeypatch.setattr("fsa.algorithms.product.MAX_FIRST_ROOM", 1)
