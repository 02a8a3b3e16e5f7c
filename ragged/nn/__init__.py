"""torch's layers and losses, taking ragged input. Each has its parent's constructor and `state_dict`."""

from ragged.nn import rules  # noqa: F401  (It enters torch's functions in the table.)
from ragged.nn.attention import scaled_dot_product_attention
from ragged.nn.convolution import Conv1d
from ragged.nn.embedding import EmbeddingBag
from ragged.nn.losses import CrossEntropyLoss, CTCLoss, cross_entropy, ctc_loss
from ragged.nn.multihead import MultiheadAttention
from ragged.nn.multilabel import (
    BCEWithLogitsLoss,
    MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss,
    binary_cross_entropy_with_logits,
    multilabel_margin_loss,
    multilabel_soft_margin_loss,
)
from ragged.nn.pooling import AdaptiveAvgPool1d, AdaptiveMaxPool1d, AvgPool1d, MaxPool1d
from ragged.nn.recurrent import GRU, LSTM, RNN
from ragged.nn.transformer import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveMaxPool1d",
    "AvgPool1d",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "Conv1d",
    "CrossEntropyLoss",
    "EmbeddingBag",
    "MaxPool1d",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiheadAttention",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "ctc_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "scaled_dot_product_attention",
]
