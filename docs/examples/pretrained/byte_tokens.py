"""The tokens of a byte-level tokeniser, spelt in hexadecimal so that any of them fits on a line."""

from transformers import PreTrainedTokenizerBase

# Such a tokeniser writes a visible Latin-1 byte as itself, and the others as the characters from 256 on.
_HIDDEN = dict(enumerate((byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()), 256))


def spell(token: str) -> str:
    return token.translate(_HIDDEN).encode("latin-1").hex()


def vocabulary_lines(tokenizer: PreTrainedTokenizerBase) -> str:
    """A special token has no text."""
    tokens = enumerate(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    special = tokenizer.added_tokens_decoder
    return "".join(f"{'' if number in special else spell(token)}\n" for number, token in tokens)
