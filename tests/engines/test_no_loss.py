"""Every engine infers with a network that has no loss layer."""

from tests.engines import checks
from tests.engines.networks import network
from tests.oracle import Oracle


def test_it_gives_outputs_and_no_scores(make):
    graph = network(x="data:shape=6x6x3", edges="conv:5:3", relu="relu", top="dense:4")
    samples = checks.samples_for(graph, 7)
    engine = make(graph, None)
    oracle = Oracle(graph)
    engine.set_state(checks.start_for(graph))
    oracle.set_state(checks.start_for(graph))
    actual = engine.infer(samples, ["edges", "top"])
    for name, values in oracle.infer(samples, ["edges", "top"], scored=False).outputs.items():
        checks.assert_close(actual.outputs[name], values, name)
    assert actual.scores.losses.size == actual.scores.errors.size == 0
