"""statsforecast's AutoETS and AutoTheta, timed without their import and without reading."""

import functools
import importlib
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from tools.benchmarks.forecast_data import Collection

PEERS = ("AutoETS", "AutoTheta")
# A season of 52 weeks makes AutoETS about 25 times as slow, so it gets none there, as in M4.
OWN_SEASONS = {("AutoTheta", "weekly"): 52}
SERIES_AT_A_TIME = 4


class PeerRun(NamedTuple):
    forecasts: np.ndarray
    cpu_seconds: float


def _start() -> None:
    """Idle threads of the BLAS would spin, and add to a peer's CPU time."""
    importlib.import_module("statsforecast.models")
    importlib.import_module("threadpoolctl").threadpool_limits(1)
    warnings.simplefilter("ignore")


def _forecast(
    peer: str, season: int, horizon: int, history: np.ndarray
) -> tuple[np.ndarray, float]:
    from statsforecast import models

    began = time.process_time()
    forecast = getattr(models, peer)(season_length=season).forecast(history, horizon)["mean"]
    return forecast, time.process_time() - began


def peer_pool(processes: int) -> ProcessPoolExecutor:
    """Its processes start when they are first needed, and sleep between two runs."""
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start)


def run_peer(peer: str, collection: Collection, pool: ProcessPoolExecutor) -> PeerRun:
    season = OWN_SEASONS.get((peer, collection.kind), collection.season)
    forecast = functools.partial(_forecast, peer, season, collection.horizon)
    results = pool.map(forecast, collection.histories, chunksize=SERIES_AT_A_TIME)
    forecasts, seconds = zip(*results, strict=True)
    return PeerRun(np.array(forecasts), sum(seconds))
