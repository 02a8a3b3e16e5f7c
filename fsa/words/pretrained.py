"""What a Hugging Face model says of its own tokens."""

from typing import Any

from fsa.core.symbols import SymbolTable
from fsa.words.lexicon import Lexicon
from fsa.words.tokenizers import hugging_face_tokenizer

_BLANK_FIELDS = ("blank_token_id", "ctc_blank_id", "blank_id", "blank_index")


def lexicon_for(tokenizer: Any, config: Any, num_classes: int, blank: int | str | None) -> Lexicon:
    """One that spells by rule. Unless the blank is given or configured, it is guessed to be the padding."""
    names = {i: token for token, i in tokenizer.get_vocab().items()}
    separator = getattr(tokenizer, "word_delimiter_token", None)
    if separator is not None and str(separator) in names.values():
        names = {i: {str(separator): "|", "|": str(separator)}.get(token, token) for i, token in names.items()}
    tokens = SymbolTable({i: names.get(i, f"<unused{i}>") for i in range(num_classes)})
    named = [blank, *(getattr(config, field, None) for field in _BLANK_FIELDS)]
    pads = [pad for pad in (tokenizer.pad_token_id, config.pad_token_id) if pad in range(num_classes)]
    are_phones = "Phoneme" in type(tokenizer).__name__
    lexicon = Lexicon(
        (),
        tokens,
        blank=next((each for each in (*named, *pads) if each is not None), None),
        silence="|" if are_phones and "|" in tokens else None,
    )
    lexicon._alphabet.guesses_blank = all(each is None for each in named)
    lexicon._alphabet.are_phones |= are_phones
    if lexicon._alphabet.has_pieces and hasattr(tokenizer, "backend_tokenizer"):
        lexicon._tokenizer = hugging_face_tokenizer(tokenizer.backend_tokenizer.to_str())
    return lexicon
