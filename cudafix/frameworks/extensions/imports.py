"""Follow a package's import statements as far as its compiled modules, without running any."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from cudafix.frameworks.extensions.binaries import Binaries
from cudafix.frameworks.python_sources import imports_of, source_of
from cudafix.frameworks.reading import ProbeContext

_MOST_SOURCES = 30


class Imported(NamedTuple):
    """The compiled modules that importing a package leads to, by path."""

    always: set[str]
    maybe: set[str]  # inside a `try`, an `if` or a function


def imported_binaries(context: ProbeContext, binaries: Binaries, paths: Iterable[str]) -> Imported:
    """Return those of the binaries that the package's `__init__.py` imports, directly or through its modules."""
    by_module = {binaries.relative(path).partition(".")[0].replace("/", "."): path for path in paths}
    tops = {module.partition(".")[0] for module in by_module} | {binaries.package.name.replace("-", "_")}
    found = Imported(set(), set())
    site = binaries.package.location
    queue, seen = deque(sorted(tops)), set(tops)
    for _ in range(_MOST_SOURCES):
        if not queue:
            break
        importer = queue.popleft()
        path = source_of(context.reader, site, importer)
        for module, is_certain in imports_of(context.reader, path, importer) if path else ():
            if module in by_module:
                (found.always if is_certain else found.maybe).add(by_module[module])
            elif is_certain and module.partition(".")[0] in tops and module not in seen:
                seen.add(module)
                if source_of(context.reader, site, module):
                    queue.append(module)
    return found
