"""What the files beside a text encoder say of its tokenizer, and of how it makes one vector.

They are read as transformers and sentence-transformers read them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from mptrain.data.tokenizer import MAX_TOKENS, TextInput
from mptrain.errors import InputError, import_extra
from mptrain.net.backbones.checkpoint import Checkpoint
from mptrain.net.backbones.hub import MODULES

TOKENIZER = "tokenizer.json"
VOCABULARY = "vocab.txt"
TOKENIZER_CONFIG = "tokenizer_config.json"
SENTENCE_CONFIG = "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
POOLING_FOLDER = "1_Pooling"
POOLING = f"{POOLING_FOLDER}/config.json"
FILES = (TOKENIZER, VOCABULARY, TOKENIZER_CONFIG, MODULES, SENTENCE_CONFIG, PROMPTS, POOLING)

# The modes of `token_pool`, by the old and the new names of a pooling's config.
POOLING_MODES: dict[str, Literal["mean", "first"]] = {
    "mean_tokens": "mean",
    "mean": "mean",
    "cls_token": "first",
    "cls": "first",
}
# The classes whose tokenizer follows from a vocabulary alone.
WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")
# The keys of a tokenizer's config that override its normalizer, and their names there.
NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
MARKERS = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}

Contents = TypeVar("Contents")


class _Module(Struct):
    type: str
    path: str = ""


class _SentenceConfig(Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _Prompts(Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: int | None = None


class _TokenizerConfig(Struct):
    tokenizer_class: str | None = None
    model_max_length: float | None = None
    truncation_side: Literal["left", "right"] = "right"
    do_basic_tokenize: bool = True
    never_split: list[str] | None = None
    auto_map: Any = None


class Pooling(NamedTuple):
    mode: Literal["mean", "first"]
    has_unit_length: bool


def _refusal(checkpoint: Checkpoint, cause: str) -> InputError:
    return InputError(f"cannot use {checkpoint.origin.name}: {cause}")


def _read(checkpoint: Checkpoint, file: str, kind: type[Contents], absent: bytes) -> Contents:
    path = checkpoint.beside(file)
    try:
        return msgspec.json.decode(path.read_bytes() if path else absent, type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"cannot read the {file} of {checkpoint.origin.name}: {error}") from None


def read_pooling(checkpoint: Checkpoint) -> Pooling:
    """How the tokens become one vector. A bare BERT gives their mean."""
    modules = _read(checkpoint, MODULES, list[_Module], b"[]")
    kinds = [module.type.rpartition(".")[2] for module in modules]
    paths = [module.path for module in modules[:2]]
    is_usual = kinds[:2] == ["Transformer", "Pooling"] and kinds[2:] in ([], ["Normalize"])
    if modules and not (is_usual and paths == ["", POOLING_FOLDER]):
        listed = ", ".join(kinds)[:100]
        only = f"Transformer, Pooling in {POOLING_FOLDER}, and Normalize"
        raise _refusal(checkpoint, f"its {MODULES} lists {listed!r}, and only {only} are read")
    if modules and not checkpoint.beside(POOLING):
        raise _refusal(checkpoint, f"it has no {POOLING}")
    config = checkpoint.settings(POOLING)
    flags = {"pooling_mode_mean_tokens": True, **config}
    prefix = "pooling_mode_"
    modes = [key.removeprefix(prefix) for key, on in flags.items() if key.startswith(prefix) and on]
    if named := config.get("pooling_mode"):
        modes = list(map(str, named if isinstance(named, list) else [named]))
    if len(modes) != 1 or modes[0] not in POOLING_MODES:
        listed = " and ".join(modes)[:100]
        raise _refusal(checkpoint, f"it pools by {listed!r}, not by the mean or the first token")
    if _prompt(checkpoint) and not config.get("include_prompt", True):
        raise _refusal(checkpoint, "it leaves its prompt out of the pooling")
    return Pooling(POOLING_MODES[modes[0]], "Normalize" in kinds)


def _prompt(checkpoint: Checkpoint) -> str:
    config = _read(checkpoint, PROMPTS, _Prompts, b"{}")
    if config.truncate_dim:
        raise _refusal(checkpoint, f"its {PROMPTS} sets truncate_dim")
    return config.prompts.get(config.default_prompt_name or "") or ""


def read_text_input(checkpoint: Checkpoint, positions: int, words: int) -> TextInput:
    """The tokenizer, for a network with embeddings of so many positions and token ids."""
    sentences = _read(checkpoint, SENTENCE_CONFIG, _SentenceConfig, b"{}")
    config = _read(checkpoint, TOKENIZER_CONFIG, _TokenizerConfig, b"{}")
    longest = int(min(sentences.max_seq_length or config.model_max_length or positions, positions))
    if not 3 <= longest <= MAX_TOKENS:
        raise _refusal(checkpoint, f"it reads {longest:,} tokens, not 3 to {MAX_TOKENS:,}")
    try:
        tokenizer = _tokenizer(checkpoint, config).to_str()
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise _refusal(checkpoint, f"its tokenizer is damaged ({str(error)[:200]})") from None
    cut = config.truncation_side
    text_input = TextInput(tokenizer, longest, cut, sentences.do_lower_case, _prompt(checkpoint))
    markers = text_input.compiled.encode("").ids
    if not markers:
        raise _refusal(checkpoint, "its tokenizer adds no marker, such as [CLS], to a text")
    if (count := max(text_input.compiled.get_vocab_size(), max(markers) + 1)) > words:
        raise _refusal(checkpoint, f"its tokenizer has {count:,} tokens, its weights {words:,}")
    return text_input


def _tokenizer(checkpoint: Checkpoint, config: _TokenizerConfig) -> Any:
    """The library's editable `Tokenizer`."""
    tokenizers = import_extra("tokenizers", "text")
    settings = checkpoint.settings(TOKENIZER_CONFIG)
    kind = (config.tokenizer_class or WORDPIECE_CLASSES[0]).removesuffix("Fast")
    if config.auto_map:
        raise _refusal(checkpoint, "its tokenizer is code of its own, which is never run")
    if path := checkpoint.beside(TOKENIZER):
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    elif (path := checkpoint.beside(VOCABULARY)) and kind in WORDPIECE_CLASSES:
        if config.never_split or not config.do_basic_tokenize:
            raise _refusal(checkpoint, f"it splits words in its own way, and has no {TOKENIZER}")
        markers = {role: settings.get(f"{role}_token") or usual for role, usual in MARKERS.items()}
        markers = {k: v["content"] if isinstance(v, dict) else v for k, v in markers.items()}
        added = settings.get("added_tokens_decoder") or {}
        _check_known(checkpoint, (token["content"] for token in added.values()), markers.values())
        tokenizer = tokenizers.Tokenizer.from_str(_wordpiece(path, markers))
    else:
        raise _refusal(checkpoint, f"it has no {TOKENIZER}")
    normalizer = tokenizer.normalizer
    if kind in WORDPIECE_CLASSES and isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
        for key in NORMALIZER_KEYS.keys() & settings.keys():
            setattr(normalizer, NORMALIZER_KEYS[key], settings[key])
    return tokenizer


def _check_known(checkpoint: Checkpoint, added: Iterable[str], markers: Iterable[str]) -> None:
    if set(added).difference(markers):
        raise _refusal(checkpoint, f"it adds tokens to its {VOCABULARY}, and has no {TOKENIZER}")


def _wordpiece(vocabulary: Path, markers: dict[str, str]) -> str:
    """The `tokenizer.json` of BERT's own tokenizer, from a file with a token on each line."""
    lines = vocabulary.read_text("utf-8").removesuffix("\n").split("\n")
    ids = {token: number for number, token in enumerate(lines)}
    ends = {role: (markers[role], ids[markers[role]]) for role in ("cls", "sep")}
    whole = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    model = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    contents = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[marker], "content": marker, "special": True, **whole}
            for marker in markers.values()
            if marker in ids
        ],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends},
        "model": {"type": "WordPiece", "unk_token": markers["unk"], "vocab": ids, **model},
    }
    return msgspec.json.encode(contents).decode()
