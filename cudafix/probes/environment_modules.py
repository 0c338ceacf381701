"""Find the environment modules, of Lmod or Environment Modules, that put GPU libraries on the search path.

A modulefile is a program, and is never run. Only the plain assignments that generators such as Spack and EasyBuild
write are followed.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.snapshot import EnvironmentModule

_GPU_SOFTWARE = regex(r"(?i)cuda|cudnn|nccl|tensorrt|cutensor")
_MOST_MODULES, _MOST_CATEGORIES, _MOST_BYTES, _LONGEST_VALUE = 200, 50, 1 << 16, 4096
# local root = "/opt/cuda"     prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib64"))
_LUA_ASSIGNMENT = regex(r"(?:local\s+)?(\w+)\s*=\s*(.+)")
_LUA_PATH = regex(r"""(?:prepend|append)_path\s*\(\s*["']LD_LIBRARY_PATH["']\s*,(.+)\)""")
_LUA_TERM = regex(r""""([^"]*)"|'([^']*)'|(\w+)(?:\(\))?|(,)""")
# set root /opt/cuda           prepend-path LD_LIBRARY_PATH $root/lib64
_TCL_ASSIGNMENT = regex(r"set\s+(\w+)\s+(\S+)")
_TCL_PATH = regex(r"(?:prepend|append)-path\s+(?:(?:-d|--delim)[ =]\S+\s+)?LD_LIBRARY_PATH\s+(\S+)")
_NOT_KNOWN = "\0"  # no path has it


def probe_environment_modules(host: Host) -> list[EnvironmentModule]:
    """Return the modules on MODULEPATH that are named after GPU software and add a folder to LD_LIBRARY_PATH."""
    loaded = host.variables.get("LOADEDMODULES", "").split(":")
    found: dict[str, EnvironmentModule] = {}
    for name, path in islice(_modulefiles(host), _MOST_MODULES):
        folders = _library_folders(host.text(path, _MOST_BYTES), name, is_lua=path.endswith(".lua"))
        if folders:  # of two with one name, the first on MODULEPATH loads
            found.setdefault(name, EnvironmentModule(name=name, library_folders=folders, is_loaded=name in loaded))
    return list(found.values())


def _modulefiles(host: Host) -> Iterator[tuple[str, str]]:
    """Yield each module's name and file."""
    for top in dict.fromkeys(host.path_list("MODULEPATH")):
        for family in _families(host, top):
            versions = [f"{family}/{name}" for name in host.names(f"{top}/{family}") if name[0] != "."]
            for file in versions or [family]:
                name = file.removesuffix(".lua")
                if posixpath.basename(name) != "default":
                    yield name, f"{top}/{file}"


def _families(host: Host, top: str) -> Iterator[str]:
    """Yield the folders of GPU software. Some sites put a category first, as in devel/cuda."""
    names = host.names(top)
    for name in names:
        if _GPU_SOFTWARE.search(name):
            yield name
        elif len(names) <= _MOST_CATEGORIES:
            yield from (f"{name}/{each}" for each in host.names(f"{top}/{name}") if _GPU_SOFTWARE.match(each))


def _library_folders(text: str, name: str, *, is_lua: bool) -> tuple[str, ...]:
    assignment, addition, evaluate = _TCL_ASSIGNMENT, _TCL_PATH, _tcl_value
    if is_lua:
        assignment, addition, evaluate = _LUA_ASSIGNMENT, _LUA_PATH, _lua_value
    variables = {"myModuleVersion": posixpath.basename(name), "myModuleFullName": name, "pathJoin": ""}
    folders = []
    for line in map(str.strip, text.splitlines()):
        if len(line) > _LONGEST_VALUE:
            continue
        if found := addition.match(line):
            folders += evaluate(found[1], variables).split(":")
        elif found := assignment.match(line):
            value = evaluate(found[2], variables)
            variables[found[1]] = value if len(value) <= _LONGEST_VALUE else _NOT_KNOWN
    known = (posixpath.normpath(folder) for folder in folders if folder.startswith("/") and _NOT_KNOWN not in folder)
    return tuple(dict.fromkeys(known))


def _lua_value(expression: str, variables: dict[str, str]) -> str:
    """Evaluate strings and variables that are joined by `..` or pathJoin."""
    value = ""
    for double, single, variable, comma in _LUA_TERM.findall(expression.partition(" --")[0]):
        if variable:
            value += variables.get(variable, _NOT_KNOWN)
        else:
            value += "/" if comma else double + single
    return value.replace("/:", "")  # Spack gives the separator as a last argument


def _tcl_value(expression: str, variables: dict[str, str]) -> str:
    if expression.startswith("{"):
        return expression.strip("{}")
    return re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], _NOT_KNOWN), expression.strip('"'))
