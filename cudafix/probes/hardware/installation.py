"""Find how the driver was installed: NVIDIA's runfile, the package manager's log, and apt's NVIDIA sources."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.hardware import AptSource, Installation, Upgrade
from cudafix.model.patterns import regex
from cudafix.model.versions import DRIVER_VERSION
from cudafix.probes.hardware.reading import system_program, tail
from cudafix.probes.system_packages import unfinished_packages

_VERSION = rf"(?:\d:)?({DRIVER_VERSION})"
_LOG_BYTES = 1 << 20
# Amazon's EKS image runs a runfile only to archive its module, and then installs packages of the same version.
# The uninstaller is left over, and would remove their files.
_EKS_IMAGE = ("/etc/eks/nvidia-kmod-load.sh", "/var/lib/dkms-archive")
_NVIDIA_HOST = regex(r"[\w.-]*nvidia\.(?:com|cn|github\.io)/")
# NVIDIA replaced the first with the second in April 2022. A key's signatures carry its id.
_RETIRED_KEY, _CURRENT_KEY = bytes.fromhex("f60f4b3d7fa2af80"), bytes.fromhex("a4b469963bf863cc")


def probe_installation(host: Host, *, with_history: bool) -> Installation:
    return Installation(
        runfile="" if any(map(host.exists, _EKS_IMAGE)) else system_program(host, "nvidia-uninstall"),
        upgrade=_last_upgrade(host) if with_history else None,
        sources=list(_apt_sources(host)),
        unfinished=unfinished_packages(host),
    )


def _last_upgrade(host: Host) -> Upgrade | None:
    """Return the latest change of the driver's version in the package manager's log."""
    readers = {
        "/var/log/apt/history.log": _apt_upgrades,
        "/var/log/pacman.log": _pacman_upgrades,
        "/var/log/dnf.rpm.log": _dnf_upgrades,
    }
    for path, read in readers.items():
        with suppress(Unknown):
            if upgrades := [upgrade for upgrade in read(tail(host, path, _LOG_BYTES)) if upgrade.old != upgrade.new]:
                return upgrades[-1]
    return None


def _apt_upgrades(log: str) -> Iterator[Upgrade]:
    for entry in log.split("Start-Date: ")[1:]:
        if found := re.search(rf"(?:nvidia|libcuda1)\S{{0,200}} \({_VERSION}[^,)]{{0,200}}, {_VERSION}", entry):
            by = "unattended-upgrades" if "unattended-upgrade" in entry.partition("\nUpgrade:")[0] else "apt"
            yield Upgrade(day=entry[:10], by=by, old=found[1], new=found[2])


def _pacman_upgrades(log: str) -> Iterator[Upgrade]:
    for day, old, new in re.findall(rf"^\[(.{{10}}).*graded nvidia\S* \({_VERSION}\S* -> {_VERSION}", log, re.M):
        yield Upgrade(day=day, by="pacman", old=old, new=new)


def _dnf_upgrades(log: str) -> Iterator[Upgrade]:
    """Yield the upgrades in dnf's log: "Upgrade:" has the new package, and a later "Upgraded:" the old."""
    new = ""
    for day, is_old, version in re.findall(rf"^(.{{10}})\S* \w+ Upgrade(d?): \S*nvidia\S*?-{_VERSION}-", log, re.M):
        if not is_old:
            new = version
        elif new:
            yield Upgrade(day=day, by="dnf", old=version, new=new)


def _apt_sources(host: Host) -> Iterator[AptSource]:
    """Yield apt's sources that are on NVIDIA's servers."""
    for path in ("/etc/apt/sources.list", *host.files.glob("/etc/apt/sources.list.d/*")):
        text = host.text(path) if path.endswith((".list", ".sources")) else ""
        if "nvidia" not in text:
            continue
        parse = _deb822_sources if path.endswith(".sources") else _one_line_sources
        for line, uri, suite, signed_by in parse(text):
            address = re.sub(r"^\w+://([^/]*@)?", "", uri).rstrip("/")
            if _NVIDIA_HOST.match(f"{address}/"):
                source = AptSource(path=path, line=line, address=address, suite=suite, signed_by=signed_by)
                _judge_key(host, source)
                yield source


def _one_line_sources(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Yield the line number, URI, suite and signing key of each source in a .list file."""
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.match(r"\s*deb\s+(?:\[([^]]*)\]\s*)?(\S+)\s+(\S+)", line.partition("#")[0]):
            key = re.search(r"signed-by=(\S+)", found[1] or "")
            yield number, found[2], found[3], key[1] if key else ""


def _deb822_sources(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Yield the line number, URI, suite and signing key of each enabled source in a .sources file."""
    for first_line, fields in _stanzas(text):
        if fields.get("enabled", "yes").strip().lower() in ("no", "false"):
            continue
        key = fields.get("signed-by", "").strip()
        if "BEGIN PGP" in key:
            key = "its own key"
        for uri in fields.get("uris", "").split():
            for suite in fields.get("suites", "").split():
                yield first_line, uri, suite, key


def _stanzas(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each deb822 stanza's first line number, and its fields by their lower-case names."""
    fields: dict[str, str] = {}
    first_line, name = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.startswith("#"):
            continue
        if not line.strip():
            yield first_line, fields
            fields = {}
        elif line[0] in " \t":  # it continues the field above
            fields[name] = fields.get(name, "") + line
        else:
            if not fields:
                first_line = number
            name, _, value = line.partition(":")
            name = name.strip().lower()
            fields[name] = value


def _judge_key(host: Host, source: AptSource) -> None:
    """Record on a source whether its signing key is missing, retired or trusted."""
    named = [path for path in re.split(r"[, ]", source.signed_by) if path.startswith("/")]
    if named and not any(map(host.exists, named)):
        source.key = "missing"
    elif "/compute/cuda/repos/" in source.address and (named or not source.signed_by):
        paths = named or ["/etc/apt/trusted.gpg", *host.files.glob("/etc/apt/trusted.gpg.d/*")]
        keys = b"".join(_unarmoured(host.read(path)) for path in paths)
        source.is_trusted = _CURRENT_KEY in keys
        if not source.is_trusted and (_RETIRED_KEY in keys or any("7fa2af80" in path.lower() for path in paths)):
            source.key = "retired"


def _unarmoured(keyring: bytes) -> bytes:
    """Return a keyring in binary form, whether or not it is ASCII-armoured."""
    blocks = re.findall(rb"BEGIN PGP PUBLIC KEY BLOCK.{0,1000}?\n[ \t\r]{0,80}\n([A-Za-z0-9+/\s]+)", keyring, re.S)
    with suppress(binascii.Error):
        return b"".join(binascii.a2b_base64(block + b"==") for block in blocks) or keyring
    return keyring
