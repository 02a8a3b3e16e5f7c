"""How an Fsa keeps what is assigned to it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.arguments import checked
from ragged.indexes import as_ints, check_same_device
from ragged.shape import regular_shape

if TYPE_CHECKING:
    from typing_extensions import Self

PerArc = Tensor | RaggedTensor


class AttributeValueError(ValueError, AttributeError):
    """Bad input whose fault lies in an attribute. Programs written for k2 catch it as an AttributeError."""


class unless_assigned(property):
    """A property that gives way to an attribute of its name, which programs and files from before it may have."""

    def __get__(self, fsa: Any, owner: type | None = None) -> Any:
        if fsa is None:
            return self
        assert self.fget is not None
        is_assigned = self.fget.__name__ in fsa._tensor_attr or self.fget.__name__ in fsa._non_tensor_attr
        return fsa.__getattr__(self.fget.__name__) if is_assigned else self.fget(fsa)


_FREE = unless_assigned()  # Stands for a name that the class does not have.


class AttributeStore:
    scores: Tensor

    _structure: Structure
    _tensor_attr: dict[str, Any]  # Per arc; "scores" is always here.
    _non_tensor_attr: dict[str, Any]

    @property
    def num_arcs(self) -> int:
        """How many arcs there are, in the whole batch if this is one."""
        return self._structure.num_arcs

    @property
    def device(self) -> torch.device:
        """The device of the arcs and of every per-arc attribute."""
        return self._structure.device

    def __getattr__(self, name: str) -> Any:
        linked = self.__dict__.get("_linked")  # See fsa/core/parameters.py.
        if linked and (name == "_tensor_attr" or name in linked.per_arc):
            return linked.current() if name == "_tensor_attr" else linked.current()[name]
        for store in ("_tensor_attr", "_non_tensor_attr"):
            if name in self.__dict__.get(store, ()):
                return self.__dict__[store][name]
        raise AttributeError(f"this Fsa has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("labels", "requires_grad"):
            object.__setattr__(self, name, value)
        elif name == "_properties":
            self.__dict__[name] = None
        elif name in self.__dict__ or not isinstance(getattr(type(self), name, _FREE), unless_assigned):
            raise AttributeValueError(f"{name!r} belongs to the Fsa class, and cannot be assigned")
        elif name == "scores" or isinstance(value, (Tensor, RaggedTensor)):
            if name == "scores":
                _check_scores(value)
            check_per_arc(self, value, name)
            self._non_tensor_attr.pop(name, None)
            self._tensor_attr[name] = value.resolve_neg() if name == "scores" else value
        elif name == "aux_labels_filler" and value != 0:
            raise ValueError("the filler of aux_labels must be 0")
        else:
            self._tensor_attr.pop(name, None)
            self._non_tensor_attr[name] = value

    def __delattr__(self, name: str) -> None:
        if name in ("labels", "scores"):
            raise AttributeError(f"an Fsa cannot do without its {name}")
        if name not in self._tensor_attr and name not in self._non_tensor_attr:
            raise AttributeError(f"this Fsa has no attribute {name!r}")
        self._tensor_attr.pop(name, None)
        self._non_tensor_attr.pop(name, None)

    @checked
    def named_tensor_attr(self, include_scores: bool = True) -> Iterator[tuple[str, Any]]:
        """(name, value) for each per-arc attribute, with `scores` among them if `include_scores`."""
        return iter([item for item in self._tensor_attr.items() if include_scores or item[0] != "scores"])

    def named_non_tensor_attr(self) -> Iterator[tuple[str, Any]]:
        """(name, value) for each attribute that is not per arc, such as `labels_sym`."""
        return iter(list(self._non_tensor_attr.items()))

    @checked
    def get_filler(self, attribute_name: str) -> float:
        """What `attribute_name` holds on arcs that an algorithm adds: the attribute `<name>_filler`, or else 0."""
        return self._non_tensor_attr.get(f"{attribute_name}_filler", 0)

    @checked
    def rename_tensor_attribute_(self, src_name: str, dest_name: str) -> Self:
        """Rename the per-arc attribute `src_name` to `dest_name`, in place, and with it `<name>_sym` and the like.

        Labels and scores are copied instead. Returns this automaton.
        """
        value = per_arc_attribute(self, src_name)
        if src_name == dest_name:
            return self
        stays = src_name in ("labels", "scores")
        setattr(self, dest_name, value.clone() if stays else value)
        if not stays:
            delattr(self, src_name)
        others = self._non_tensor_attr
        others.update(
            {dest_name + key[len(src_name) :]: others.pop(key) for key in list(others) if key.startswith(src_name)}
        )
        return self

    @checked
    def convert_attr_to_ragged_(self, name: str, remove_eps: bool = True) -> Self:
        """Turn the attribute `name` from one integer per arc into one list per arc, in place, and return this
        automaton.

        With `remove_eps`, 0 gives an empty list.
        """
        if name in ("labels", "scores"):
            raise ValueError(f"{name} cannot be ragged; copy them to another attribute first")
        values = as_ints(per_arc_attribute(self, name), name).clone()
        rows = RaggedTensor(regular_shape([self.num_arcs, 1], self.device), values)
        setattr(self, name, rows.remove_values_eq(0) if remove_eps else rows)
        return self

    def set_scores_stochastic_(self, scores: Tensor) -> None:
        """Set the scores to the log-softmax of `scores` over each state's arcs. Gradients reach `scores`."""
        _check_scores(scores)
        check_per_arc(self, scores, "scores")
        self.scores = RaggedTensor(self._structure.shape, scores).log_softmax().values


def _check_scores(scores: Any) -> None:
    if not (isinstance(scores, Tensor) and scores.dtype in (torch.float32, torch.float64)):
        raise TypeError(f"scores must be a float32 or float64 tensor, not {getattr(scores, 'dtype', type(scores))}")
    if scores.ndim != 1:
        raise ValueError(f"scores must have one dimension, not the shape {list(scores.shape)}")


def per_arc_attribute(fsa: AttributeStore, name: str) -> Any:
    if name != "labels" and name not in fsa._tensor_attr:
        raise AttributeValueError(f"this Fsa has no attribute {name!r} with an entry for each arc")
    return getattr(fsa, name)


def label_attribute(fsa: AttributeStore, name: str) -> PerArc:
    """An attribute that holds an integer, or a row of them, for each arc."""
    value = per_arc_attribute(fsa, name)
    flat = value if isinstance(value, Tensor) else value.values
    if flat.is_floating_point() or flat.is_complex() or flat.dtype is torch.bool:
        raise TypeError(f"the attribute {name!r} must hold integers, not {flat.dtype}")
    if flat.ndim != 1:
        raise ValueError(f"the attribute {name!r} must hold a label, or a ragged row of them, for each arc")
    return value


def check_per_arc(fsa: AttributeStore, value: PerArc, name: str) -> None:
    if isinstance(value, Tensor) and value.ndim == 0:
        raise ValueError(f"{name} needs an entry for each of {fsa.num_arcs} arcs, but is a scalar tensor")
    if len(value) != fsa.num_arcs:
        raise ValueError(f"{name} needs an entry for each of {fsa.num_arcs} arcs, but has {len(value)}")
    check_same_device(**{"the Fsa": fsa.device, name: value.device})
