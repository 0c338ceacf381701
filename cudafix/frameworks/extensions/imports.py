"""Follow a package's import statements as far as its compiled modules, without running any."""

import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudafix.frameworks.extensions.binaries import Binaries
from cudafix.frameworks.reading import ProbeContext

_MOST_SOURCES = 30
_LONGEST_SOURCE = 1 << 16  # imports come early in a file
_STRING_OR_COMMENT = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.S)
_BLOCK = r"((?:[ \t].*\n|\n)*)"
_TRY = re.compile(rf"^try:[ \t]*\n{_BLOCK}except\b.*\n{_BLOCK}", re.M)
_IMPORT = re.compile(r"^([ \t]*)(?:from +([\w.]+) +)?import +(\([^()]*\)|[^\n;]*)", re.M)


class Imported(NamedTuple):
    """The compiled modules that importing a package leads to, by path."""

    always: set[str]
    maybe: set[str]  # inside a `try`, an `if` or a function


def imported_binaries(context: ProbeContext, binaries: Binaries, paths: Iterable[str]) -> Imported:
    """Return those of the binaries that the package's `__init__.py` imports, directly or through its modules."""
    by_module = {binaries.relative(path).partition(".")[0].replace("/", "."): path for path in paths}
    tops = {module.partition(".")[0] for module in by_module} | {binaries.package.name.replace("-", "_")}
    found = Imported(set(), set())
    queue, seen = deque(sorted(tops)), set(tops)
    for _ in range(_MOST_SOURCES):
        if not queue:
            break
        for module, is_certain in _imports_of(context, binaries.package.location, queue.popleft()):
            if module in by_module:
                (found.always if is_certain else found.maybe).add(by_module[module])
            elif is_certain and module.partition(".")[0] in tops and module not in seen:
                seen.add(module)
                if _source_of(context, binaries.package.location, module):
                    queue.append(module)
    return found


def _source_of(context: ProbeContext, site: str, module: str) -> str:
    base = f"{site}/{module.replace('.', '/')}"
    return next(filter(context.reader.exists, (f"{base}/__init__.py", f"{base}.py")), "")


def _imports_of(context: ProbeContext, site: str, module: str) -> Iterator[tuple[str, bool]]:
    """Yield each name that a module may import as a module, and whether the statement is outside any block."""
    path = _source_of(context, site, module)
    if not path:
        return
    package = module.split(".")
    if not path.endswith("/__init__.py"):
        package.pop()
    lines = context.reader.text(path, _LONGEST_SOURCE).splitlines()
    source = _STRING_OR_COMMENT.sub("", "".join(f"{line}\n" for line in lines))
    source = _TRY.sub(_unless_it_raises, source)
    for indent, origin, listed in _IMPORT.findall(source):
        names = re.findall(r"(?:^|[(,])\s*([\w.]+)", listed)
        if origin:
            base = _absolute(origin, package)
            names = [base, *(f"{base}.{name}" for name in names)]
        for name in names:
            yield name, not indent


def _unless_it_raises(statement: re.Match[str]) -> str:
    """Replace a `try` by its body if the handler only rewords the error. Return any other as it is."""
    body, handler = map(textwrap.dedent, statement.groups())
    return body if re.search(r"^raise\b", handler, re.M) else statement[0]


def _absolute(origin: str, package: list[str]) -> str:
    """Resolve the module of a `from` statement, which may start with dots."""
    name = origin.lstrip(".")
    dots = len(origin) - len(name)
    if not dots:
        return name
    parents = package[: len(package) - dots + 1]
    return ".".join(filter(None, [*parents, name]))
