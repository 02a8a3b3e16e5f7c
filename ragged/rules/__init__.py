"""What torch's functions do with a ragged tensor. Each module adds the rules of one kind to `table.RULES`."""

from ragged.rules import along, dense, losses, pointwise, reductions, reshaping

__all__ = ["along", "dense", "losses", "pointwise", "reductions", "reshaping"]
