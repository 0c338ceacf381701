"""Edit a TOML file, keeping its comments, order and line endings."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from tomlkit.items import AoT, Array, InlineTable, String

from cudafix.model.requirements import normalised
from cudafix.planning.managed.changes import CannotEdit, Wanted
from cudafix.planning.managed.versions import narrowed

Table = MutableMapping[str, Any]

_BYTE_ORDER_MARK = "\ufeff"
_TOKEN = r""""(?:\\.|[^"\\])*"|'[^']*'|#.*|\S"""  # in an array: a string, a comment, or punctuation


class Document:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.original = path, text
        self._is_crlf = "\n" in text and text.count("\r\n") == text.count("\n")
        plain = text.removeprefix(_BYTE_ORDER_MARK)
        try:
            self.root: Table = tomlkit.parse(plain.replace("\r\n", "\n") if self._is_crlf else plain)
        except (tomlkit.exceptions.TOMLKitError, ValueError, RecursionError) as error:
            raise CannotEdit(f"{path} is not valid TOML ({error})") from None

    @property
    def text(self) -> str:
        text = tomlkit.dumps(self.root)
        if self._is_crlf:
            text = text.replace("\n", "\r\n")
        return _BYTE_ORDER_MARK + text if self.original.startswith(_BYTE_ORDER_MARK) else text

    def require_intact(self) -> None:
        """Refuse an edit whose text does not read back as what was meant, as in a table that the file splits up."""
        if Document(self.path, self.text).root != self.root:
            raise CannotEdit(f"{self.path} is laid out in a way that cudafix cannot edit")

    def table(self, *keys: str) -> Table:
        """Return a table. If there is none, it is an empty one that is no part of the file."""
        table = self.root
        for key in keys:
            table = table.get(key, {})
            if not isinstance(table, MutableMapping):
                raise CannotEdit(f"{key} in {self.path} is not a table")
        return table

    def made_table(self, *keys: str, has_header: bool = True) -> Table:
        """Return a table, having added it if there is none. One that will only hold other tables needs no header."""
        self.table(*keys)
        for depth, key in enumerate(keys):
            parent = self.table(*keys[:depth])
            if key in parent:
                continue
            if isinstance(parent, InlineTable):
                parent[key] = tomlkit.inline_table()
            else:
                parent[key] = tomlkit.table(is_super_table=depth < len(keys) - 1 or not has_header)
        return self.table(*keys)

    def array(self, *keys: str) -> list[Any]:
        """Return an array, of values or of tables. If there is none, it is an empty one that is no part of the file."""
        array = self.table(*keys[:-1]).get(keys[-1], [])
        if not isinstance(array, list):
            raise CannotEdit(f"{keys[-1]} in {self.path} is not an array")
        return array

    def append_line(self, keys: tuple[str, ...], line: str, comment: str = "") -> None:
        """Add a string to an array, unless it is there."""
        if line in self.array(*keys):
            return
        array = self.made_table(*keys[:-1]).setdefault(keys[-1], tomlkit.array())
        self.table(*keys[:-1])[keys[-1]] = _with_line(array, line, comment)

    def append_table(self, keys: tuple[str, ...], values: Mapping[str, Any]) -> None:
        """Add a table to an array of tables, in whichever form the file has that."""
        array = self.array(*keys)
        if isinstance(array, Array):
            array.append(inline(values))
            return
        table = tomlkit.table()
        table.update(values)
        if isinstance(array, AoT):
            if array.as_string().endswith("\n\n"):  # a blank line parts it from each neighbour
                table.add(tomlkit.nl())
            else:
                table.trivia.indent = "\n"
            array.append(table)
        else:
            self.made_table(*keys[:-1], has_header=False)[keys[-1]] = AoT([table])

    def dependency_lists(self) -> dict[tuple[str, ...], list[Any]]:
        """Return a pyproject.toml's standard lists of requirements, by their keys."""
        keys: list[tuple[str, ...]] = [("project", "dependencies")]
        for parent in (("project", "optional-dependencies"), ("dependency-groups",)):
            keys += [(*parent, name) for name in self.table(*parent)]
        return {each: self.array(*each) for each in keys}


def _with_line(array: Array, line: str, comment: str) -> Array:
    """Return an array with one more string. A comment beside it takes an item to a line."""
    if comment and "\n" not in array.as_string():
        array.multiline(True)
    text = array.as_string()
    if "\n" not in text:
        array.append(line)
        return array
    # tomlkit's own append leaves out the comma before it where the array ends in a comment.
    head = text.removesuffix("]").rstrip()
    last = [token for token in re.finditer(_TOKEN, head) if not token[0].startswith("#")][-1]
    if last[0] not in ("[", ","):
        head = f"{head[: last.end()]},{head[last.end() :]}"
    indent = re.search(r"""\n([ \t]*)["']""", head)
    remark = f"  # {comment}" if comment else ""
    return tomlkit.array(f"{head}\n{indent[1] if indent else '    '}{_value_text(line)},{remark}\n]")


def inline(values: Mapping[str, Any]) -> InlineTable:
    """Return a table in braces, spaced as uv, Poetry and pixi write them."""
    pairs = ", ".join(f"{tomlkit.key(key).as_string()} = {_value_text(value)}" for key, value in values.items())
    table = tomlkit.value(f"{{ {pairs} }}")
    assert isinstance(table, InlineTable)
    return table


def _value_text(value: Any) -> str:
    return str(tomlkit.item(value).as_string())


def key_of(table: Mapping[str, Any], name: str) -> str:
    """Return a table's key for a package, however it spells the name. Empty if it has none."""
    return next((key for key in table if normalised(key) == name), "")


def requirements_in(array: list[Any]) -> Iterator[tuple[int, Requirement]]:
    """Yield an array's requirements with their positions. A group may also hold tables that include others."""
    for position, line in enumerate(array):
        if isinstance(line, str):
            try:
                yield position, Requirement(line)
            except InvalidRequirement:
                raise CannotEdit(f'"{line}" in the project is not a requirement') from None


def line_for(wanted: Wanted) -> str:
    if wanted.requirement.url:
        return str(wanted.requirement)
    return f"{wanted.requirement.name}{_extras_text(wanted.requirement.extras)}{narrowed('', wanted.versions)}"


def rewrite_line(array: list[Any], position: int, wanted: Wanted) -> None:
    """Give a listed requirement the wanted versions and extras. Its spelling and marker stay."""
    old = array[position]
    declared = Requirement(old)
    if declared.url and not wanted.versions and wanted.requirement.url in (None, declared.url):
        return
    if declared.url or wanted.requirement.url:
        raise CannotEdit(f"{declared.name} is taken from an address")
    extras = merged_extras(declared.extras, wanted)
    versions = narrowed(str(declared.specifier), wanted.versions)
    if versions == str(declared.specifier) and extras == declared.extras:
        return
    marker = re.search(r"\s*;.*", old)
    line = f"{declared.name}{_extras_text(extras)}{versions}{marker[0] if marker else ''}"
    is_literal = isinstance(old, String) and old.as_string().startswith("'") and "'" not in line
    array[position] = tomlkit.string(line, literal=is_literal)


def merged_extras(declared: set[str], wanted: Wanted) -> set[str]:
    """Return the declared extras with the wanted ones. One for a CUDA, as in jax[cuda12], takes another's place."""
    if any(extra.startswith("cuda") for extra in wanted.requirement.extras):
        declared = {extra for extra in declared if not extra.startswith("cuda")}
    return declared | wanted.requirement.extras


def drop_lines(array: list[Any], names: list[str]) -> None:
    for position, requirement in reversed(list(requirements_in(array))):
        if normalised(requirement.name) in names:
            del array[position]


def set_entry(table: Table, wanted: Wanted, source_key: str, source: str | None, *, has_versions: bool = True) -> None:
    """Set a package in one of Poetry's or pixi's tables, whose values are versions or tables of details.

    `source` is its index: empty for the default one, and None to leave that as it is.
    """
    key = key_of(table, wanted.name)
    old = table[key] if key else {}
    details = {"version": str(old)} if isinstance(old, str) else old
    if not isinstance(details, Mapping):
        raise CannotEdit(f"{key} has several entries in the project")
    if wanted.requirement.url or (wanted.versions and details.keys() & {"git", "path", "url"}):
        raise CannotEdit(f"{wanted.name} is taken from an address or a path")
    new = dict(details)
    if has_versions and (wanted.versions or not key):
        new["version"] = narrowed(details.get("version", ""), wanted.versions) or "*"
    if has_versions and wanted.requirement.extras:
        new["extras"] = sorted(merged_extras(set(details.get("extras", ())), wanted))
    if source:
        new[source_key] = source
    elif source is not None:
        new.pop(source_key, None)
    if new != dict(details):
        _store(table, key or wanted.name, new, wanted.why if has_versions and not key else "")


def _store(table: Table, key: str, details: dict[str, Any], comment: str) -> None:
    old = table.get(key)
    if not details:
        del table[key]
    elif isinstance(old, MutableMapping) and not isinstance(old, InlineTable):  # a section, which may have comments
        for gone in old.keys() - details.keys():
            del old[gone]
        old.update({name: value for name, value in details.items() if old.get(name) != value})
    else:
        item = tomlkit.item(details["version"]) if details.keys() == {"version"} else inline(details)
        if comment and not isinstance(table, InlineTable):
            item.trivia.comment_ws, item.trivia.comment = "  ", f"# {comment}"
        table[key] = item


def _extras_text(extras: set[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""
