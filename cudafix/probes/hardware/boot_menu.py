"""Work out which kernel the boot loader starts next."""

import re
from fnmatch import fnmatchcase

from cudafix.host.machine import Host
from cudafix.model.hardware import Kernel
from cudafix.model.patterns import regex

_GRUB_FOLDERS = ("/boot/grub", "/boot/grub2")
_LOADER_SETTINGS = ("/boot/efi/loader/loader.conf", "/efi/loader/loader.conf", "/boot/loader/loader.conf")
_PROXMOX_PINS = ("/etc/kernel/next-boot-pin", "/etc/kernel/proxmox-boot-pin")
_MENU_LINE = regex(r"^([ \t]*)(menuentry|submenu|linux(?:efi|16)?)[ \t]+(.*)", re.M)


def next_kernel(host: Host, kernels: list[Kernel], running: str) -> tuple[str, str]:
    """Return the release of the kernel that boots next and, if that is only a guess, why."""
    if not kernels:
        return "", ""
    settings = "\n".join(map(host.text, ["/etc/default/grub", *host.files.glob("/etc/default/grub.d/*.cfg")]))
    chosen = _chosen_grub_entry(host, settings)
    configured = _pinned_or_in_grub(host, kernels, chosen) or _systemd_boot_default(host, kernels)
    if configured:
        return configured, ""
    is_running_installed = any(kernel.release == running for kernel in kernels)
    if chosen not in ("", "0") and len(kernels) > 1 and is_running_installed:
        # Someone chose another entry than the first, and this boot is the best evidence of which.
        return running, f'GRUB starts its entry "{chosen}", and its menu cannot be read; `sudo cudafix check` tells'
    return _first_in_menu(host, kernels, running, settings), ""


def _chosen_grub_entry(host: Host, settings: str) -> str:
    """Return the menu entry that GRUB is set to start: a number, a title, an id or nothing."""
    grubenv = _grub_file(host, "grubenv")
    default = _value(settings, "GRUB_DEFAULT")
    if default == "saved":
        default = _value(grubenv, "saved_entry")
    return _value(grubenv, "next_entry") or default


def _grub_file(host: Host, name: str) -> str:
    return "".join(host.text(f"{folder}/{name}") for folder in _GRUB_FOLDERS)


def _pinned_or_in_grub(host: Host, kernels: list[Kernel], chosen: str) -> str:
    """Return the release that a Proxmox pin or GRUB's chosen entry names, if any."""
    image = _entry_in(_grub_file(host, "grub.cfg"), chosen or "0")
    for text in (*map(host.text, _PROXMOX_PINS), chosen, image):
        named = [kernel.release for kernel in kernels if _is_named(kernel, text)]
        if named:
            return max(named, key=len)
    return ""


def _systemd_boot_default(host: Host, kernels: list[Kernel]) -> str:
    """Return the release that matches systemd-boot's default, which is a pattern for the entry's name."""
    releases = [kernel.release for kernel in kernels]
    for path in _LOADER_SETTINGS:
        for pattern in re.findall(r"^default\s+(\S+)", host.text(path), re.M):
            named = [release for release in releases if release in pattern]
            if not named:
                named = [release for release in releases if fnmatchcase(f"-{release}", f"*{pattern}")]
            if named:
                return named[-1]
    return ""


def _first_in_menu(host: Host, kernels: list[Kernel], running: str, settings: str) -> str:
    """Return the release that boots when none is configured.

    On Debian and its derivatives GRUB lists the newest first, unless it is given an order of flavours. Elsewhere a
    machine stays on its variant of the kernel.
    """
    newest_first = [kernel.release for kernel in reversed(kernels)]
    for flavour in _value(settings, "GRUB_FLAVOUR_ORDER").split():
        for release in newest_first:
            if release.endswith(f"-{flavour}"):
                return release
    is_debian = host.exists("/etc/debian_version") or host.exists("/var/lib/dpkg/status")
    if not is_debian:
        for release in newest_first:
            if _variant(release) == _variant(running):
                return release
    return newest_first[0]


def _value(text: str, name: str) -> str:
    """Return the last value that a shell-style file assigns to a name, without its quotes."""
    values = re.findall(rf"^[ \t]*{name}=(\"[^\"\n]*\"|'[^'\n]*'|[^\n#]*)", text, re.M)
    return str(values[-1]).strip().strip("\"'") if values else ""


def _is_named(kernel: Kernel, text: str) -> bool:
    """Whether a text names this kernel. Arch's images go by their package, as in vmlinuz-linux-lts."""
    pattern = rf"{re.escape(kernel.release)}(?!\d)"
    if kernel.package:
        pattern += rf"|vmlinuz-{re.escape(kernel.package)}\s"
    return re.search(pattern, f"{text} ") is not None


def _entry_in(menu: str, chosen: str) -> str:
    """Return the kernel image that grub.cfg loads for a choice such as "1>2".

    grub-mkconfig indents what is inside a submenu.
    """
    wanted = [part.strip() for part in chosen.split(">")]
    top = inner = -1  # the current entry's number in the top menu, and in its submenu
    is_in_submenu = is_on_way = is_chosen = False
    for indent, word, rest in _MENU_LINE.findall(menu):
        if word.startswith("linux"):
            if is_chosen:
                return str(rest.split()[0]) if rest.strip() else ""
        elif is_in_submenu and indent:
            inner += 1
            is_chosen = is_on_way and _is_entry((*wanted, "0")[1], inner, rest)
        else:
            top, inner, is_in_submenu = top + 1, -1, word == "submenu"
            is_on_way = _is_entry(wanted[0], top, rest)
            is_chosen = is_on_way and not is_in_submenu
    return ""


def _is_entry(wanted: str, number: int, heading: str) -> bool:
    return wanted == str(number) or f"'{wanted}'" in heading


def _variant(release: str) -> str:
    """Return the words that mark a kernel's variant, such as "lts", "zen", "uek", "debug", "64k" or "rt"."""
    return " ".join(re.findall(r"lts|zen|hardened|uek|elrepo|debug|64k|(?<![a-z])rt|azure|cachyos", release))
