"""What every public algorithm does first: leave `torch.compile`, and check its arguments' types."""

from ragged.launch import eager

algorithm = eager
