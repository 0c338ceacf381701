"""Read which modules a Python module imports, without running it."""

import re
import textwrap
from collections.abc import Iterator

from cudafix.frameworks.reading import Reader
from cudafix.model.patterns import regex

_LONGEST_SOURCE = 1 << 18
_STRING_OR_COMMENT = regex(r'""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|#[^\n]*', re.S)
_BLOCK = r"((?:[ \t].*\n|\n)*)"
_TRY = regex(rf"^try:[ \t]*\n{_BLOCK}except\b.*\n{_BLOCK}", re.M)
_IMPORT = regex(r"^([ \t]*)(?:from +([\w.]+) +)?import +(\([^()]*\)|[^\n;]*)", re.M)


def source_of(reader: Reader, site: str, module: str) -> str:
    """Return the path of a module's source, or "" if it has none."""
    base = f"{site}/{module.replace('.', '/')}"
    return next(filter(reader.exists, (f"{base}/__init__.py", f"{base}.py")), "")


def imports_of(reader: Reader, path: str, module: str) -> Iterator[tuple[str, bool]]:
    """Yield each name that a module may import as a module, and whether the statement is sure to run."""
    package = module.split(".")
    if not path.endswith("/__init__.py"):
        package.pop()
    lines = reader.read(path, _LONGEST_SOURCE).decode("utf-8-sig", errors="replace").splitlines()
    source = _STRING_OR_COMMENT.sub("", "".join(f"{line}\n" for line in lines))
    source = _TRY.sub(_unless_it_raises, source.replace("\\\n", " "))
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
