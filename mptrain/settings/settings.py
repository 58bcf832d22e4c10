"""A run's settings: flat for users, and in groups for the code."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from mptrain.net.backbones import hub
from mptrain.settings.groups import (
    DataSettings,
    Group,
    MachineSettings,
    NetworkSettings,
    OptimizerSettings,
    OutputSettings,
    StoppingSettings,
    StrategySettings,
    TableSettings,
)
from mptrain.settings.schema import Schema

G = TypeVar("G", bound=Group)

SHARED_GROUPS: tuple[type[Group], ...] = (
    DataSettings,
    TableSettings,
    NetworkSettings,
    OptimizerSettings,
    StoppingSettings,
    StrategySettings,
    MachineSettings,
    OutputSettings,
)
# These describe one call, and not the run.
UNSTORED = (*OutputSettings.__struct_fields__, "preset")


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values of the shared groups, such as `predict`'s flags, in their types and within range."""
    return shared_schema().checked(values)


@functools.cache
def shared_schema() -> Schema:
    return Schema(SHARED_GROUPS)


class Settings:
    """The groups, made from the values that have been chosen so far.

    A value is chosen by the user, and then by the task's recipe. `chosen` lacks all others, so a
    value that was given can be told from a default that equals it.
    """

    def __init__(self, task_options: type[Group] = Group, /, **chosen: Any) -> None:
        self.chosen = {key: value for key, value in chosen.items() if value is not None}
        self.task_options = task_options
        self.task: str | None = self.chosen.get("task")
        self.data = self.group(DataSettings)
        self.table = self.group(TableSettings)
        self.network = self.group(NetworkSettings)
        if self.network.backbone == hub.NONE:  # It only declines the default.
            self.network = replace(self.network, backbone=None)
        self.optimizer = self.group(OptimizerSettings)
        self.stopping = self.group(StoppingSettings)
        self.strategies = self.group(StrategySettings)
        self.machine = self.group(MachineSettings)
        self.output = self.group(OutputSettings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.flat() == other.flat()

    def group(self, kind: type[G]) -> G:
        """The values of any group, such as a task's options."""
        own = self.chosen.keys() & kind.__struct_fields__
        return kind(**{key: self.chosen[key] for key in own})

    def replace(self, **values: Any) -> "Settings":
        """A copy in which these values win. None takes a value away."""
        return Settings(self.task_options, **self.chosen | values)

    def with_defaults(self, values: Mapping[str, Any]) -> "Settings":
        """A copy with these values for whatever has not been chosen yet."""
        return Settings(self.task_options, **{**values, **self.chosen})

    def with_task_options(self, kind: type[Group]) -> "Settings":
        """A copy that also stores the defaults of this group, and knows which may change."""
        return Settings(kind, **self.chosen)

    def flat(self) -> dict[str, Any]:
        """Every value by its key, with the defaults that are not None."""
        values: dict[str, Any] = {}
        for kind in (*SHARED_GROUPS, self.task_options):
            values |= asdict(self.group(kind))
        values |= self.chosen
        return {key: value for key, value in values.items() if value is not None}

    def stored(self) -> dict[str, Any]:
        """The values that a run keeps in its config."""
        return {key: value for key, value in self.flat().items() if key not in UNSTORED}

    @property
    def changeable(self) -> set[str]:
        """The keys that may differ when the run is resumed."""
        return {key for kind in (*SHARED_GROUPS, self.task_options) for key in kind.changeable}

    def fixed(self) -> dict[str, Any]:
        """The stored values that must stay the same when the run is resumed."""
        changeable = self.changeable if self.network.backbone else {*self.changeable, "backbone"}
        return {key: value for key, value in self.stored().items() if key not in changeable}
