"""Tell which PyTorch an extension is built for, from its date and its symbols."""

from datetime import date, timedelta

from compat_matrix.versions import numbers, series
from matrix_releases.index import File, Index
from matrix_releases.reading import exports_of, is_cached

_OLDEST_READ = (2, 3)
_RELEASED_TOGETHER = timedelta(days=3)  # an extension may be uploaded just before its PyTorch


class Torches:
    """PyTorch's minor releases on the index, oldest first."""

    def __init__(self, index: Index, *, may_unpack: bool) -> None:
        self._index, self._may_unpack = index, may_unpack
        self._dates: dict[str, date] = {}
        self._last_wheels: dict[str, File] = {}
        self._exports: dict[str, set[str]] = {}
        wheels = [file for file in index.files("torch") if file.platform == "linux-x86_64"]
        for wheel in sorted(wheels, key=lambda wheel: (wheel.version, wheel.name)):
            minor = series(str(wheel.version))
            self._dates[minor] = min(self._dates.get(minor, date.max), date.fromisoformat(wheel.date))
            last = self._last_wheels.get(minor)
            if not last or wheel.version > last.version:
                self._last_wheels[minor] = wheel

    def current_on(self, day: str) -> str:
        """Return the newest minor release on a day."""
        latest = date.fromisoformat(day) + _RELEASED_TOGETHER
        return [minor for minor, released in self._dates.items() if released <= latest][-1]

    def linking(self, symbols: set[str]) -> list[str]:
        """Return the minor releases that define all of these symbols. None, if some have not been unpacked."""
        minors = [minor for minor in self._dates if numbers(minor) >= _OLDEST_READ]
        if not self._may_unpack and not all(is_cached("exports", self._last_wheels[minor]) for minor in minors):
            return []
        return [minor for minor in minors if symbols <= self._exports_of(minor)]

    def _exports_of(self, minor: str) -> set[str]:
        if minor not in self._exports:
            self._exports[minor] = exports_of(self._index, self._last_wheels[minor])
        return self._exports[minor]
