"""The adapter for apt."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cudafix.actions.base import Command, Executor, outside
from cudafix.actions.packages import SystemPackages
from cudafix.execution.managers.base import PackageManager, diff_packages, nearest, suggest
from cudafix.execution.managers.repacking import repack
from cudafix.execution.managers.system import Offers, SystemAdapter
from cudafix.execution.runner import CommandRunner, failure
from cudafix.host.disk import sha256
from cudafix.model.driver_packages import is_core
from cudafix.model.errors import StepFailed, Unknown
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.versions import numbers

LOCK_SECONDS = 300

_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "APT_LISTCHANGES_FRONTEND": "none"}
_KEEP_EDITS = ["-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold"]
_CONFIGURED = "removed, with its settings kept"
_UNITS = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9}


class _DpkgRow(NamedTuple):
    name: str
    state: str  # dpkg's letter: "i" for installed, "n" for not installed, "c" for only its configuration files left
    version: str


class Apt(SystemAdapter):
    policy_command = "apt-cache policy"

    def __init__(
        self, action: SystemPackages, runner: CommandRunner, options: Iterable[str] = (), purged: Iterable[str] = ()
    ) -> None:
        super().__init__(action, runner)
        self._purged = list(purged)
        self._options = list(options)
        # A plan that pins a version means it, even where that is older than the installed one.
        if action.driver or any("=" in name for name in action.names):
            self._options.append("--allow-downgrades")

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        if after_others and self.action.is_superseded:
            return not_yet("It is simulated once the new driver is in.", "/usr")
        has_lists = any("_Packages" in name for name in self.runner.host().names("/var/lib/apt/lists"))
        if not self.removes and not has_lists:
            return not_yet("apt has no package lists yet; it is simulated once they are fetched.", "/usr")
        try:
            return self._simulate()
        except StepFailed:
            if not after_others:
                raise
            return not_yet("It is simulated after the steps before it, which change what apt can see.", "/usr")

    def refresh(self) -> None:
        self._wait_for_lock()
        if not self.removes and not self.action.offline and self.runner.capture(["apt-get", "update"]).problem:
            self.runner.remarks.append("`apt-get update` failed, so the package lists may be old.")

    def prepare(self) -> TransactionPreview:
        self.refresh()
        return self._simulate()

    def offers(self, names: Sequence[str], *options: str) -> Offers | None:
        result = self.runner.capture(["apt-cache", *options, "madison", *names])
        offers: Offers = {}
        # libcuda1 | 535.261.03-1 | http://deb.debian.org/debian bookworm/non-free amd64 Packages
        for name, version in re.findall(r"^ *(\S+) \| +(\S+) \| .* Packages$", result.output, re.M):
            offers.setdefault(name, []).append(version)
        return None if result.problem else offers

    def fresh_offers(self, names: Sequence[str], entry: str = "") -> Offers | None:
        scratch = self.runner.scratch()
        folder = Path(outside(self.runner.root, scratch))
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "apt.conf").write_text("#clear APT::Update;\n")  # its hooks would rebuild the system's caches
        settings = [f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Acquire::Languages=none"]
        if entry:
            (folder / "sources.list").write_text(entry)
            settings += [f"Dir::Etc::SourceList={scratch}/sources.list", "Dir::Etc::SourceParts=-"]
        options = ["-c", f"{scratch}/apt.conf", *(f"-o{setting}" for setting in settings)]
        update = self.runner.capture(["apt-get", *options, "update"])
        if update.problem or "Failed to fetch" in update.errors:
            return None
        return self.offers(names, *options)

    def pinned(self, name: str, version: str) -> str:
        return f"{name}={version}"

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        if not self.removes and not self.action.offline:
            self.runner.run(self._command("--download-only"), variables=_UNATTENDED, may_interrupt=True)

    def execute(self, executor: Executor) -> None:
        self._wait_for_lock()
        self.runner.run(self._command(*_KEEP_EDITS, "-o", f"DPkg::Lock::Timeout={LOCK_SECONDS}"), variables=_UNATTENDED)
        if self._purged:
            self._wait_for_lock()
            self.runner.run(["dpkg", "--purge", *self._purged], variables=_UNATTENDED)

    def installed(self) -> dict[str, str]:
        return {row.name: row.version for row in self._dpkg_rows() if row.state not in "nc"}

    def origins(self) -> dict[str, str]:
        return {row.name: _CONFIGURED for row in self._dpkg_rows() if row.state == "c"}

    def keep(self, preview: TransactionPreview) -> dict[str, str]:
        """Repack the parts of a driver that the repositories have dropped, as Ubuntu's do at each update."""
        names = [*preview.removed, *preview.replaced]
        if not any(map(is_core, names)):
            return {}
        # A preview that was made ahead of a removal names packages which have gone since.
        going = {name: version for name, version in self.installed().items() if name in names}
        offers = self.offers(names) or {}
        dropped = {name: old for name, old in going.items() if old not in offers.get(name, ())}
        if dropped:
            self.runner.progress("detail", "Keeping the present driver's packages for undo")
        return {name: repack(self.runner, name, version) for name, version in dropped.items()}

    def _dpkg_rows(self) -> list[_DpkgRow]:
        """List dpkg's packages, named as apt names them: with the architecture only where that is foreign."""
        native = self.runner.capture(["dpkg", "--print-architecture"]).output.strip()
        result = self.runner.capture(
            ["dpkg-query", "-W", "-f", "${db:Status-Abbrev}\t${Package}\t${Architecture}\t${Version}\n"]
        )
        rows = []
        for line in result.output.splitlines():
            if line.count("\t") != 3:
                continue
            status, name, architecture, version = line.split("\t")
            if architecture not in (native, "all"):
                name = f"{name}:{architecture}"
            rows.append(_DpkgRow(name, status[1], version))
        return rows

    def restoring(
        self, remove: list[str], versions: Mapping[str, str], origins: Mapping[str, str]
    ) -> list[PackageManager[SystemPackages]]:
        """Install the former packages first, which pushes out what conflicts with them, and then remove the rest."""
        transactions: list[PackageManager[SystemPackages]] = []
        if versions:
            kept = {name: path for name, path in origins.items() if path[0] == "/" and self.runner.host().exists(path)}
            pins = tuple(kept.get(name) or f"{name}={version}" for name, version in versions.items())
            install = replace(self.action, verb="install", names=pins, may_remove=tuple(remove))
            transactions.append(Apt(install, self.runner, ["--no-install-recommends", "--allow-downgrades"]))
        if remove:
            removal = replace(self.action, verb="remove", names=tuple(remove), may_remove=())
            # Purging takes a driver's files in modprobe.d too. Settings from before the run are the user's.
            purged = [name for name in remove if name not in origins]
            transactions.append(Apt(removal, self.runner, purged=purged))
        return transactions

    def _command(self, *options: str) -> Command:
        return self.action.command(*self._options, *options)

    def _simulate(self) -> TransactionPreview:
        if self.action.offline and not self.removes:
            self._require_downloads()
        command = self._command("--simulate")
        result = self.runner.capture(command)
        if result.problem:
            self._raise_if_unavailable(result.errors)
            raise failure(command, result.problem, f"{result.output}\n{result.errors}")
        # Inst libcudnn8 [8.9.2-1] (8.9.7-1 NVIDIA CUDA [amd64])
        coming = dict(re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", result.output, re.M))
        going = re.findall(r"^(?:Remv|Purg) (\S+)", result.output, re.M)
        preview = diff_packages(self.installed(), coming, going)
        summary = self.runner.capture(self._command("--print-uris", "-o", "Debug::NoLocking=1")).output
        return replace(
            preview,
            download_bytes=_bytes_in(summary, r"^Need to get ([\d.,]+) (\w+)"),
            disk_bytes=_bytes_in(summary, r"^After this operation, ([\d.,]+) (\w+) of additional"),
            folder="/usr",
        )

    def _require_downloads(self) -> None:
        """Raise StepFailed unless the offline folder holds every package, with the right checksum.

        apt does not name a file that it lacks, and installs one that it finds if only its size is right.
        """
        empty = ["-o", f"Dir::Cache::Archives={self.runner.scratch()}", "-o", "Debug::NoLocking=1"]
        online = replace(self.action, offline="")
        command = online.command(*self._options, "--print-uris", "-o", "Acquire::ForceHash=SHA256", *empty)
        result = self.runner.capture(command)
        host = self.runner.host()
        for name, expected in re.findall(r"^'(?!file:)\S+' (\S+) \d+ SHA256:(\w+)", result.output, re.M):
            try:
                with host.open(f"{self.action.offline}/{name}") as file:
                    problem = "" if sha256(file) == expected else "has a damaged"
            except Unknown:
                problem = "lacks"
            if problem:
                raise StepFailed(
                    f"{self.action.offline} {problem} {name}. Add --dry-run for the commands that fill the folder"
                )

    def _raise_if_unavailable(self, errors: str) -> None:
        """If apt's errors say that it lacks a package or a version, raise StepFailed with what it has instead."""
        no_version = re.search(r"Version '(.+)' for '(.+)' was not found", errors)
        if no_version:
            version, name = no_version.groups()
            raise StepFailed(f"apt has no {name} {version}. {nearest(version, self._available_versions(name))}")
        no_package = re.search(r"Unable to locate package (\S+)|Package '(\S+)' has no installation candidate", errors)
        if no_package:
            name = no_package[1] or no_package[2]
            similar = self._similar_names(name)
            hint = suggest(similar[:2]) if similar else "Run `apt-get update`, and check that its repository is enabled"
            raise StepFailed(f"apt has no package {name}. {hint}")

    def _available_versions(self, name: str) -> list[str]:
        return [version for versions in (self.offers([name]) or {}).values() for version in versions]

    def _similar_names(self, name: str) -> list[str]:
        """Return the packages whose names differ only in their numbers, as cuda-12-4 and cuda-12-6, nearest first."""
        pattern = re.sub(r"\d+", r"\\d+", re.escape(name))
        stem = re.split(r"\d", name)[0]
        candidates = self.runner.capture(["apt-cache", "pkgnames", stem]).output.split()
        similar = [other for other in candidates if re.fullmatch(pattern, other) and other != name]
        return sorted(similar, key=lambda other: _distance(other, name))

    def _wait_for_lock(self) -> None:
        """Wait until dpkg's lock is free.

        unattended-upgrades often holds it for minutes after a boot, and apt before 1.9.11 cannot wait by itself.
        """
        path = outside(self.runner.root, self.runner.host().real("/var/lib/dpkg/lock-frontend"))
        deadline = time.monotonic() + float(os.environ.get("CUDAFIX_LOCK_SECONDS") or LOCK_SECONDS)
        while _is_locked(path):
            if time.monotonic() > deadline:
                raise StepFailed("another program still holds dpkg's lock. Let it finish, and do not delete the lock")
            self.runner.progress("detail", "Waiting for another program to let go of dpkg's lock")
            time.sleep(0.5)


def _is_locked(path: str) -> bool:
    import fcntl  # Windows has none, and imports this module

    try:
        with open(path, "r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass  # there is no such file yet
    return False


def _bytes_in(summary: str, pattern: str) -> int:
    """Return the size that a pattern's two groups match, as in "1,024 kB". apt prints none when it is 0."""
    found = re.search(pattern, summary, re.M)
    if not found:
        return 0
    amount, unit = found.groups()
    return int(float(amount.replace(",", "")) * _UNITS.get(unit, 1))


def _distance(first: str, second: str) -> list[int]:
    """Return how far apart the numbers in two packages' names are, position by position."""
    pairs = zip(_numbers_in(first), _numbers_in(second), strict=False)
    return [abs(one - other) for one, other in pairs]


def _numbers_in(name: str) -> tuple[int, ...]:
    return numbers(".".join(re.findall(r"\d+", name)))
