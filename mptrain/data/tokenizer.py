"""Turns texts into the token ids that a pretrained network reads."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from mptrain.errors import InputError, import_extra

MAX_TOKENS = 8192
# Fills a row after its text's last token.
NO_TOKEN = -1


class TextInput(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, dict=True):
    """The texts that a backbone expects."""

    tokenizer: str  # The text of a `tokenizer.json`, whose own padding and truncation are unused.
    max_tokens: Annotated[int, Meta(ge=3, le=MAX_TOKENS)]  # With the markers at both ends.
    cut: Literal["left", "right"] = "right"  # The end that a longer text loses.
    lowercase: bool = False  # Whether texts are in lower case before the tokenizer sees them.
    prompt: str = ""  # What is put before each text.

    @functools.cached_property
    def compiled(self) -> Any:
        """The `CompiledTokenizer`."""
        tokenizers = import_extra("tokenizers", "text")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer)
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(self.max_tokens, direction=self.cut)
            return tokenizer.compile()
        except ValueError as error:
            raise InputError(f"cannot read the tokenizer: {str(error)[:200]}") from None

    def ids(self, texts: Sequence[str]) -> np.ndarray:
        """Texts × `max_tokens` of float32, filled up with NO_TOKEN."""
        ids = np.full((len(texts), self.max_tokens), NO_TOKEN, np.float32)
        encode = self.compiled.encode
        for row, text in zip(ids, texts, strict=True):
            try:
                own = encode(self._prepared(text)).ids
            except ValueError as error:
                raise InputError(f"cannot tokenize {text[:40]!r}: {str(error)[:200]}") from None
            row[: len(own)] = own
        return ids

    def _prepared(self, text: str) -> str:
        text = (self.prompt + text).strip()
        if not text.isascii():  # The tokenizer refuses a lone surrogate.
            text = text.encode(errors="replace").decode()
        return text.lower() if self.lowercase else text
