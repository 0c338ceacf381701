"""Read the CSV tables into typed rows."""

import csv
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import TypeVar, cast, get_origin

import msgspec

from compat_matrix.rows import Row

R = TypeVar("R", bound=Row)
DATA = os.path.join(os.path.dirname(__file__), "data")


class MatrixError(Exception):
    """An overlay cannot be used. The message is one sentence for the user."""


def convert(records: Iterable[Mapping[str, str]], kind: type[R]) -> list[R]:
    """Convert CSV records to rows. Raises msgspec.ValidationError.

    An empty cell takes the field's default, and the cell of a tuple field is split into words.
    """
    lists = _tuple_fields(kind)
    cells = [
        {name: cell.split() if name in lists else cell for name, cell in record.items() if cell} for record in records
    ]
    return cast(list[R], msgspec.convert(cells, list[kind], strict=False))  # type: ignore[valid-type]


def _tuple_fields(kind: type[Row]) -> set[str]:
    """Read the annotations as they stand: msgspec.structs.fields takes longer than converting a small table."""
    annotations: dict[str, object] = {}
    for base in reversed(kind.__mro__):
        annotations |= inspect.get_annotations(base)
    return {name for name, annotation in annotations.items() if get_origin(annotation) is tuple}


def _shipped_rows(kind: type[R], holding: str = "") -> list[R]:
    """Read a shipped table, or only its lines that hold a text. No row there takes more than a line."""
    with open(os.path.join(DATA, f"{kind.table}.csv"), encoding="utf-8", newline="") as file:
        names = next(csv.reader(file))
        records = csv.reader(line for line in file if holding in line)
        return convert((dict(zip(names, cells, strict=True)) for cells in records), kind)


def key_of(row: Row) -> tuple[object, ...]:
    return tuple(getattr(row, name) for name in row.key)


class Tables:
    """The shipped rows with the overlays' rows on top."""

    def __init__(self, overlay_rows: Iterable[Row] = ()) -> None:
        self.overlay_rows = tuple(overlay_rows)
        self._read: dict[type[Row], list[Row]] = {}
        self._read_in_part: dict[tuple[type[Row], str], list[Row]] = {}

    def rows(self, kind: type[R]) -> list[R]:
        if kind not in self._read:
            rows: list[Row] = list(_shipped_rows(kind))
            added: list[Row] = [row for row in self.overlay_rows if type(row) is kind]
            if added:
                rows = list({key_of(row): row for row in rows + added}.values())
            self._read[kind] = rows
        return cast(list[R], self._read[kind])

    def rows_that_may_hold(self, kind: type[R], text: str) -> list[R]:
        """Return the rows whose line holds a text, and perhaps others. This spares converting all of a long table."""
        if kind in self._read or any(type(row) is kind for row in self.overlay_rows):
            return self.rows(kind)
        if (kind, text) not in self._read_in_part:
            self._read_in_part[kind, text] = list(_shipped_rows(kind, text))
        return cast(list[R], self._read_in_part[kind, text])
