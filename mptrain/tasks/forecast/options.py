"""The settings that only forecasting has."""

from typing import Annotated as A
from typing import ClassVar, Literal

import msgspec

from mptrain.settings.groups import Group

Steps = A[int, msgspec.Meta(ge=1, le=10_000)]
Gaps = Literal["zero", "unknown"]
LastStep = Literal["auto", "whole"]


class ForecastOptions(Group, frozen=True):
    title = "forecasting"
    needs = "--task forecast"
    lists = ("time", "series", "season", "known")
    value_names: ClassVar = {"time": "COLUMNS", "series": "COLUMNS", "known": "COLUMNS"}

    time: A[str | None, "the column of times, or several, as in year,month"] = None
    series: A[str | None, "the columns that tell series apart, with commas"] = None
    horizon: A[Steps | None, "how many steps to forecast; by default, about a season"] = None
    season: A[int | str | None, "the steps in each season, as in 24,168; 1 for none"] = None
    known: A[str | None, "columns whose future is known, such as prices"] = None
    gaps: A[Gaps | None, "what a step without a value means"] = None
    last_step: A[LastStep | None, "whole: a sudden fall at the last time is real"] = None
