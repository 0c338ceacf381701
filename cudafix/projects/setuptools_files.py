"""Read the dependencies in a setup.cfg or a setup.py. A setup.py is parsed, and never executed."""

import ast
import configparser
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from cudafix.model.errors import UsageError
from cudafix.model.requirements import name_of
from cudafix.projects import limits
from cudafix.projects.extras import choose_extras
from cudafix.projects.reading import Reading, all_of, beside, parse_marker, parse_requirement, place
from cudafix.projects.requirements_txt import logical_lines, read_requirements

_CHANGING = ("append", "extend", "insert", "remove")  # methods of a list


class _Text(NamedTuple):
    text: str
    number: int  # of its line


class _Computed(NamedTuple):
    """A value that only running the file would give."""

    number: int


_Items = list[_Text | _Computed]
_Value = _Items | dict[str, _Items]


def read_setup_cfg(reading: Reading, path: str, wanted: Sequence[str]) -> bool:
    """Add the dependencies of a setup.cfg. Return whether it states any."""
    text = reading.files.text(path)
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        number = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        raise UsageError(f"{path} is not a valid setup.cfg at line {number}.", "Correct it.") from None
    numbers: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        numbers.setdefault(line.strip(), number)
        numbers.setdefault(line.partition("=")[2].strip(), number)

    def items(section: str, key: str) -> _Items:
        lines = parser.get(section, key, fallback="").split("\n")
        return [_Text(line.strip(), numbers.get(line.strip(), 1)) for line in lines if line.strip()]

    section = "options.extras_require"
    extras = {name: items(section, name) for name in parser.options(section)} if section in parser else {}
    required = items("options", "install_requires")
    if required or extras:
        _add(reading, path, required, extras, items("options", "python_requires"), wanted)
    return bool(required or extras)


def read_setup_py(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    """Add the dependencies that a setup.py gives as literals, directly or through names."""
    tree = _parsed(reading.files.text(path), path)
    values = _Literals(path)
    arguments: dict[str | None, _Value] = {}
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Call)]
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        values.follow(node, is_conditional=node.col_offset > 0)
        if isinstance(node, ast.Call) and _last_name(node.func) == "setup":
            arguments |= {keyword.arg: values.of(keyword.value) for keyword in node.keywords}
    required = _as_items(arguments.get("install_requires", arguments.get(None, [])))  # None stands for **arguments
    extras = arguments.get("extras_require")
    if any(isinstance(item, _Computed) for item in required):
        required = _with_named_file(reading, path, tree, required)
    python = _as_items(arguments.get("python_requires", []))
    _add(reading, path, required, extras if isinstance(extras, dict) else {}, python, wanted)


def _parsed(text: str, path: str) -> ast.Module:
    if len(text) > limits.LARGEST_SETUP_PY:
        raise limits.too_much(f"{path} is Python of more than {limits.LARGEST_SETUP_PY >> 10} KiB")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        raise UsageError(f"{path} is not valid Python at line {error.lineno}: {error.msg}.", "Correct it.") from None
    except (RecursionError, MemoryError):
        raise limits.too_much(f"{path} is nested deeper than Python parses") from None


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", "") or getattr(node, "attr", ""))


def _as_items(value: _Value) -> _Items:
    return value if isinstance(value, list) else [_Computed(1)]


class _Literals:
    """The names of a setup.py that hold strings, lists of them, or dictionaries of lists."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._names: dict[str, _Value] = {}
        self._listed: dict[str, _Text] = {}  # the strings in the top-level lists, by their package

    def follow(self, node: ast.AST, *, is_conditional: bool) -> None:
        """Take in an assignment. What changes a name in any other way makes it partly computed."""
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            value = self.of(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name) and is_conditional and target.id in self._names:
                    self._mark_changed(target)
                elif isinstance(target, ast.Name):
                    self._names[target.id] = value
                elif isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
                    table = self._names.get(_last_name(target.value))
                    if isinstance(table, dict):
                        table[str(target.slice.value)] = (
                            [_Computed(node.lineno)] if is_conditional else _as_items(value)
                        )
            if isinstance(node.value, ast.List) and not is_conditional:
                self._list(node.value)
        elif isinstance(node, ast.AugAssign):
            self._mark_changed(node.target)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGING:
            self._mark_changed(node.func.value)

    def _list(self, node: ast.List) -> None:
        for item in node.elts:
            if isinstance(item, ast.Constant) and isinstance(item.value, str):
                self._listed.setdefault(name_of(item.value), _Text(item.value, item.lineno))

    def _looked_up(self, table: ast.expr, key: ast.expr) -> _Items:
        """Return an entry of a dictionary. Hugging Face's projects index one list of pins as deps["torch"]."""
        name = str(key.value) if isinstance(key, ast.Constant) else ""
        known = self._names.get(_last_name(table))
        if isinstance(known, dict) and name in known:
            return known[name]
        if _last_name(table) in ("deps", "deps_list") and name and name_of(name) in self._listed:
            return [self._listed[name_of(name)]]
        return [_Computed(key.lineno)]

    def _mark_changed(self, node: ast.expr) -> None:
        if isinstance(node, ast.Name) and isinstance(self._names.get(node.id), list):
            self._names[node.id] = [*_as_items(self._names[node.id]), _Computed(node.lineno)]

    def of(self, node: ast.expr, depth: int = 0) -> _Value:
        if depth > limits.DEEPEST:
            return [_Computed(node.lineno)]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return [_Text(node.value, node.lineno)]
        if isinstance(node, ast.Name) and node.id in self._names:
            return self._names[node.id]
        if isinstance(node, ast.Subscript):
            return self._looked_up(node.value, node.slice)
        if isinstance(node, ast.Call) and _last_name(node.func) == "deps_list":
            return [item for key in node.args for item in self._looked_up(node.func, key)]
        if isinstance(node, ast.Starred):
            return self.of(node.value, depth + 1)
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return self._joined(node.elts, depth)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and not _adds_strings(node):
            return self._joined([node.left, node.right], depth)
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {
                str(key.value): self._joined([value], depth) for key, value in pairs if isinstance(key, ast.Constant)
            }
        return [_Computed(node.lineno)]

    def _joined(self, nodes: Sequence[ast.expr], depth: int) -> _Items:
        items: _Items = []
        for node in nodes:
            items += _as_items(self.of(node, depth + 1))
            if len(items) > limits.MOST_ENTRIES:
                raise limits.too_much(f"{place(self._path, node.lineno)} lists more than {limits.MOST_ENTRIES:,} items")
        return items


def _adds_strings(node: ast.BinOp) -> bool:
    return any(isinstance(side, ast.Constant | ast.JoinedStr) for side in (node.left, node.right))


def _with_named_file(reading: Reading, path: str, tree: ast.Module, required: _Items) -> _Items:
    """Put a requirements file in place of the computed dependencies, if the setup.py names just one."""
    strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    names = sorted(name for name in strings if re.fullmatch(r"[\w./-]*requirements[\w./-]*\.txt", name[:200]))
    if "requirements.txt" in names:
        names = ["requirements.txt"]
    if len(names) != 1 or not reading.files.exists(beside(path, names[0])):
        return required
    reading.note(f"{path} computes its dependencies and names {names[0]}, so that file was read for them.")
    return [*(item for item in required if isinstance(item, _Text)), _Text(f"file: {names[0]}", 1)]


def _add(
    reading: Reading, path: str, required: _Items, extras: dict[str, _Items], python: _Items, wanted: Sequence[str]
) -> None:
    for item in python:
        if isinstance(item, _Text):
            reading.add_python(re.sub(r"(>=?[\d.]*\d)\.\*", r"\1", item.text), place(path, item.number))
    # A key may be "name", "name:marker", or ":marker" for what is always required there.
    offered = {key.partition(":")[0]: _texts(items) for key, items in extras.items() if not key.startswith(":")}
    chosen = choose_extras(reading, path, _texts(required), offered, wanted)
    _add_items(reading, path, required, "")
    for key, items in extras.items():
        name, _, marker = key.partition(":")
        if name in ("", *chosen):
            _add_items(reading, path, items, marker)


def _texts(items: _Items) -> list[str]:
    return [item.text for item in items if isinstance(item, _Text)]


def _add_items(reading: Reading, path: str, items: _Items, marker: str) -> None:
    for item in items:
        where = place(path, item.number)
        reading.count_entry(where)
        if isinstance(item, _Computed):
            problem = f"{where} computes dependencies, and cudafix never runs a setup.py to read it."
            reading.note(f"{problem} Those are not in the plan.")
            reading.contents.obstacle = UsageError(problem, "Name the GPU packages beside it, as in: torch -r PATH")
        elif item.text.startswith("file:"):
            for name in item.text.removeprefix("file:").split(","):
                read_requirements(reading, beside(path, name.strip()))
        else:
            for _, line in logical_lines(item.text):
                requirement = parse_requirement(line.strip(), where)
                requirement.marker = parse_marker(all_of(str(requirement.marker or ""), marker), where)
                reading.add_requirement(requirement, path, where)
