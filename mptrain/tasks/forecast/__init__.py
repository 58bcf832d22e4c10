"""Forecasts of many series, from a long table of their history."""

from mptrain.tasks.forecast.task import Forecasting

TASKS = (Forecasting(),)
