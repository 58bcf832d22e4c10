"""The settings that only a table's default model has."""

from typing import Annotated, Literal

from mptrain.settings.groups import Group
from mptrain.tasks.table.defaults import Effort

Families = Literal["all", "trees", "linear", "kernel", "none"]


class TableOptions(Group, frozen=True):
    title = "the default model of a table"
    needs = "a table with a --target"

    effort: Annotated[Effort | None, "trades time for quality"] = None
    # The recipe chooses it only with the default network, so a stored config without it has none.
    blend: Annotated[Families | None, "the models that join the networks; by default all"] = None

    @property
    def families(self) -> list[str]:
        """The kinds of member that are fitted beside the networks."""
        families = ("trees", "linear", "kernel")
        return [family for family in families if self.blend in (family, "all")]
