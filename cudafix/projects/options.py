"""The options that pip accepts in a requirements file, with the meaning that pip gives them."""

import optparse
import re
import shlex
from collections.abc import Callable, Mapping
from functools import cache
from typing import NoReturn

from cudafix.model.errors import UsageError
from cudafix.model.requirements import PipOptions, normalised
from cudafix.model.secrets import redact, without_credentials

Option = tuple[str, str]  # its long name, and its value if it takes one

_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_WITH_VALUE = (
    ("--requirement", "-r"),
    ("--constraint", "-c"),
    ("--editable", "-e"),
    ("--index-url", "-i", "--pypi-url"),
    ("--extra-index-url",),
    ("--find-links", "-f"),
    ("--no-binary",),
    ("--only-binary",),
    ("--trusted-host",),
    ("--use-feature",),
    ("--hash",),
    ("--config-settings", "-C"),
    ("--global-option",),
)
LOCATIONS = ("--index-url", "--extra-index-url", "--find-links")
_FEATURES = ("fast-deps", "truststore", "no-binary-enable-wheel-cache", "build-constraint", "inprocess-build-deps")


class _Parser(optparse.OptionParser):
    """pip parses these lines with optparse too, so the same abbreviations and spellings work."""

    def error(self, msg: str) -> NoReturn:
        raise ValueError(msg)


@cache
def _parser() -> _Parser:
    def collect(option: optparse.Option, spelling: str, value: str | None, parser: optparse.OptionParser) -> None:
        vars(parser.values)["found"].append((option.get_opt_string(), value or ""))

    parser = _Parser(add_help_option=False)
    for name in _SWITCHES:
        parser.add_option(name, action="callback", callback=collect)
    for names in _WITH_VALUE:
        parser.add_option(*names, action="callback", callback=collect, type="string")
    return parser


def parse_options(text: str, where: str) -> list[Option]:
    """Return a line's options in their order. Raises UsageError for one that pip would reject."""
    found: list[Option] = []
    try:
        _, stray = _parser().parse_args(_words(text), optparse.Values({"found": found}))
    except ValueError as error:
        raise _rejected(where, redact(str(error))[:200]) from None
    if stray:
        raise _rejected(where, f"{redact(stray[0])[:60]!r} belongs to no option")
    for name, value in found:
        if name == "--hash" and not re.fullmatch(r"sha(256|384|512):\w+", value, re.ASCII):
            raise _rejected(where, "a hash is sha256, sha384 or sha512, a colon and the digest")
        if name == "--use-feature" and value not in _FEATURES:
            raise _rejected(where, f"pip has no feature {value[:60]!r}")
        if name not in _SWITCHES and (not value or value.startswith("-")):
            raise _rejected(where, f"{name} has no value")
    return found


def _words(text: str) -> list[str]:
    if '"' not in text and "'" not in text:  # shlex is slow, and a lock file is nearly all options
        return text.split()
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = ""  # a backslash is part of a Windows path
    return list(words)


def _rejected(where: str, why: str) -> UsageError:
    return UsageError(f"{where} has an option that cannot be used: {why}.", "Correct that line, or remove it.")


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """Replace ${NAME}. As in pip, one that is unset or empty stays as it is."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: variables.get(found[1]) or found[0], text)


class InstallerOptions:
    """Collects the options that hold for the whole install, where a later one may cancel an earlier one."""

    def __init__(self, variables: Mapping[str, str], locate: Callable[[str, str, str], str]) -> None:
        """`locate` turns a local path, the file that names it and that line's description into a file: URL."""
        self._variables, self._locate = variables, locate
        self._values: dict[str, dict[str, None]] = {}  # by option, as ordered sets
        self.places: dict[str, str] = {}  # the line on which each option first stands
        self.places_of_addresses: dict[str, str] = {}
        self.full_addresses: dict[str, str] = {}  # with their passwords and variables, by the form that may be shown
        self.notes: list[str] = []

    def add(self, name: str, value: str, path: str, where: str) -> None:
        self.places.setdefault(name, where)
        values = self._values.setdefault(name, {})
        if name in LOCATIONS:
            if name == "--index-url":
                values.clear()
                self._values.pop("--extra-index-url", None)
            address = self.address(value, path, where)
            values[address] = None
            self.places_of_addresses.setdefault(address, where)
        elif name in ("--only-binary", "--no-binary"):
            other = self._values.setdefault("--no-binary" if name == "--only-binary" else "--only-binary", {})
            _add_formats(expand_variables(value, self._variables), values, other)
        else:
            values[expand_variables(value, self._variables)] = None

    def result(self) -> PipOptions:
        no_index = "--no-index" in self._values
        return PipOptions(
            index_url="" if no_index else "".join(self._listed("--index-url")),
            extra_index_urls=() if no_index else self._listed("--extra-index-url"),
            find_links=self._listed("--find-links"),
            no_index=no_index,
            trusted_hosts=self._listed("--trusted-host"),
            pre="--pre" in self._values,
            prefer_binary="--prefer-binary" in self._values,
            only_binary=self._listed("--only-binary"),
            no_binary=self._listed("--no-binary"),
            features=self._listed("--use-feature"),
            require_hashes="--require-hashes" in self._values,
        )

    def _listed(self, name: str) -> tuple[str, ...]:
        return tuple(self._values.get(name, ()))

    def address(self, written: str, path: str, where: str) -> str:
        """Return the address in the form that may be shown and stored."""
        expanded = expand_variables(written, self._variables)
        if "://" not in expanded and not expanded.startswith("file:"):
            return self._locate(expanded, path, where)
        written, expanded = _escaped(written), _escaped(expanded)
        shown = without_credentials(written)
        is_new = shown not in self.full_addresses
        if shown != expanded:
            self.full_addresses[shown] = expanded
        if shown != written and is_new:
            self.notes.append(
                f"{where} has a password or a token. `cudafix install` reads it from there; the commands that are "
                "shown leave it out, so to run those yourself put it in ~/.netrc."
            )
        return shown


def _escaped(address: str) -> str:
    """Escape what would end the address on a line of a requirements file."""
    return re.sub(r"""[\s"'\\]""", lambda found: f"%{ord(found[0]):02X}", address)


def _add_formats(value: str, chosen: dict[str, None], opposite: dict[str, None]) -> None:
    for name in filter(None, map(str.strip, value.split(","))):
        if name == ":all:":
            opposite.clear()
            chosen.clear()
            chosen[name] = None
        elif name == ":none:":
            chosen.clear()
        else:
            opposite.pop(normalised(name), None)
            chosen[normalised(name)] = None
