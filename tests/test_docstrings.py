"""Every public name says what it takes, and those that a newcomer meets first show it."""

import doctest
import functools
import inspect
import re

import pytest
import torch

import fsa
import ragged

PACKAGES = (fsa, ragged, ragged.nn)
SPECIAL_METHODS = ("__init__", "__call__", "__getitem__", "__setitem__")


def is_ours(value):
    return getattr(value, "__module__", "").split(".")[0] in ("fsa", "ragged")


def members(cls):
    """Name -> function, for the methods and properties that we wrote."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if is_ours(base)]):
        for name, value in vars(base).items():
            for holder in ("fget", "func", "__func__"):
                value = getattr(value, holder, value)
            is_written = inspect.isfunction(value) and inspect.unwrap(value).__code__.co_filename.endswith(".py")
            if is_written and is_ours(value) and (not name.startswith("_") or name in SPECIAL_METHODS):
                found[name] = value
    return found


@functools.cache
def surface():
    """Public name -> (its docstring, its arguments). A class stands for its constructor and its fields."""
    entries = {}
    for package in PACKAGES:
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.ismodule(value):
                continue
            if not inspect.isclass(value):
                entries[path] = value.__doc__ or "", arguments(value)
                continue
            own = members(value)
            entries |= {f"{path}.{method}": (each.__doc__ or "", arguments(each)) for method, each in own.items()}
            doc, taken = entries.pop(f"{path}.__init__", ("", []))
            fields = [field for field in vars(value).get("__annotations__", {}) if not field.startswith("_")]
            is_generated = (value.__doc__ or "").startswith(f"{name}(")
            entries[path] = "" if is_generated else f"{value.__doc__ or ''}{doc}", [*taken, *fields]
    return entries


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [name for name in named if name not in ("self", "cls") and not name.startswith("_")]


def quoted(doc):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", doc, re.DOTALL))))


def described(path):
    """The names that a docstring quotes, and the arguments described for what it sends its reader to."""
    doc, _ = surface()[path]
    names = quoted(doc)
    for other in re.findall(r"(?:\b[Aa]s (?:for|in)|\bthose of|\b[Ss]ee)\s+`([\w.]+)`", doc):
        homes = [other, f"{path.rpartition('.')[0]}.{other}", *(f"{package.__name__}.{other}" for package in PACKAGES)]
        if other.startswith("torch."):
            names |= set(re.findall(r"\w+", functools.reduce(getattr, other.split(".")[1:], torch).__doc__))
        names |= {name for home in homes if home in surface() for name in quoted(surface()[home][0])}
    return names


def test_every_public_name_has_a_docstring():
    assert len(surface()) > 350
    assert [path for path, (doc, _) in surface().items() if len(doc.split()) < 3] == []


def test_docstrings_describe_every_argument():
    missing = {path: [name for name in taken if name not in described(path)] for path, (_, taken) in surface().items()}
    assert {path: names for path, names in missing.items() if names} == {}


def start_here():
    return re.findall(r'"(\w+)"', inspect.getsource(fsa).split("# Start here")[1].partition("#")[0])


@pytest.mark.parametrize("name", start_here())
def test_each_name_to_start_with_has_an_example_that_runs(name):
    value = getattr(fsa, name)
    example = doctest.DocTestParser().get_doctest(value.__doc__, dict(vars(inspect.getmodule(value))), name, None, 0)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
