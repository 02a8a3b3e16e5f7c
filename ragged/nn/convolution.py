"""Convolution over time."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ragged.nn.inputs import check_features
from ragged.nn.windows import Strip, Window, single
from ragged.tensor import RaggedTensor


def convolve(
    rows: RaggedTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    mode: str,
) -> RaggedTensor:
    """`functional.conv1d` over [row][step][channel], with a padding `mode`."""
    check_features("the input", rows, weight.size(1) * groups, weight)
    size, stride, dilation = weight.size(2), single(stride, "stride"), single(dilation, "dilation")
    if not isinstance(padding, str):
        total = 2 * single(padding, "padding", lowest=0)
    elif padding == "valid" or (padding == "same" and stride == 1):
        total = dilation * (size - 1) if padding == "same" else 0
    else:
        raise ValueError(f"padding must be a number, 'valid', or 'same' with a stride of 1; not {padding!r}")
    window = Window(size, stride, dilation, total // 2, total - total // 2, mode)
    strip = Strip(rows.shape, rows.values.size(0), window)
    options = ((1, strip.stride), 0, (1, strip.dilation), groups)
    result = functional.conv2d(strip.fill(rows.values), weight[:, :, None], bias, *options)
    return rows._of(strip.shape, strip.outputs(result))


class Conv1d(nn.Conv1d):
    """Over [row][step][channel], where torch's has the channels first. Each row is padded by itself.

    A row that is empty, or shorter than the kernel even with its padding, gives an empty row.

    >>> rows = RaggedTensor([[1.0, 2.0, 3.0], [], [4.0]]).unsqueeze(2)
    >>> Conv1d(1, 8, kernel_size=3, stride=2, padding=1)(rows).row_lengths().tolist()
    [2, 0, 1]
    """

    def forward(self, input: RaggedTensor) -> RaggedTensor:  # type: ignore[override]
        """[row][step][out channel], from `input`, [row][step][in channel]."""
        options = (self.stride, self.padding, self.dilation, self.groups, self.padding_mode)
        return convolve(input, self.weight, self.bias, *options)
