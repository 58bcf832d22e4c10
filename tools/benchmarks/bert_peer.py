"""A BERT sentence encoder in plain PyTorch, from a folder like the Hub's. It shares no code with
mptrain's, so it is both the truth for the tests and a peer for the benchmark."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, Truncation
from torch import nn
from torch.nn import functional


def _settings(path):
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


class Block(nn.Module):
    """Attention and an MLP, each followed by a sum and a layer norm."""

    def __init__(self, config, tensors, prefix):
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.activation = {
            "gelu": nn.GELU(),
            "gelu_new": nn.GELU("tanh"),
            "relu": nn.ReLU(),
        }[config["hidden_act"]]
        self.query = _linear(tensors, f"{prefix}.attention.self.query")
        self.key = _linear(tensors, f"{prefix}.attention.self.key")
        self.value = _linear(tensors, f"{prefix}.attention.self.value")
        self.project = _linear(tensors, f"{prefix}.attention.output.dense")
        self.first_norm = _norm(config, tensors, f"{prefix}.attention.output.LayerNorm")
        self.widen = _linear(tensors, f"{prefix}.intermediate.dense")
        self.narrow = _linear(tensors, f"{prefix}.output.dense")
        self.second_norm = _norm(config, tensors, f"{prefix}.output.LayerNorm")

    def forward(self, x, is_real):
        def by_head(layer):
            return layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)

        attended = functional.scaled_dot_product_attention(
            by_head(self.query), by_head(self.key), by_head(self.value), is_real[:, None, None]
        )
        x = self.first_norm(x + self.project(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.narrow(self.activation(self.widen(x))))


def _linear(tensors, name):
    weight = tensors[f"{name}.weight"]
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": tensors[f"{name}.bias"]}, assign=True)
    return layer


def _norm(config, tensors, name):
    layer = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])
    layer.load_state_dict({part: tensors[f"{name}.{part}"] for part in ("weight", "bias")})
    return layer


class Bert(nn.Module):
    """Gives a vector for each text, from N × tokens of ids and a mask with 1 for real tokens."""

    def __init__(self, folder):
        super().__init__()
        folder = Path(folder)
        config = _settings(folder / "config.json")
        tensors = load_file(folder / "model.safetensors")
        embedding = nn.Embedding.from_pretrained
        self.words = embedding(tensors["embeddings.word_embeddings.weight"])
        self.positions = embedding(tensors["embeddings.position_embeddings.weight"])
        self.types = embedding(tensors["embeddings.token_type_embeddings.weight"])
        # RoBERTa counts positions from after its padding token.
        self.first_position = config["pad_token_id"] + 1 if "roberta" in config["model_type"] else 0
        self.norm = _norm(config, tensors, "embeddings.LayerNorm")
        self.blocks = nn.ModuleList(
            Block(config, tensors, f"encoder.layer.{number}")
            for number in range(config["num_hidden_layers"])
        )
        pooling = _settings(folder / "1_Pooling/config.json")
        self.takes_first = pooling.get("pooling_mode_cls_token", False)
        modules = _settings(folder / "modules.json")
        self.normalizes = any(module["type"].endswith("Normalize") for module in modules)
        longest = config["max_position_embeddings"] - self.first_position
        longest = _settings(folder / "sentence_bert_config.json").get("max_seq_length", longest)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(longest)
        self.tokenizer = tokenizer.compile()
        self.requires_grad_(False).eval()

    def forward(self, ids, mask):
        places = torch.arange(ids.shape[1]) + self.first_position
        x = self.norm(self.words(ids) + self.types.weight[0] + self.positions(places))
        for block in self.blocks:
            x = block(x, mask > 0)
        shares = mask[:, :, None].to(x.dtype)
        pooled = x[:, 0] if self.takes_first else (x * shares).sum(1) / shares.sum(1)
        return functional.normalize(pooled) if self.normalizes else pooled

    def tokenized(self, texts):
        """The ids and the mask, as int64 arrays that are padded to the longest text."""
        encodings = self.tokenizer.encode_batch(list(texts))
        ids = np.zeros((len(encodings), max(map(len, encodings))), np.int64)
        mask = np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            ids[row, : len(encoding)] = encoding.ids
            mask[row, : len(encoding)] = 1
        return ids, mask

    def batches(self, texts, size):
        """Yields the places, the ids and the mask of texts of like length, so that few are pads."""
        order = np.argsort([len(each) for each in self.tokenizer.encode_batch(list(texts))])
        for start in range(0, len(order), size):
            places = order[start : start + size]
            yield places, *self.tokenized([texts[place] for place in places])

    @torch.inference_mode()
    def vectors(self, texts, batch_size=32):
        """N × width of float32."""
        found = np.empty((len(texts), self.words.embedding_dim), np.float32)
        for places, ids, mask in self.batches(texts, batch_size):
            found[places] = self(torch.from_numpy(ids), torch.from_numpy(mask)).numpy()
        return found
