"""Load a user's TOML as a struct, and tell on which line a value stands."""

import re
from collections import Counter
from typing import Any, TypeVar

import msgspec

from cudafix.model.errors import UsageError
from cudafix.model.secrets import redact
from cudafix.projects import limits
from cudafix.projects.reading import Reading, place

Keys = tuple[str, ...]  # the way to a value. In an array of tables, the position is one of them
Shape = TypeVar("Shape")

_STRING = r'''"""(?:[^\\]|\\.)*?(?:"{3,5}|\Z)|\'\'\'.*?(?:'{3,5}|\Z)|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?'''
_TOKEN = re.compile(rf"#[^\n]*|{_STRING}|[\w-]+|[\[\]{{}}=\n]", re.S)


class TomlFile:
    def __init__(self, reading: Reading, path: str, *, is_lock: bool = False) -> None:
        self.path = path
        text = reading.files.text(path)
        if not is_lock and len(text) > limits.LARGEST_MANIFEST:
            raise limits.too_much(f"{path} is a manifest of more than {limits.LARGEST_MANIFEST >> 10} KiB")
        self._lines = _LineIndex(path, text).lines
        self.data = _parsed_lock(path, text) if is_lock else _parsed_manifest(path, text)

    def as_struct(self, shape: type[Shape], format_name: str, keys: Keys = ()) -> Shape:
        """Return the document, or its table at `keys`, in the shape that its format has."""
        table = self.data
        for key in keys:
            table = table[key]
        try:
            return msgspec.convert(table, shape)
        except msgspec.ValidationError as error:
            problem, _, inner = str(error).partition(" - at `$")
            where = self.where((*keys, *re.findall(r"[\w-]+", inner.partition("[...]")[0])))
            message = f"{where} is not as {format_name} has it: {problem[0].lower()}{problem[1:100]}."
            raise UsageError(message, "Correct it, or have its tool write the file again.") from None

    def where(self, keys: Keys, value: str = "") -> str:
        """Return the line of a string or an inner key below `keys`, or else that of the nearest of `keys`."""
        for length in range(len(keys), 0, -1):
            # In an inline table, the inner keys are words of the outer key's value.
            words = filter(None, (value, *reversed(keys[length:])))
            for word in (*words, ""):
                number = self._lines.get((keys[:length], word))
                if number:
                    return place(self.path, number)
        return place(self.path, 1)


def _parsed_manifest(path: str, text: str) -> dict[str, Any]:
    """Parse with tomlkit, which knows TOML 1.1, as uv and pixi do."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(text).unwrap()
    except (TOMLKitError, ValueError) as error:
        raise _not_toml(path, str(error), "Correct it.") from None


def _parsed_lock(path: str, text: str) -> dict[str, Any]:
    """Parse with the standard library, which is several times faster. Tools write their locks in TOML 1.0."""
    try:
        return msgspec.toml.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError) as error:
        last_line = f"at line {text.rstrip().count(chr(10)) + 1}"
        problem = str(error).replace("at end of document", last_line)
        raise _not_toml(path, problem, "Have its tool write the lock again.") from None


def _not_toml(path: str, error: str, hint: str) -> UsageError:
    problem, at, rest = redact(error).rpartition("at line ")
    where = f" at line {re.split('[ ,)]', rest)[0]}" if at else ""
    return UsageError(f"{path} is not valid TOML{where}: {(problem or rest)[:100].rstrip(' (.')}.", hint)


class _LineIndex:
    """Finds the lines of keys and strings, which the parsers do not keep. It also refuses deep nesting first."""

    def __init__(self, path: str, text: str) -> None:
        self.lines: dict[tuple[Keys, str], int] = {}  # by the keys and a word in their value, or "" for the key itself
        self._path = path
        self._table: Keys = ()
        self._tables_seen: Counter[Keys] = Counter()
        number, depth = 1, 0
        start: list[str] = []  # a statement's tokens, up to its equals sign
        keys: Keys | None = None  # set while in a value
        for found in _TOKEN.finditer(text + "\n"):
            token = found[0]
            if token == "\n" and (keys is None or depth <= 0):
                self._header(start, number)
                start, keys, depth = [], None, 0
            elif keys is not None:
                depth += (token in "[{") - (token in "]}")
                self._require_shallow(depth, number)
                self.lines.setdefault((keys, _unquoted(token)), number)
            elif token == "=":
                keys = (*self._table, *map(_unquoted, start))
                self._add(keys, number)
                start = []
            elif not token.startswith("#"):
                start.append(token)
            number += token.count("\n")

    def _header(self, tokens: list[str], number: int) -> None:
        if tokens[:1] != ["["]:
            return
        names = tuple(_unquoted(token) for token in tokens if token not in "[]")
        self._require_shallow(len(names), number)
        if tokens[:2] == ["[", "["]:
            self._tables_seen[names] += 1
        table: list[str] = []
        for length, name in enumerate(names, 1):
            table.append(name)
            if names[:length] in self._tables_seen:
                table.append(str(self._tables_seen[names[:length]] - 1))
        self._table = tuple(table)
        self._add(self._table, number)

    def _add(self, keys: Keys, number: int) -> None:
        self._require_shallow(len(keys), number)
        for length in range(1, len(keys) + 1):
            self.lines.setdefault((keys[:length], ""), number)

    def _require_shallow(self, depth: int, number: int) -> None:
        if depth > limits.DEEPEST:
            raise limits.too_much(f"{place(self._path, number)} is nested more than {limits.DEEPEST} deep")


def _unquoted(token: str) -> str:
    return token[1:-1].replace('\\"', '"') if token[0] in "\"'" else token
