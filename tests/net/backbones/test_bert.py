"""Sentence encoders give what plain PyTorch gives, or are refused."""

import copy
import sys

import numpy as np
import pytest

from mptrain.errors import InputError
from mptrain.inference.encoding import TextEncoding
from mptrain.net.backbones import hub
from mptrain.net.backbones.families import open_backbone
from mptrain.settings.groups import MachineSettings
from mptrain.tasks.table.texts import open_encoder
from tests.net.backbones.examples import bert
from tools.benchmarks.bert_peer import Bert

TEXTS = [
    "The parcel was LOVELY!",
    "",
    "  naïve café, 東京 \x00\u200b 🙂 [SEP]\n",
    "awful " * 100 + "fine",
    "x" * 101,
    *bert.reviews(20)[0],
]
POOLING = "1_Pooling/config.json"
BARE = dict.fromkeys(("modules.json", "sentence_bert_config.json", POOLING))


def vectors(backbone, texts=TEXTS, **machine):
    encoding = TextEncoding(open_encoder(str(backbone)), MachineSettings(**machine), False)
    try:
        return encoding(texts)
    finally:
        encoding.close()


def assert_close(ours, theirs):
    assert abs(ours - theirs).max() < 1e-4 * abs(theirs).max()


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return bert.write(tmp_path_factory.mktemp("usual"))


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({}, {}),
        ({"layer_norm_eps": 0.1}, {"modules.json": bert.MODULES[:2]}),
        ({}, {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}),
        ({}, BARE),
        ({"model_type": "xlm-roberta", "pad_token_id": 1}, BARE),
    ],
    ids=["usual", "no unit length", "first token", "bare", "roberta"],
)
def test_its_vectors_are_those_of_pytorch(tmp_path, config, files):
    bert.write(tmp_path, config, files)
    assert_close(vectors(tmp_path), Bert(tmp_path).vectors(TEXTS))


def older(name):
    name = name.replace("LayerNorm.weight", "LayerNorm.gamma")
    return "bert." + name.replace("LayerNorm.bias", "LayerNorm.beta")


def test_a_task_model_with_older_names_and_only_a_vocabulary(usual, tmp_path):
    tensors = {older(name): values for name, values in bert.drawn_tensors().items()}
    tensors["cls.predictions.bias"] = np.zeros(3, np.float32)
    files = {"tokenizer.json": None, "vocab.txt": "\n".join(bert.VOCABULARY) + "\n"}
    assert np.array_equal(vectors(bert.write(tmp_path, {}, files, tensors)), vectors(usual))


DISTILLED = {
    "encoder.": "transformer.",
    "self.query": "q_lin",
    "self.key": "k_lin",
    "self.value": "v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}


def test_distilbert_is_bert_without_segments(tmp_path):
    tensors = bert.drawn_tensors()
    types = "embeddings.token_type_embeddings.weight"
    theirs = Bert(bert.write(tmp_path / "a", tensors=tensors | {types: 0 * tensors.pop(types)}))
    for old, new in DISTILLED.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    config = {"model_type": "distilbert", "dim": 32, "hidden_dim": 48, "n_heads": 2, "n_layers": 2}
    ours = bert.write(tmp_path / "b", files={"config.json": config}, tensors=tensors)
    assert_close(vectors(ours), theirs.vectors(TEXTS))


def tokens(folder, text, **files):
    files = {f"{name}.json": content for name, content in files.items()}
    [ids] = open_backbone(str(bert.write(folder, files=files))).input.ids([text])
    return " ".join(bert.VOCABULARY[int(number)] for number in ids[ids >= 0])


def test_the_files_say_how_a_text_is_read(tmp_path):
    text = "It was fine \udc80"
    assert tokens(tmp_path / "a", text) == "[CLS] it was fine ? [SEP]"
    short = {"sentence_bert_config": {"max_seq_length": 4}}
    assert tokens(tmp_path / "b", text, **short) == "[CLS] it was [SEP]"
    left = {"truncation_side": "left", "model_max_length": 4}
    cut = tokens(tmp_path / "c", text, tokenizer_config=left, sentence_bert_config=None)
    assert cut == "[CLS] fine ? [SEP]"
    cased = {"tokenizer_config": {"do_lower_case": False}}
    assert tokens(tmp_path / "d", "It", **cased) == "[CLS] [UNK] [SEP]"
    lower = {"sentence_bert_config": {"do_lower_case": True}}
    assert tokens(tmp_path / "e", "It", **cased, **lower) == "[CLS] it [SEP]"
    prompts = {"prompts": {"query": "the "}, "default_prompt_name": "query"}
    assert (
        tokens(tmp_path / "f", "it", config_sentence_transformers=prompts) == "[CLS] the it [SEP]"
    )


def with_word(word, number):
    tokenizer = copy.deepcopy(bert.TOKENIZER)
    tokenizer["model"]["vocab"][word] = number
    return tokenizer


DENSE = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
ONLY_VOCABULARY = {"tokenizer.json": None, "vocab.txt": "\n".join(bert.VOCABULARY)}


@pytest.mark.parametrize(
    ("config", "files", "cause"),
    [
        ({"model_type": "mpnet"}, {}, "is a 'mpnet'"),
        ({"hidden_act": "gelu_new"}, {}, "sets hidden_act to 'gelu_new'"),
        ({"position_embedding_type": "alibi"}, {}, "sets position_embedding_type"),
        ({"is_decoder": True}, {}, "sets is_decoder"),
        ({"auto_map": {"AutoModel": "own.Model"}}, {}, "sets auto_map"),
        ({"num_attention_heads": 5}, {}, "heads do not divide"),
        ({"num_attention_heads": "2"}, {}, "num_attention_heads"),
        ({"num_hidden_layers": 3}, {}, "has no tensor encoder.layer.2"),
        ({"num_hidden_layers": 1}, {}, "no place for its tensor 'encoder.layer.1"),
        ({"num_hidden_layers": 10**9}, {}, "num_hidden_layers"),
        ({"intermediate_size": 64}, {}, "has the shape (48, 32)"),
        ({"hidden_size": 64}, {}, "has the shape"),
        ({}, {"config.json": None}, "needs its config.json"),
        ({}, {"tokenizer.json": None}, "has no tokenizer.json"),
        ({}, {"tokenizer.json": "{"}, "tokenizer is damaged"),
        ({}, {"tokenizer.json": bert.TOKENIZER | {"post_processor": None}}, "adds no marker"),
        ({}, {"tokenizer.json": with_word("more", len(bert.VOCABULARY))}, "its tokenizer has 98"),
        ({}, {"tokenizer.json": None, "vocab.txt": "a\nb"}, "tokenizer is damaged"),
        ({}, ONLY_VOCABULARY | {"tokenizer_config.json": {"never_split": ["a"]}}, "its own way"),
        ({}, ONLY_VOCABULARY | {"tokenizer_config.json": {"tokenizer_class": "X"}}, "has no tok"),
        ({}, {"modules.json": [*bert.MODULES[:2], DENSE]}, "Pooling, Dense"),
        ({}, {"modules.json": {}}, "cannot read the modules.json"),
        ({}, {POOLING: None}, f"has no {POOLING}"),
        ({}, {POOLING: {"pooling_mode": "lasttoken"}}, "pools by 'lasttoken'"),
        ({}, {POOLING: {"pooling_mode_max_tokens": True}}, "mean_tokens and max_tokens"),
        ({}, {"sentence_bert_config.json": {"max_seq_length": 2}}, "reads 2 tokens"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, config, files, cause):
    with pytest.raises(InputError) as refusal:
        open_backbone(str(bert.write(tmp_path, config, files)))
    assert cause in str(refusal.value) and "\n" not in str(refusal.value)


def test_without_the_library_one_line_names_the_extra(usual, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"needs tokenizers: run pip install '\.\[text\]'"):
        open_backbone(str(usual))


@pytest.mark.parametrize("int8", [False, True])
def test_a_vector_depends_on_neither_its_batch_nor_the_workers(usual, int8):
    whole = vectors(usual, workers=1, int8=int8)
    assert np.array_equal(vectors(usual, TEXTS[::-1], workers=3, int8=int8), whole[::-1])
    assert np.array_equal(vectors(usual, TEXTS[:1], workers=2, int8=int8), whole[:1])


@pytest.mark.slow
def test_minilm_from_the_hub():
    try:
        folder = open_backbone(hub.TEXT_EXAMPLE).checkpoint.path.parent
    except hub.HubUnreachable as error:
        pytest.skip(str(error))
    texts = [*TEXTS[:8], "My card has still not arrived, after two weeks. " * 40]
    theirs = Bert(folder).vectors(texts, 1)
    assert_close(vectors(hub.TEXT_EXAMPLE, texts), theirs)
    assert (vectors(hub.TEXT_EXAMPLE, texts, int8=True) * theirs).sum(1).mean() >= 0.99
