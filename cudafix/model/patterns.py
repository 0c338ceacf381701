"""Regular expressions that are compiled when they are first used.

A check imports about a hundred patterns and uses few of them. Compiling them all would take a twentieth of its time.
"""

import re
from typing import AnyStr, cast


class _DeferredPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)  # later look-ups no longer come here
        return value


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Stand in for `re.compile` at a module's top level. Call the result's methods: `re.search` would not take it."""
    return cast("re.Pattern[AnyStr]", _DeferredPattern(pattern, flags))
