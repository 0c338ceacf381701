"""Read pip's settings for reaching an index, and say them in uv's terms, since uv reads none of pip's."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cudafix.actions.base import outside
from cudafix.host.portable import WINDOWS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_UV_NAMES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "keyring-provider": "UV_KEYRING_PROVIDER",
}
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_LOCATIONS = ("index-url", "extra-index-url", "find-links", "no-index")
_YES = ("1", "y", "yes", "t", "true", "on")


class IndexSettings:
    """The user's settings, for one environment's installer."""

    def __init__(self, prefix: str, installer: str, root: str = "/", *, is_at_hand: bool = True) -> None:
        """`is_at_hand` is false for a machine that is only described, which this one's own constraints do not bind."""
        self._root = root
        self._pip = _pip_settings(prefix, root, is_at_hand=is_at_hand)
        self._is_for_pip = installer == "pip"
        if not self._is_for_pip and _uv_names_an_index():
            self._pip = {key: value for key, value in self._pip.items() if key not in _LOCATIONS}

    @property
    def constraint_files(self) -> list[str]:
        named = [*self._pip.get("constraint", "").split(), *os.environ.get("UV_CONSTRAINT", "").split()]
        return [path if "://" in path else os.path.abspath(path) for path in named]

    def uv_variables(self) -> dict[str, str]:
        """Return the environment variables that make uv do as pip would. They may hold passwords."""
        variables = {name: " ".join(self._pip[key].split()) for key, name in _UV_NAMES.items() if key in self._pip}
        if variables.get("UV_KEYRING_PROVIDER") != "subprocess":  # the only kind that uv has
            variables.pop("UV_KEYRING_PROVIDER", None)
        if "proxy" in self._pip:
            variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), self._pip["proxy"])
        if "extra-index-url" in self._pip:  # pip looks at every index, and uv only at the first that has a name
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        links = [link for link in self._pip.get("find-links", "").split() if self._is_there(link)]
        if links:
            variables["UV_FIND_LINKS"] = ",".join(links)
        if self._is_for_pip:
            return variables
        return {name: value for name, value in variables.items() if name not in os.environ}

    def pip_variables(self) -> dict[str, str]:
        """Return uv's index as pip's, if pip has none of its own."""
        address = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        if not address or "index-url" in self._pip:
            return {}
        return {"PIP_INDEX_URL": re.sub(r"^[\w.-]+=", "", address)}  # uv lets a name come first

    def uv_flags(self) -> list[str]:
        """Return the settings for which uv has no environment variable."""
        return ["--no-index"] if self._pip.get("no-index", "").lower() in _YES else []

    def seen_from_here(self, path: str) -> str:
        """Return where this machine has a file that the settings of a mounted system name."""
        mounted = outside(self._root, path)
        return mounted if os.path.exists(mounted) else path

    def _is_there(self, link: str) -> bool:
        """Whether a link is an address or a folder that exists. pip passes over any other, and uv would stop."""
        return "://" in link or os.path.exists(outside(self._root, link))


def _pip_settings(prefix: str, root: str, *, is_at_hand: bool) -> dict[str, str]:
    """Return what pip would use: each file outranks those before it, [install] outranks [global], and PIP_* all."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    system_files = _system_files()
    if os.environ.get("PIP_CONFIG_FILE") != os.devnull:
        for path in (*system_files, *_own_files(prefix)):
            for section, key, value in _read(outside(root, path)):
                is_anothers = key == "constraint" and path in system_files and not is_at_hand
                if section in sections and not is_anothers:
                    sections[section][key] = value
    settings = sections["global"] | sections["install"]
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return {key: value for key, value in settings.items() if value.strip()}


def _system_files() -> list[str]:
    if WINDOWS:
        return [os.path.join(os.environ.get("PROGRAMDATA", ""), "pip", "pip.ini")]
    folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*(f"{folder}/pip/pip.conf" for folder in folders), "/etc/pip.conf"]


def _own_files(prefix: str) -> list[str]:
    """Return the user's files and the environment's. The one that PIP_CONFIG_FILE names replaces the user's."""
    name = "pip.ini" if WINDOWS else "pip.conf"
    in_environment = [os.path.join(prefix, name)] if prefix else []
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if os.path.isfile(named):
        return [*in_environment, named]
    legacy = os.path.join(os.path.expanduser("~"), "pip" if WINDOWS else ".pip", name)
    return [legacy, os.path.join(_user_folder(), "pip", name), *in_environment]


def _user_folder() -> str:
    if WINDOWS:
        return os.environ.get("APPDATA", "")
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _read(path: str) -> Iterator[tuple[str, str, str]]:
    """Yield a file's sections, keys and values. One that is damaged is pip's to report."""
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(path, encoding="utf-8")
    for section in parser.sections():
        for key, value in parser.items(section):
            yield section, key.removeprefix("--").replace("_", "-"), value


def _uv_names_an_index() -> bool:
    if any(map(os.environ.get, _UV_INDEX_VARIABLES)):
        return True
    if os.environ.get("UV_NO_CONFIG"):
        return False
    usual = [os.path.join(_user_folder(), "uv", "uv.toml"), "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml"]
    named = os.environ.get("UV_CONFIG_FILE")
    return any(_has_index(_toml(path)) for path in ([named] if named else usual))


def _toml(path: str) -> Mapping[str, object]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8"))
    except (OSError, ValueError):  # uv reports a damaged one itself
        return {}


def _has_index(settings: Mapping[str, object]) -> bool:
    for_pip = settings.get("pip")
    return bool(_UV_INDEX_KEYS & set(settings)) or (isinstance(for_pip, dict) and _has_index(for_pip))
