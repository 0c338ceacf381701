"""Work out the options that a tree's own Makefile gives the compiler and the linker. Forks differ in them."""

import posixpath
import re
from collections.abc import Mapping

from cudafix.frameworks.caffe.makefiles import UNKNOWN, Makefile, split_arguments
from cudafix.frameworks.reading import Reader

_PKG_CONFIG_FOLDERS = ("/usr/local/lib*/pkgconfig", "/usr/lib/*-linux-gnu/pkgconfig", "/usr/lib*/pkgconfig")
_MOST_INCLUDED, _MOST_WORDS = 16, 500


class TreeMakefile(Makefile):
    """A tree's Makefile up to its first rule, with what that includes, as `make` on this machine would read it."""

    def __init__(self, reader: Reader, folder: str, forced: Mapping[str, str] | None = None) -> None:
        """`forced` are variables as on make's command line. Raises ValueError if make could not read the files."""
        self._reader, self._folder, self._included = reader, folder, 0
        lines = [f"override {name} := {value}" for name, value in (forced or {}).items()]
        lines.append(re.split(r"^(?:\.PHONY|all) *:", reader.text(f"{folder}/Makefile"), maxsplit=1, flags=re.M)[0])
        super().__init__("\n".join(lines), {"CXX": "g++", **reader.variables, "CURDIR": folder, "PWD": folder})

    def _include(self, names: str) -> None:
        for name in self._expanded(names).split():
            self._included += 1
            if UNKNOWN in name or self._included > _MOST_INCLUDED:
                super()._include(names)
                return
            self._read(self._reader.text(posixpath.join(self._folder, name)))

    def _holds(self, directive: str, test: str) -> bool | None:
        if directive in ("ifdef", "ifndef"):
            value = self._values.get(self._expanded(test), self._unassigned)
            return None if UNKNOWN in value else bool(value) == (directive == "ifdef")
        sides = split_arguments(test[1:-1])
        if not test.startswith("(") or len(sides) != 2:
            return None
        left, right = self._expanded(sides[0].rstrip()), self._expanded(sides[1].lstrip())
        if UNKNOWN in left + right:
            return None
        return (left == right) == (directive == "ifeq")

    def _call(self, function: str, arguments: str) -> str:
        parts = split_arguments(arguments)
        if function == "foreach" and len(parts) == 3:
            return self._for_each(parts[0].strip(), self._expanded(parts[1]).split(), parts[2])
        if function == "addprefix" and len(parts) == 2:
            prefix = self._expanded(parts[0])
            return " ".join(prefix + word for word in self._expanded(parts[1]).split())
        if function not in ("strip", "wildcard", "shell"):
            return UNKNOWN
        words = self._expanded(arguments).split()
        if function == "strip":
            return " ".join(words)
        if any(UNKNOWN in word for word in words):
            return UNKNOWN
        if function == "wildcard":
            return " ".join(word for word in words if self._reader.files.glob(posixpath.join(self._folder, word)))
        return self._output_of(words)

    def _for_each(self, name: str, words: list[str], body: str) -> str:
        if len(words) > _MOST_WORDS:
            return UNKNOWN
        former = self._values.get(name, self._unassigned)
        results = []
        for word in words:
            self._values[name] = word
            results.append(self._expanded(body))
        self._values[name] = former
        return " ".join(results)

    def _output_of(self, command: list[str]) -> str:
        """Return what one of the few commands that are understood would print."""
        if command in (["uname"], ["uname", "-s"]):
            return "Linux"
        folders: list[str] = []
        if command and command[0].startswith("PKG_CONFIG_PATH="):
            folders, command = command[0].partition("=")[2].split(":"), command[1:]
        if command[:1] == ["pkg-config"] and all(re.fullmatch(r"\w[\w.+-]*|--libs|--cflags", w) for w in command):
            return self._pkg_config(command[1:], folders)
        return UNKNOWN

    def _pkg_config(self, arguments: list[str], first: list[str]) -> str:
        """It prints nothing if a package is unknown, as "opencv" is to OpenCV 4."""
        reader, printed = self._reader, []
        folders = [*first, *reader.path_list("PKG_CONFIG_PATH"), *_PKG_CONFIG_FOLDERS, "/usr/share/pkgconfig"]
        for package in (word for word in arguments if not word.startswith("-")):
            paths = [path for folder in folders for path in reader.files.glob(f"{folder}/{package}.pc")]
            if not paths:
                return ""
            # A .pc file assigns and expands its variables as make does.
            text = reader.text(paths[0])
            file = Makefile(re.sub(r"^([\w.]+):", r"\1=", text, flags=re.M), {})
            printed += [UNKNOWN] if file.words("Requires") else []
            printed += file.words("Libs") if "--libs" in arguments else []
            printed += file.words("Cflags") if "--cflags" in arguments else []
        return " ".join(printed)


def option_values(words: list[str], *options: str) -> list[str]:
    """Return the values of compiler options such as -I. A word that could be any option gives UNKNOWN."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        bare = word.lstrip(UNKNOWN)
        option = next((option for option in options if bare.startswith(option)), "")
        if option:
            doubt = UNKNOWN if bare != word else ""
            values.append(doubt + (bare.removeprefix(option) or following))
        elif not bare or word.startswith("`"):
            values.append(UNKNOWN)
    return values
