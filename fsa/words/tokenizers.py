"""The libraries that know how a network's words were cut into pieces when it was trained."""

import base64
from typing import Any

from fsa.words.token_texts import is_byte_level


class SentencePieces:
    KEY = "model"  # In a packed lexicon.

    def __init__(self, data: bytes) -> None:
        try:
            import sentencepiece
        except ImportError:
            needed = "pip install 'ragged-fsa[sentencepiece]'"
            raise RuntimeError(f"reading a sentencepiece model needs `{needed}`") from None
        self.model: Any = sentencepiece.SentencePieceProcessor()
        try:
            self.model.load_from_serialized_proto(data)
        except RuntimeError:
            raise ValueError("this is not a sentencepiece model, or it is damaged") from None
        self.names: list[str] = [self.model.id_to_piece(i) for i in range(len(self.model))]

    def pieces(self, word: str) -> list[str]:
        return [self.names[piece] for piece in self.model.encode(word)]

    def packed(self) -> str:
        return base64.b64encode(self.model.serialized_model_proto()).decode()


class HuggingFacePieces:
    KEY = "tokenizer"

    def __init__(self, tokenizer: Any) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._tokenizer = tokenizer
        # Such a tokenizer marks a word only if a space comes before it.
        self._lead = " " * is_byte_level([name for name in tokenizer.get_vocab(with_added_tokens=False) if name])

    def pieces(self, word: str) -> list[str]:
        return list(self._tokenizer.encode(self._lead + word, add_special_tokens=False).tokens)

    def packed(self) -> str:
        return str(self._tokenizer.to_str())


Tokenizer = SentencePieces | HuggingFacePieces


def hugging_face_tokenizer(text: str) -> HuggingFacePieces | None:
    """From a tokenizer.json. Without the library, words are cut into the fewest pieces instead."""
    try:
        import tokenizers
    except ImportError:
        return None
    try:
        return HuggingFacePieces(tokenizers.Tokenizer.from_str(text))
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"the library tokenizers cannot read this tokenizer.json: {error}") from None


def unpacked_tokenizer(stored: dict[str, Any]) -> Tokenizer | None:
    if stored[SentencePieces.KEY] is not None:
        return SentencePieces(base64.b64decode(stored[SentencePieces.KEY]))
    return hugging_face_tokenizer(stored[HuggingFacePieces.KEY]) if HuggingFacePieces.KEY in stored else None
