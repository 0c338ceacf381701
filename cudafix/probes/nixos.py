"""NixOS, where each program names its own loader in the store, and no loader has a cache or searches /usr/lib."""

import posixpath
from contextlib import suppress

from msgspec.structs import replace

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import LoaderSettings

_NIX_LD_LIBRARIES = "/run/current-system/sw/share/nix-ld/lib"


def store_loader(host: Host, program: str = "/bin/sh") -> str:
    """Return the loader that a program names, if that is in the Nix store."""
    with suppress(Unknown):
        elf = host.files.elf(program)
        if elf and elf.interpreter.startswith("/nix/store/"):
            return elf.interpreter
    return ""


def loader_settings_for(host: Host, settings: LoaderSettings, program: str) -> LoaderSettings:
    """Return the settings with the folders that this program's loader searches last.

    A program from elsewhere, such as uv's Python, starts through nix-ld, which adds folders of its own.
    """
    own = store_loader(host, program)
    if own:
        return replace(settings, default_folders=(posixpath.dirname(own),))
    added = host.path_list("NIX_LD_LIBRARY_PATH") or [_NIX_LD_LIBRARIES]
    system = store_loader(host)
    built_in = (posixpath.dirname(system),) if system else settings.default_folders
    return replace(settings, default_folders=(*added, *built_in))
