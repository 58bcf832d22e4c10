"""A tiny BERT in a folder like the Hub's, with a vocabulary of letters and a few words."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

MARKERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
GOOD = ["fine", "great", "lovely", "superb"]
BAD = ["awful", "broken", "poor", "nasty"]
FILLERS = ["the", "parcel", "was", "very", "today", "really", "and", "it"]
LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = [*MARKERS, *GOOD, *BAD, *FILLERS, *LETTERS, *(f"##{c}" for c in LETTERS), *".,!?"]
WIDTH = 32
MAX_TOKENS = 24
CONFIG = {
    "model_type": "bert",
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
}
MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
TOKENIZER = {
    "version": "1.0",
    # As in the real ones, these two are not what the model uses.
    "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 8},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
    "added_tokens": [
        {"id": number, "content": marker, "special": True, **FLAGS}
        for number, marker in enumerate(MARKERS)
    ],
    "normalizer": {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": None,
        "lowercase": True,
    },
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: number for number, token in enumerate(VOCABULARY)},
    },
}


def drawn_tensors(seed=0):
    random = np.random.default_rng(seed)
    inner = CONFIG["intermediate_size"]
    tensors = {
        "embeddings.word_embeddings.weight": random.normal(size=(len(VOCABULARY), WIDTH)),
        "embeddings.position_embeddings.weight": random.normal(0, 0.3, (32, WIDTH)),
        "embeddings.token_type_embeddings.weight": random.normal(0, 0.3, (2, WIDTH)),
    }
    shapes = {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
    for number in range(CONFIG["num_hidden_layers"]):
        block = f"encoder.layer.{number}"
        for module in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{block}.attention.{module}"] = WIDTH, WIDTH
        shapes[f"{block}.intermediate.dense"] = inner, WIDTH
        shapes[f"{block}.output.dense"] = WIDTH, inner
        shapes[f"{block}.attention.output.LayerNorm"] = (WIDTH,)
        shapes[f"{block}.output.LayerNorm"] = (WIDTH,)
    for module, shape in shapes.items():
        tensors[f"{module}.weight"] = random.normal(1 if len(shape) == 1 else 0, 0.12, shape)
        tensors[f"{module}.bias"] = random.normal(0, 0.1, shape[0])
    tensors = {name: values.astype(np.float32) for name, values in tensors.items()}
    return tensors | {"embeddings.position_ids": np.arange(32)[None]}


def write(folder, config=(), files=(), tensors=None):
    """`config` changes keys, and `files` replaces files, or leaves out those that are None."""
    contents = {
        "config.json": CONFIG | dict(config),
        "tokenizer.json": TOKENIZER,
        "modules.json": MODULES,
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "README.md": "---\nlicense: mit\n---\n",
    }
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for name, content in (contents | dict(files)).items():
        if content is not None:
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_text(text, "utf-8")
    save_file(tensors or drawn_tensors(), folder / "model.safetensors")
    return folder


def reviews(count, seed=0):
    """Texts, and whether each has a good word or a bad one."""
    random = np.random.default_rng(seed)
    is_good = random.permutation(count) % 2 == 0
    texts = []
    for good in is_good:
        words = [*random.choice(FILLERS, 4), *random.choice(GOOD if good else BAD, 2)]
        texts.append(" ".join(random.permutation(words)))
    return texts, is_good
