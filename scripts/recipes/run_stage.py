"""Runs one stage under whichever k2 is on the path: `run_stage.py module.function results.json`."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
from measures import Report

import k2


def update_wheel() -> None:
    """Gives k2 1.23.4 the few things that today's toolkits expect. Nothing is patched on our side."""
    properties, search = k2.Fsa.properties.fget, k2.intersect_dense_pruned

    def without_check_of_edited_labels(fsa: k2.Fsa) -> int:
        fsa._non_tensor_attr["labels_version"] = fsa.labels._version
        return properties(fsa)

    def without_partial_paths(*args: Any, allow_partial: bool = False, **options: Any) -> k2.Fsa:
        return search(*args, **options)

    k2.Fsa.properties = property(without_check_of_edited_labels)
    k2.intersect_dense_pruned = without_partial_paths
    k2.index = k2.index_fsa


def main(function: str, results: str) -> None:
    torch.set_num_threads(1)
    if k2.__dev_version__.startswith("1.23."):
        update_wheel()
    module, name = function.split(".")
    report = Report(Path(results))
    getattr(importlib.import_module(module), name)(report)
    report.path.write_text(json.dumps(report.measures))


if __name__ == "__main__":
    main(*sys.argv[1:])
