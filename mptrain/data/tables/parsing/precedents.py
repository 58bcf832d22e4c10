"""What the other chunks of a table show of how its columns are written.

A chunk must be read as it would be within the whole table. Mostly its own cells, or those above
them, settle that. Only if `01/02/2024` is still in doubt is the rest of the table read ahead.
"""

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple


class Sign(NamedTuple):
    """What some cells show of a column's numbers, or of its dates."""

    way: str | None = None  # The way of writing that they insist on.
    is_clean: bool = True  # Whether some way reads them all.
    is_text: bool = False  # Whether no way reads any.


# Reads a table anew for a form. It yields each chunk's signs by name, but for the given columns.
Survey = Callable[[str, Set[str]], Iterator[dict[str, Sign]]]


class Precedents:
    """Without a `survey`, as behind a pipe, nothing is known of the rows to come."""

    def __init__(self, survey: Survey | None = None) -> None:
        # By a column's name and form: the way in which its earlier rows have been read.
        self.ways: dict[tuple[str, str], str] = {}
        # Those of them that neither a cell nor a flag has settled.
        self.assumed: set[tuple[str, str]] = set()
        # For each column, a cell in each spelling of its unit.
        self.units: dict[str, dict[str, str]] = {}
        self.noted: set[tuple[str, str]] = set()  # What has been logged of each column.
        self._survey = survey
        self._forms: dict[str, _FormSurvey] = {}

    def shown_way(self, name: str, form: str) -> str | None:
        """Return the way that any cell of the column insists on."""
        return self._of_form(form).way_of(name) if self._survey else None

    def habits(self, form: str) -> set[str] | None:
        """Return the ways that some column insists on, or None without a survey."""
        return self._of_form(form).habits() if self._survey else None

    def _of_form(self, form: str) -> "_FormSurvey":
        assert self._survey
        if form not in self._forms:
            self._forms[form] = _FormSurvey(self._survey, form)
        return self._forms[form]


class _FormSurvey:
    """One reading of the table, which goes only as far as each question needs."""

    def __init__(self, survey: Survey, form: str) -> None:
        self._ways: dict[str, str] = {}
        self._unclean: set[str] = set()
        self._texts: set[str] = set()
        self._chunks = survey(form, self._texts)

    def way_of(self, name: str) -> str | None:
        while name not in self._ways and self._advance():
            pass
        return self._ways.get(name)

    def habits(self) -> set[str]:
        while self._advance():
            pass
        return {way for name, way in self._ways.items() if name not in self._unclean}

    def _advance(self) -> bool:
        signs = next(self._chunks, None)
        for name, sign in (signs or {}).items():
            differs = sign.way and self._ways.setdefault(name, sign.way) != sign.way
            if differs or not sign.is_clean:
                self._unclean.add(name)
            if sign.is_text:
                self._texts.add(name)
        return signs is not None
