from functools import partial

import pytest
from toolkit_files import run_commands


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs commands in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return partial(run_commands, capsys)
