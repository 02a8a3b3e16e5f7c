"""Every public call, with one argument varied at a time. `FSA_SEEDS=50` tries more samples and positions."""

import contextlib
import dis
import math
import os
import random
import re
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch

import fsa
from public_calls import CALLS, COVERED_ELSEWHERE, RECORDS, VIEWS, Call, public_names
from value_exemptions import is_exempt, is_too_large
from variations import (
    DTYPES,
    LAYOUTS,
    agree,
    flattened,
    has_nan,
    main_tensor,
    odd_forms,
    tensors_in,
    with_entry,
    with_tensors,
)

pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = str(Path(fsa.__file__).parents[1])
PRETENCE = re.compile("pretended_gpu|gpu_sim")  # With no GPU, these files stand between a call and torch.
CHANGES_ITS_INPUT = re.compile(
    r"^search|[a-z]_\(|__set|index_add|levenshtein_alignment|tokens\.add|[sS]treams|advanced|\.feed|reset_parameters"
)
# What a message may call an argument, other than by its name.
NOUNS = {
    fsa.Fsa: "automat|Fsa|graph|lattice|arc|label|attribute|score|batches|cycle|a size of",
    fsa.DenseFsaVec: "log_probs|segment|network's output",
    fsa.RaggedTensor: "ax[ie]s|row|values|elements|a size of|stored as",
    fsa.RaggedShape: "ax[ie]s|row|shape",
    tuple: r"input \d|log_probs|nothing to",
    list: r"input \d|sample \d|transcript|nothing to",
}
SYNONYMS = {
    **dict.fromkeys(["i", "key", "indexes"], "index"),
    **dict.fromkeys(["log_prob", "log_probs", "dense_fsa_vec"], "network's output|log_probs|segment"),
    "dense": "network's output",
    **dict.fromkeys(["arcs", "sources", "dict_in", "num_states"], "automat|arc"),
    **dict.fromkeys(["other", "value"], "operand|tensor of|values"),
    **{"data": "ax[ie]s|position|lists", "src": "size of|value", "ends": "length", "boost": "phrase", "path": "token"},
}


def _is_ours(error):
    """Whether a `raise` of the library's made it, or one of its sequential algorithms; not torch or the launcher."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code, module = last.tb_frame.f_code, last.tb_frame.f_globals.get("__name__", "")
    is_meant = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS" or "_native" in code.co_names
    return is_meant and module.partition(".")[0] in ("fsa", "ragged")


class Trial:
    """Runs variations of one call, and lists what is wrong with them."""

    def __init__(self, text, seed, device):
        self.call, self.rng = Call(text, seed, device), random.Random(f"{text}{seed}")
        self.changes_input = CHANGES_ITS_INPUT.search(text)
        self.arguments, self.faults, self.count = self.call.arguments(), [], 0
        self.expected = self.answer({})

    def answer(self, changed):
        arguments = {**(self.call.arguments() if self.changes_input else self.arguments), **changed}
        if isinstance(arguments.get("generator"), torch.Generator):
            arguments["generator"].manual_seed(0)
        result = self.call(arguments)
        return flattened([result, list(arguments.values())] if self.changes_input and result is None else result)

    def fault(self, name, case, problem):
        if not is_exempt(self.call.text, finding := f"{name}, {case}: {problem}"):
            self.faults.append(finding)

    def attempt(self, name, case, make):
        """The answer, or None if the value cannot be made or is refused. A poor refusal is a fault."""
        if is_too_large(self.call.text, f"{name}, {case}"):
            return None
        try:
            value = make()
        except (ValueError, TypeError, IndexError, AttributeError):
            return None
        self.count += 1
        try:
            return self.answer({name: value})
        except Exception as error:
            if not self._is_clear(error, name, value):
                place = [x for x in traceback.extract_tb(error.__traceback__) if not PRETENCE.search(x.filename)][-1]
                self.fault(name, case, f"unclear {error!r:.200} at {place.filename.removeprefix(ROOT)}:{place.lineno}")
            return None

    def _is_clear(self, error, name, value):
        """It is one of ours, and names the argument, one that it must fit, or a size that is too large."""
        is_ours = _is_ours(error)
        if not isinstance(error, (ValueError, TypeError, IndexError, RuntimeError)):
            return False
        if is_ours and isinstance(value, str) and value in str(error):
            return True
        if not is_ours:
            return name in ("device", "dtype") and name in str(error)
        names = [re.sub("(?<=...)s$", "s?", each).replace("_", ".") for each in self.arguments if each != "self"]
        kind = next((kind for kind in NOUNS if isinstance(self.arguments[name], kind)), None)
        words = [rf"\b{each}\b" for each in names] + [SYNONYMS.get(name), NOUNS.get(kind), "the limit is"]
        return re.search("|".join(filter(None, words)), str(error), re.IGNORECASE)

    def same(self, name, case, make, reference=None, tolerance=1e-4, may_refuse=False):
        found = self.attempt(name, case, make)
        if found is None and may_refuse:
            return
        expected = self.expected if reference is None else self.attempt(name, case, reference)
        if found is None and expected is not None:
            self.fault(name, case, "refused")
        elif found is not None and expected is not None and not agree(found, expected, tolerance):
            self.fault(name, case, "another answer")

    def refused(self, name, case, value):
        if self.attempt(name, case, lambda: value) is not None:
            self.fault(name, case, "accepted")

    def changed(self, name, change):
        return lambda: with_tensors(self.call.argument(name) if self.changes_input else self.arguments[name], change)


def vary_layouts(trial, name, tensor):
    for case, layout in LAYOUTS.items():
        if not (trial.changes_input and case in ("expanded", "overlapping")):
            copied = trial.changed(name, lambda x, layout=layout: layout(x).resolve_neg().contiguous())
            trial.same(name, case, trial.changed(name, layout), copied)


def _cast(tensor, dtype):
    return (tensor.abs() if tensor.dtype.is_signed and not dtype.is_signed else tensor).to(dtype)


def vary_dtypes(trial, name, tensor):
    wider = {torch.int32: torch.int64, torch.float32: torch.float64}.get(tensor.dtype)
    for dtype in (each for each in DTYPES if each is not tensor.dtype):
        cast = trial.changed(name, lambda x, dtype=dtype: _cast(x, dtype))
        back = trial.changed(name, lambda x, dtype=dtype: _cast(x, dtype).to(x.dtype))
        if dtype is wider:
            trial.same(name, str(dtype), cast)
        else:
            trial.same(name, str(dtype), cast, back, tolerance=0.1, may_refuse=True)


def vary_entries(trial, name, tensor):
    position = trial.rng.randrange(tensor.numel())

    def holding(number, dtype=tensor.dtype):
        make = trial.changed(name, lambda x: with_entry(x.to(dtype), position, number))
        return trial.attempt(name, f"an entry of {number}", make)

    def matters(*numbers):
        return not all((other := holding(number)) and agree(other, trial.expected) for number in numbers)

    if tensor.is_floating_point():
        holding(math.inf)
        if (found := holding(math.nan)) and not has_nan(found) and matters(-30, 30):
            trial.fault(name, "NaN", "dropped")
        if (found := holding(-math.inf)) and (near := holding(-3e4)) and not _is_limit(found, near):
            trial.fault(name, "-inf", "not the limit of low scores")
    elif tensor.dtype is not torch.bool:
        own = int(tensor.flatten()[position])
        for number in (-7, -1, 1000, 2**31 - 1, -(2**31)):
            holding(number)
        found = holding(own + 2**32, torch.int64)
        if found and agree(found, trial.expected, 0) and matters(own + 1000):
            trial.fault(name, "2**32 too large", "truncated")


def _is_limit(found, near):
    """No NaN; and unless arcs were dropped, the same numbers wherever the low score leaves ordinary ones."""
    if [np.shape(part) for part in found] != [np.shape(part) for part in near]:
        return not has_nan(found)
    pairs = [(a, b) for a, b in zip(found, near) if not isinstance(a, str)]
    return all(np.where(abs(b) > 500, abs(a) > 500, np.isclose(a, b, 0.02, 0.02)).all() for a, b in pairs)


def vary_argument(trial, name):
    value = trial.arguments[name]
    for case, make in odd_forms(value):
        trial.attempt(name, case, make)
    if name != "self" and trial.call.function is not fsa.concat:
        trial.refused(name, "an object", object())
        for other in (None, "?", 1.5, [1.5], torch.ones(2), fsa.RaggedTensor([[1]])):
            trial.attempt(name, f"a {type(other).__name__}", lambda other=other: other)
    if type(value) in (bool, int, float):
        trial.same(name, "NumPy", lambda: np.array(value)[()])
    if type(value) is int:
        if not re.search("float|Any", str(trial.call.parameters[name].annotation)):
            trial.refused(name, "fractional", value + 0.5)
        found, other = (trial.attempt(name, f"{step} more", lambda step=step: value + step) for step in (2**32, 1000))
        if found and agree(found, trial.expected, 0) and not (other and agree(other, found)):
            trial.fault(name, "2**32 too large", "truncated")
    if type(value) in (int, float):
        found = trial.attempt(name, "NaN", lambda: math.nan)
        if found and not has_nan(found):
            trial.fault(name, "NaN", "dropped")
    if (tensor := main_tensor(value)) is not None:
        for vary in (vary_layouts, vary_dtypes, vary_entries):
            vary(trial, name, tensor)


def check_purity(trial):
    """Inputs stay as they were, share no memory with the result, and have their later edits seen."""
    arguments = trial.call.arguments()
    before = flattened(tensors_in(arguments))
    result = trial.call(arguments)
    if not agree(before, flattened(tensors_in(arguments)), 0):
        trial.fault("inputs", "a valid call", "modified")
    storages = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(arguments) if tensor.numel()}
    if any(tensor.untyped_storage().data_ptr() in storages for tensor in tensors_in(result)):
        trial.fault("inputs", "a valid call", "aliased")
    for name in (name for name in arguments if tensors_in(arguments[name])):
        used, unused = trial.call.argument(name), trial.call.argument(name)
        trial.answer({name: used})
        edit(used), edit(unused)
        trial.same(name, "edited after a call", lambda used=used: used, lambda unused=unused: unused)


@torch.no_grad()
def edit(value):
    """In place, and so that it mostly stays valid."""
    for tensor in tensors_in(value):
        if tensor.is_floating_point():
            tensor.copy_(tensor.flip(-1))
        elif tensor.dtype is not torch.bool:
            tensor.copy_(torch.where((tensor == 1) | (tensor == 2), 3 - tensor, tensor))


def check_inference_mode(trial):
    for name in (name for name, value in trial.arguments.items() if not isinstance(value, (int, float, str))):

        def make(name=name):
            with torch.inference_mode():
                return trial.call.argument(name)

        if not trial.changes_input:  # Torch allows no edit outside the mode.
            trial.same(name, "made in inference mode", make)
    made_outside = trial.call.arguments()
    with torch.inference_mode():
        for case, arguments in (("made inside", trial.call.arguments()), ("made outside", made_outside)):
            trial.count += 1
            if not agree(trial.answer(arguments), trial.expected):
                trial.fault("inputs", f"inference mode, {case}", "another answer")


def gradients(trial, arguments, between=lambda: None):
    """Those of a weighted sum of the result, for every float input that may have one; None if there are none."""
    leaves = [x.requires_grad_() for x in tensors_in(arguments) if x.is_floating_point() and not x.is_inference()]
    outputs = [x for x in tensors_in(trial.call(arguments)) if x.requires_grad]
    if not (outputs and leaves):
        return None
    weighted = (x.flatten() * torch.arange(1, x.numel() + 1, device=x.device).cos() for x in outputs)
    total = sum(x.where(x.isfinite(), 0).sum() for x in weighted)
    between()
    trial.count += 1
    return flattened(torch.autograd.grad(total, leaves, allow_unused=True))


def check_gradients(trial):
    if re.match("determinize|minimize", trial.call.text) or not (expected := gradients(trial, trial.call.arguments())):
        return
    for name in (name for name, value in trial.arguments.items() if tensors_in(value)):
        arguments = trial.call.arguments()
        try:
            if not agree(gradients(trial, arguments, lambda value=arguments[name]: edit(value)), expected):
                trial.fault(name, "edited before backward", "another gradient")
        except RuntimeError as error:
            if "inplace" not in str(error):
                raise
        with torch.inference_mode():
            made_inside = trial.call.argument(name)
        try:
            gradients(trial, {**trial.call.arguments(), name: made_inside})
        except RuntimeError as error:
            trial.fault(name, "inference tensors, with gradients", f"{error!r:.100}")
        if (tensor := main_tensor(trial.arguments[name])) is not None and tensor.is_floating_point():
            arguments, position = trial.call.arguments(), trial.rng.randrange(tensor.numel())
            arguments[name] = with_tensors(arguments[name], lambda x, at=position: with_entry(x, at, -math.inf))
            with contextlib.suppress(ValueError):
                if has_nan(gradients(trial, arguments)):
                    trial.fault(name, "-inf", "a NaN gradient")


def tried(text, seed, device):
    trial = Trial(text, seed, device)
    for name in trial.arguments:
        vary_argument(trial, name)
    check_inference_mode(trial)
    if not trial.changes_input:
        check_purity(trial)
        check_gradients(trial)
    return trial


@pytest.mark.parametrize("text", CALLS)
def test_a_varied_argument_gives_the_right_answer_or_a_clear_error(device, text):
    for seed in range(int(os.environ.get("FSA_SEEDS", 1))):
        trial = tried(text, seed, device)
        assert trial.faults == []
        # Inference mode is two variations of any call, and each argument that the caller gives has seven or more.
        assert trial.count >= 2 + 7 * len(trial.arguments.keys() - {"self", "fsas"})


def test_an_error_that_says_nothing_names_no_argument():
    def raised_by_the_library():
        try:
            fsa.Topology("zzz", 1)
        except ValueError as error:
            error.args = ("zzz",)
            return error

    error, accepted = raised_by_the_library(), []
    for text in CALLS:
        trial = Trial(text, 0, torch.device("cpu"))
        accepted += [(text, name) for name in trial.arguments if trial._is_clear(error, name, None)]
    assert accepted == []


def test_every_public_name_has_a_call():
    called = {Call(text, 0, torch.device("cpu")).function for text in CALLS}
    excused = {*" ".join([*COVERED_ELSEWHERE.values(), RECORDS]).split()}
    missing = {name for name, item in public_names() if item not in called and name.split(".")[0] not in VIEWS}
    layers = {name for name, item in public_names() if name.startswith("nn.") and isinstance(item, type)}
    assert missing - layers == excused  # The layers' constructors are torch's.
