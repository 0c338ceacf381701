"""Read what decides whether the module may load: modprobe's settings, the kernel command line and Secure Boot."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, known, unknown
from cudafix.model.hardware import Boot, Setting, SigningKey
from cudafix.model.patterns import regex
from cudafix.model.snapshot import System
from cudafix.probes.hardware.boot_menu import next_kernel
from cudafix.probes.hardware.kernels import probe_dkms, probe_kernels
from cudafix.probes.hardware.module_files import common_name
from cudafix.probes.hardware.reading import entry_of, system_program

_MODPROBE_FOLDERS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")  # of files with one name, the first counts
_WATCHED = regex(r"nvidia(_current)?(_uvm)?|nouveau|nova(_core)?|vfio_pci")
_DOES_NOTHING = regex(r"(\S*/)?(false|true)|off|null")
_EFI = "/sys/firmware/efi"
_SECURE_BOOT = f"{_EFI}/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_SHIM = "605dab50-e046-4300-abb6-3dd810dd8b23"
_KEYS = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub", "/etc/pki/akmods/certs/public_key.der")
_INITRAMFS_TOOLS: tuple[Literal["update-initramfs", "dracut", "mkinitcpio"], ...] = (
    "update-initramfs",
    "mkinitcpio",
    "dracut",
)


def probe_boot(host: Host, system: System) -> Boot:
    running = system.kernel.value or ""
    kernels = probe_kernels(host, running)
    next_release, doubt = next_kernel(host, kernels, running)
    boot = Boot(
        kernels=kernels,
        next_kernel=next_release,
        next_in_doubt=doubt,
        dkms=probe_dkms(host),
        settings=[*_modprobe_settings(host), *_command_line(host)],
        signatures_required=_signatures_required(host, system),
        can_get_dkms=bool(system_program(host, "dkms") or host.files.glob("/etc/yum.repos.d/*epel*.repo")),
        initramfs_tool=next((tool for tool in _INITRAMFS_TOOLS if system_program(host, tool)), ""),
    )
    if boot.signatures_required.value:
        boot.keys = list(_signing_keys(host))
    with suppress(Unknown):
        usage = host.disk.call(os.statvfs, host.real("/boot"))
        boot.free_mib = usage.f_bfree * usage.f_frsize >> 20
    return boot


def boot_time(host: Host) -> int:
    """Return when the system booted, in seconds since the epoch, or 0 if that is not known."""
    found = re.search(r"^btime (\d{1,12})", host.text("/proc/stat"), re.M)
    return int(found[1]) if found else 0


def _modprobe_settings(host: Host) -> Iterator[Setting]:
    """Yield the lines of modprobe.d that disable, blacklist or configure a module of interest."""
    for path in _modprobe_files(host):
        for number, line in _joined_lines(host, path):
            words = re.split(r"[ \t]+", line.strip(" \t"), maxsplit=2)
            command, name, rest = (*words, "", "")[:3]
            module = name.replace("-", "_")
            if not _WATCHED.fullmatch(module):
                continue
            text = " ".join(line.split())[:200]
            if command in ("install", "alias") and _DOES_NOTHING.fullmatch(rest.partition("#")[0].strip()):
                entry = entry_of(host, path)
                written = entry.modified_ns // 10**9 if entry else 0
                yield Setting(kind="disable", module=module, path=path, line=number, written=written, text=text)
            elif command == "blacklist":
                yield Setting(kind="blacklist", module=module, path=path, line=number, text=text)
            elif command == "options":
                yield Setting(kind="options", module=module, path=path, line=number, text=text)


def _modprobe_files(host: Host) -> list[str]:
    """Return the configuration files in the order that modprobe reads them."""
    paths: dict[str, str] = {}
    for parent in _MODPROBE_FOLDERS:
        folder = f"{parent}/modprobe.d"
        for name in host.names(folder):
            if name.endswith(".conf") and not name.startswith("."):
                paths.setdefault(name, f"{folder}/{name}")
    return [paths[name] for name in sorted(paths)]


def _joined_lines(host: Host, path: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, joined to the next where it ends in a backslash."""
    # As kmod reads it: a byte-order mark or a carriage return is part of a word, and so spoils the line.
    lines = enumerate(host.read(path).decode(errors="replace").split("\n"), 1)
    for number, line in lines:
        while line.endswith("\\") and (following := next(lines, None)):
            line = line[:-1] + following[1]
        yield number, line


def _command_line(host: Host) -> Iterator[Setting]:
    """Yield the kernel parameters that block a module of interest, or give a device to vfio-pci."""
    path = "/proc/cmdline"
    for word in host.text(path).split():
        name, _, value = word.replace("-", "_").partition("=")
        if name in ("modprobe.blacklist", "rd.driver.blacklist", "module_blacklist"):
            for module in filter(_WATCHED.fullmatch, value.split(",")):
                # rd.driver.blacklist holds only inside the initramfs, where leaving nvidia out does no harm.
                if name == "module_blacklist":
                    yield Setting(kind="disable", module=module, path=path, text=word)
                elif name == "modprobe.blacklist":
                    yield Setting(kind="blacklist", module=module, path=path, text=word)
        elif name == "vfio_pci.ids":
            yield Setting(kind="options", module="vfio_pci", path=path, text=word)


def _signatures_required(host: Host, system: System) -> Fact[bool]:
    """Return whether the kernel loads only signed modules."""
    enforce, lockdown = "/sys/module/module/parameters/sig_enforce", "/sys/kernel/security/lockdown"
    secure_boot = host.read(_SECURE_BOOT, 16)[4:5]  # an EFI variable's value follows four bytes of attributes
    mode = re.search(r"\[(\w+)\]", host.text(lockdown))  # "none [integrity] confidentiality"
    if host.text(enforce).strip() == "Y" or (mode and mode[1] != "none"):
        return known(True, "Secure Boot" if secure_boot == b"\1" else "the kernel's lockdown")
    if mode:
        return known(False, lockdown)
    if secure_boot == b"\1":
        # Arch's kernels do not lock down under Secure Boot, and shim can be told not to validate.
        waived = system.package_manager == "pacman" or host.read(f"{_EFI}/efivars/MokSBStateRT-{_SHIM}")[4:5] == b"\1"
        return known(not waived, "Secure Boot")
    if secure_boot or host.names(f"{_EFI}/efivars") or (host.names("/sys/module") and not host.exists(_EFI)):
        return known(False, _EFI)
    return unknown("the firmware's variables cannot be read; `mokutil --sb-state` tells")


def _signing_keys(host: Host) -> Iterator[SigningKey]:
    """Yield the machine's own module-signing keys, with whether each is enrolled."""
    lists = [*host.files.glob(f"{_EFI}/mok-variables/MokListRT*"), *host.files.glob(f"{_EFI}/efivars/MokListRT*")]
    enrolled = [host.read(path) for path in lists]
    firmware = b"".join(host.read(path) for path in host.files.glob(f"{_EFI}/efivars/db-*"))
    can_tell = any(enrolled) or (not lists and host.exists(_SECURE_BOOT))
    for path in filter(host.exists, _KEYS):
        certificate = host.read(path, 1 << 16)
        is_enrolled = None
        if certificate and can_tell:
            is_enrolled = any(certificate in key_list for key_list in (*enrolled, firmware))
        yield SigningKey(path=path, name=common_name(certificate), is_enrolled=is_enrolled)
