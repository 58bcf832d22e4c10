"""What the CPU engine promises of transformer blocks: in texts, in 8 bits, and in memory."""

import numpy as np
import pytest

from mptrain.engines.cpu import claiming
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.cpu.transformer import frozen
from mptrain.engines.engine import Samples, TrainConfig
from mptrain.errors import InputError
from mptrain.kernels.transformer.contract import PAIRED
from mptrain.net.backbones.checkpoint import LazyTensors
from mptrain.net.graph import Graph
from mptrain.net.notation import parse_net
from mptrain.runtime.target import X86
from mptrain.runtime.thread_pool import ThreadPool
from tests.engines import checks
from tests.engines.networks import simple
from tests.engines.test_workers import AVX2, run_at_width
from tests.oracle import Oracle

# More channels, units and tokens than a kernel takes at a time, and none a whole multiple.
WIDE = "1x211x402"
LENGTHS = [7, 0, 1, 33, 16, 17, 40, 5, 9] * 5
PRECISIONS = pytest.mark.parametrize("int8", [False, True], ids=["float32", "int8"])


def graph_of(shape, words):
    return Graph(parse_net(f"data:shape={shape} {words}"))


def encoder(slots):
    blocks = "transformer:2:50:norm_first=false transformer:4"
    return graph_of(f"1x1x{slots}", f"token_embedding:30:36 layernorm {blocks} token_pool")


def texts(slots):
    ids = np.random.default_rng(0).integers(30, size=(len(LENGTHS), max(LENGTHS)))
    padded = np.pad(ids, ((0, 0), (0, slots - ids.shape[1])))
    return np.where(np.arange(slots) < np.c_[LENGTHS], padded, -1).astype(np.float32)


def outputs(engine, inputs, start=None, rows=None):
    engine.set_state(start or checks.start_for(engine.graph))
    rows = np.arange(len(inputs)) if rows is None else np.asarray(rows)
    name = engine.graph.output
    return engine.infer(Samples({"x": inputs}, rows), [name], scored=False).outputs[name]


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def wide_tokens(count=2):
    """With a channel that dwarfs the others, as trained models have."""
    tokens = np.random.default_rng(1).standard_normal((count, 1, 211, 402), np.float32)
    tokens[..., 5] *= 30
    return tokens


@pytest.mark.parametrize("keys", ["layer_scale=true", "norm_first=false"])
def test_a_wide_block_in_float32_agrees_with_pytorch(cpu, keys):
    graph = graph_of(WIDE, f"transformer:3:421:{keys}")
    tokens = wide_tokens()
    truth = outputs(Oracle(graph), tokens)
    checks.assert_close(outputs(cpu(graph, None), tokens), truth, "outputs", 1e-5)


def test_a_wide_block_in_8_bits_is_near_pytorch(cpu):
    graph = graph_of(WIDE, "transformer:3:421:layer_scale=true")
    tokens = wide_tokens()
    # The input passes through unrounded, and would hide any error in what the block adds.
    added = (
        outputs(each, tokens) - tokens for each in (cpu(graph, None, int8=True), Oracle(graph))
    )
    assert 0.99 < cosines(*added).min() < 1 - 1e-6


def test_a_wide_block_has_pytorch_s_gradients(cpu):
    case = simple("1x101x3", "conv:402:1 transformer:3:421 token_pool", floats=True)
    checks.check_gradients(cpu(case.graph, TrainConfig(seed=11), 3), case, TrainConfig(seed=11), 2)


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e6])
def test_tokens_and_weights_of_unlike_sizes_keep_their_precision(cpu, size):
    """Winograd's inner product adds them to each other."""
    graph = graph_of("1x9x64", "transformer:2:norm_first=false")
    start = checks.start_for(graph)
    start.tensors["transformer1.qkv_weight"] /= size
    tokens = size * np.random.default_rng(2).standard_normal((2, 1, 9, 64), np.float32)
    tokens[:, :, 0] = 0
    truth = outputs(Oracle(graph), tokens, start)
    checks.assert_close(outputs(cpu(graph, None), tokens, start), truth, "outputs", 1e-5)


@pytest.mark.parametrize("spikes", [256, 16, 2], ids=["level", "sparse", "neighbours"])
def test_8_bits_do_not_overflow_when_tokens_line_up_with_the_weights(cpu, spikes):
    """Then each sum is as large as the limits on their lengths allow."""
    graph = graph_of("1x2x256", "transformer:2:4:norm_first=false")
    pattern = np.where(np.arange(256) < spikes, np.float32(1), np.float32(0))
    start = checks.start_for(graph)
    signs = np.random.default_rng(3).choice(np.float32([-1, 1]), (768, 1))
    start.tensors["transformer1.qkv_weight"] = signs * pattern / spikes
    tokens = np.stack([pattern, pattern, -pattern, -pattern]).reshape(2, 1, 2, 256)
    rounded = outputs(cpu(graph, None, int8=True), tokens, start)
    assert cosines(rounded, outputs(Oracle(graph), tokens, start)).min() > 0.999


@PRECISIONS
def test_a_text_has_the_same_bits_in_any_batch_and_padding_on_any_workers(cpu, int8):
    ids = texts(40)
    engine = cpu(encoder(40), None, int8=int8)
    expected = outputs(engine, ids)
    assert not expected[LENGTHS.index(0)].any()
    np.testing.assert_array_equal(outputs(cpu(encoder(97), None, int8=int8), texts(97)), expected)
    shared = cpu(encoder(40), None, 3, int8=int8)
    # Fewer texts than workers are shared out within each block.
    for rows in ([3], [6, 0], np.arange(len(ids))[::-1]):
        np.testing.assert_array_equal(outputs(engine, ids, rows=rows), expected[rows])
        np.testing.assert_array_equal(outputs(shared, ids, rows=rows), expected[rows])
    truth = outputs(Oracle(encoder(40)), ids)
    checks.assert_close(expected, truth, "vectors", 0.03 if int8 else checks.ROUNDING)


@PRECISIONS
def test_a_photo_has_the_same_bits_on_any_workers(cpu, int8):
    graph = graph_of("12x12x20", "position_embedding:class_tokens=1 transformer:2 layernorm")
    photos = np.random.default_rng(4).standard_normal((7, 12, 12, 20), np.float32)
    expected = outputs(cpu(graph, None, int8=int8), photos)
    engine = cpu(graph, None, 3, int8=int8)
    for count in (1, 7):
        np.testing.assert_array_equal(outputs(engine, photos[:count]), expected[:count])


@PRECISIONS
def test_a_nan_spoils_its_own_sample_alone(cpu, int8):
    graph = graph_of("1x5x16", "transformer:2:norm_first=false")
    tokens = np.ones((3, 1, 5, 16), np.float32)
    tokens[1, 0, 2, 7] = np.nan
    spoilt = np.isnan(outputs(cpu(graph, None, int8=int8), tokens)).reshape(3, -1)
    assert spoilt[1].all() and not spoilt[[0, 2]].any()


def test_threads_that_return_after_each_step_go_on_or_stop(cpu, monkeypatch):
    graph = encoder(40)
    ids = np.tile(texts(40), (3, 1))
    expected = outputs(cpu(graph, None), ids)
    monkeypatch.setattr(claiming, "THREAD_NANOSECONDS", 0)
    monkeypatch.setattr("mptrain.engines.cpu.engine.LARGE_BYTES", 0)
    with ThreadPool(2) as pool:
        engine = CpuEngine(graph, None, pool)
        np.testing.assert_array_equal(outputs(engine, ids), expected)
        samples = Samples({"x": ids}, np.arange(len(ids)))
        [some] = engine.infer(samples, [graph.output], on_progress=lambda _: True).outputs.values()
    assert 0 < len(some) < len(ids)
    np.testing.assert_array_equal(some, expected[: len(some)])


def test_training_rounds_only_frozen_blocks_and_keeps_float32(cpu):
    case = simple("1x6x16", "transformer:2:lr_scale=0 transformer:2 token_pool", floats=True)
    graph = case.graph
    config, samples, plan = checks.training_inputs(case)
    start = checks.start_for(graph)
    engine = cpu(graph, config, int8=True)
    rounded = checks.run(engine, start, samples, plan)
    exact = checks.run(cpu(graph, config), start, samples, plan)
    assert engine.dump().count("block:in_bytes") == 1
    assert 1e-6 < np.abs(rounded.scores.losses / exact.scores.losses - 1).max() < 0.02
    name = "transformer0.fc1_weight"
    np.testing.assert_array_equal(rounded.state.tensors[name], start.tensors[name])
    checks.check_inference(engine, graph, samples, [graph.output])


@PRECISIONS
def test_a_table_that_is_read_in_pieces_is_never_read_whole(cpu, int8):
    graph = encoder(40)
    start = checks.start_for(graph)
    expected = outputs(cpu(graph, None, int8=int8), texts(40), start)
    table = start.tensors.pop("token_embedding1.weight")
    readers = {name: tensor.copy for name, tensor in start.tensors.items()}
    start.tensors = LazyTensors(readers, {"token_embedding1.weight": lambda: np.split(table, 3)})
    np.testing.assert_array_equal(outputs(cpu(graph, None, int8=int8), texts(40), start), expected)


def test_weights_are_stored_once(cpu):
    graph = graph_of("1x1x8", "token_embedding:2000:128 transformer:2")
    floats = 4 * sum(tensor.size for tensor in graph.tensors.values())
    assert cpu(graph, None).arena.size < 1.2 * floats
    assert cpu(graph, None, int8=True).arena.size < 0.45 * floats


@pytest.mark.parametrize("layers", ["transformer:2", "conv:16:3 tanh"])
def test_the_values_of_an_inference_do_not_grow_with_its_depth(cpu, layers):
    def size(depth):
        engine = cpu(graph_of("40x40x16", f"{layers} " * depth), None)
        outputs(engine, np.zeros((1, 40, 40, 16), np.float32))
        [compiled] = engine._programs.values()
        return compiled.program.arena.size

    assert size(6) - size(3) < 4 * 40 * 40 * 16


@pytest.mark.parametrize(
    ("shape", "words", "complaint"),
    [
        ("4x4x10", "transformer:4", "4 heads must divide its 10 channels"),
        ("4x4x1", "token_embedding:5:8", "a vector of ids"),
        ("1x1x6", "token_embedding:5:8 position_embedding:class_tokens=1", "no class_tokens"),
        ("1x10x8", "token_grid:3:3", "takes 9 tokens, not 10"),
        ("1x10x8", "token_pool:start=10", "past its 10 tokens"),
        ("1x10x8", "layernorm:inputs=data1,data1", "the 10 ids"),
    ],
)
def test_what_does_not_fit_is_refused(shape, words, complaint):
    with pytest.raises(InputError, match=complaint):
        graph_of(shape, words)


@pytest.mark.slow
def test_instructions_that_fail_their_check_give_way_to_the_same_bits(cpu, monkeypatch, caplog):
    graph = graph_of(WIDE, "transformer:3:421")
    assert frozen.byte_instructions_work()
    expected = outputs(cpu(graph, None, int8=True), wide_tokens())
    monkeypatch.setattr(frozen, "load_kernel", lambda name: lambda **arguments: None)
    frozen.byte_instructions_work.cache_clear()
    try:
        engine = cpu(graph, None, int8=True)
        np.testing.assert_array_equal(outputs(engine, wide_tokens()), expected)
    finally:
        frozen.byte_instructions_work.cache_clear()
    [compiled] = engine._programs.values()
    assert "in_plain_bytes" in compiled.program.dump() and "failed their check" in caplog.text


# Each target's lanes, features, and the instruction that it multiplies with.
AVX512 = f"{AVX2['NUMBA_CPU_FEATURES']},+avx512f,+avx512vl,+avx512bw,+avx512dq"
TARGETS = {
    "alderlake": (8, f"{AVX2['NUMBA_CPU_FEATURES']},+avxvnni", "vpdpbusd"),
    "cascadelake": (16, f"{AVX512},+avx512vnni", "vpdpbusd"),
    "skylake-avx512": (16, AVX512, "vpmaddubsw"),
}
COMPILE = """
import llvmlite.binding as llvm
from mptrain.runtime.compiler import compile_kernel
llvm.TargetMachine.emit_object = lambda machine, module: machine.emit_assembly(module).encode()
assert b"{}" in compile_kernel("mptrain.kernels.transformer.int8:one_group")
"""


@pytest.mark.slow
@pytest.mark.skipif(not X86, reason="these are x86's instructions")
@pytest.mark.parametrize("name", TARGETS)
def test_8_bits_compile_for_other_cpus(name):
    lanes, features, instruction = TARGETS[name]
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    run_at_width(lanes, variables, ["-c", COMPILE.format(instruction)])


@pytest.mark.slow
@pytest.mark.skipif(not PAIRED, reason="the other tests run this product")
def test_the_plain_float32_product():
    chosen = f"{__file__}::test_a_wide_block_in_float32_agrees_with_pytorch"
    run_at_width(8, AVX2, ["-m", "pytest", "-qx", chosen])
