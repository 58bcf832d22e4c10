import pytest

from tools.benchmarks import forecast
from tools.benchmarks.forecast_data import drawn


def test_the_scorer_gives_the_published_figures(real_data, capsys):
    flags = f"--parts scorer --collections m4-hourly m4-weekly --data {real_data}"
    assert forecast.main(flags.split()) == 0
    assert "| m4-hourly | 1.193 | 1.193 |\n| m4-weekly | 2.777 | 2.777 |" in capsys.readouterr().out


@pytest.mark.parametrize(("values", "count"), [(1, 1), (600, 10), (10**6, 50)])
def test_the_peers_sample_has_about_so_many_values(values, count):
    collection = drawn(50)
    places = collection.sample(values)
    assert len(set(places)) == count and list(places) == list(collection.sample(values))
    assert (collection.take(places).futures == collection.futures[places]).all()
