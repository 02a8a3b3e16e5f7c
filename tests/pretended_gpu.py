"""CPU tensors that pass for CUDA ones, and refuse what those would."""

import contextlib
import re
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ragged import RaggedTensor
from ragged.launch import gpu, launcher

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_MAY_MIX = (
    *("copy_", "grad", "data", "_has_compatible_shallow_copy_type", "_nested_view_from_jagged"),
    *("ctc_loss", "lstm", "gru", "rnn_tanh", "rnn_relu"),  # These take lengths on the CPU, as do the next.
    *("_pack_padded_sequence", "_pad_packed_sequence"),
)
_BACKWARDS = ("apply", "apply_boxed")  # Which of them autograd calls depends on its version.
# What torch says on a CPU where its CUDA kernels assert. These errors depend on values, which only the device can see.
_ASSERTS = re.compile(
    r"(index|Target) -?\d+ is out of bounds|index out of range in self|out of DATA bounds|tried to access index"
    r"|not in the valid range|Expected idx >= 0|Class values must be|probability tensor contains"
    r"|repeats can not be negative|allocated size does not match"
)


class DeviceAssert(BaseException):
    """On a GPU, every later call in the process would fail. No `except Exception` can hide it."""


def _tensors(values):
    """Every operation calls this twice, and torch's own `tree_leaves` takes several times as long."""
    if isinstance(values, Tensor):
        return [values] if values.layout is torch.strided else []
    items = values.values() if isinstance(values, dict) else values if isinstance(values, (list, tuple)) else ()
    return [tensor for item in items for tensor in _tensors(item)]


def is_on_gpu(tensor):
    return tensor.layout is not torch.strided or hasattr(tensor.untyped_storage(), "is_on_gpu")


def _is_meta(device):
    return not isinstance(device, Tensor) and str(device) == "meta"


def _put_on_gpu(values):
    for tensor in _tensors(values):
        tensor.untyped_storage().is_on_gpu = True
    return values


def _moved(tensor, *args, copy=False, **options):
    device, dtype, *_ = torch._C._nn._parse_to(*args, **options)
    to_gpu = is_on_gpu(args[0]) if args and isinstance(args[0], Tensor) else None
    to_gpu = (is_on_gpu(tensor) if device is None else device.type == "cuda") if to_gpu is None else to_gpu
    layout = options.get("memory_format", torch.preserve_format)
    moved = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != is_on_gpu(tensor), memory_format=layout)
    return _put_on_gpu(moved) if to_gpu else moved


class Pretence(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if any(not issubclass(kind, Tensor) for kind in types):  # A ragged tensor's rule then runs under this mode.
            return NotImplemented
        if function.__name__ == "__eq__" and isinstance(args[1], RaggedTensor):  # Torch leaves it out of `types`.
            with Pretence():
                return args[1] == args[0]
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ in ("__get__", "__set__") else function.__name__
        if name in ("device", "is_cuda", "is_cpu") and args and isinstance(args[0], Tensor) and not args[0].is_meta:
            is_cuda = is_on_gpu(args[0])
            return {"device": CUDA if is_cuda else CPU, "is_cuda": is_cuda, "is_cpu": not is_cuda}[name]
        if name == "to" and any(map(_is_meta, (*args[1:], kwargs.get("device")))):
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return _moved(*args, **kwargs) if name == "to" else _moved(*args, CPU)
        if kwargs.get("device") is not None and not _is_meta(kwargs["device"]):
            to_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = function(*args, **kwargs)
            if to_gpu and kwargs.get("requires_grad"):
                return _put_on_gpu(result.detach().clone()).requires_grad_()
            return _put_on_gpu(result.clone()) if to_gpu else _moved(result, CPU)
        inputs = _tensors([args, kwargs])
        if not any(map(is_on_gpu, inputs)) and function is not torch.autograd.grad:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("a CUDA tensor cannot become a NumPy array")
        if name in ("__getitem__", "__setitem__"):  # Indexes may be on the CPU, and a slice is assigned by copying.
            inputs = [args[0], *(_tensors(args[2:]) if _tensors(args[1]) else [])]
        if name not in _MAY_MIX and any(x.ndim and not is_on_gpu(x) for x in inputs):
            raise RuntimeError(f"{name} was given both CUDA and CPU tensors")
        try:
            result = function(*args, **kwargs)
        except (IndexError, RuntimeError) as error:
            has_indexes = any(not x.is_floating_point() and x.ndim for x in _tensors([args[1:] or args, kwargs]))
            if (has_indexes or name == "multinomial") and _ASSERTS.search(str(error)):
                raise DeviceAssert(f"{name} would end the CUDA context: {error}") from error
            raise
        if function is torch.autograd.grad:  # Each gradient is where its input is.
            leaves = _tensors(args[1])
            return tuple(None if grad is None else _moved(grad, leaf) for grad, leaf in zip(result, leaves))
        if name == "_pack_padded_sequence":  # Its batch sizes stay on the CPU.
            return _put_on_gpu(result[0]), result[1]
        return result if name == "copy_" else _put_on_gpu(result)


def run_on_host(kernel, arguments, teams, device):
    launcher.HOST_KERNELS[kernel](arguments, teams, 1)


@contextlib.contextmanager
def pretended_gpu(run=run_on_host):
    """Yields the device. `run` takes the place of `ragged.launch.gpu.run`."""

    def in_backward(apply):
        def applied(node, *grads):
            with Pretence():
                return apply(node, *(grads if getattr(node, "on_cpu", False) else _put_on_gpu(grads)))

        return applied

    plain_apply = torch.autograd.Function.apply.__func__

    def tagged(cls, *args, **kwargs):
        result = plain_apply(cls, *args, **kwargs)
        for each in _tensors(result):
            if isinstance(each.grad_fn, BackwardCFunction):
                each.grad_fn.on_cpu = each.device.type == "cpu"
        return result

    patches = {name: in_backward(apply) for name, apply in vars(BackwardCFunction).items() if name in _BACKWARDS}
    with (
        mock.patch.object(torch.autograd.Function, "apply", classmethod(tagged)),
        mock.patch.object(gpu, "run", run),
        mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),  # In a CUDA build of torch.
        mock.patch.multiple(BackwardCFunction, **patches),
        Pretence(),
    ):
        yield torch.device("cuda")  # With no index, as callers write it.
