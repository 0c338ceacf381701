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


def is_undefined(reader: Reader, site: str, name: str) -> bool:
    """Tell whether the module of a dotted name, such as typing_extensions.TypeIs, surely lacks it."""
    module, _, member = name.rpartition(".")
    path = source_of(reader, site, module) if module else ""
    if not path:
        return False
    entries = reader.names(f"{site}/{module.replace('.', '/')}")
    if any(entry.partition(".")[0] == member for entry in entries):
        return False
    source = reader.read(path, _LONGEST_SOURCE)
    if member.encode() in source or not 0 < len(source) < _LONGEST_SOURCE:
        return False
    # These give a module names that its source need not spell out.
    dynamic = r"import +\*|__getattr__(?!\((?:self|cls))|globals\(|sys\.modules\[|__path__|exec\("
    return not re.search(dynamic, _STRING_OR_COMMENT.sub("", source.decode(errors="replace")))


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
