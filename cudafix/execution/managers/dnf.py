"""The adapter for dnf, versions 4 and 5."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from msgspec.structs import replace

from cudafix.actions.base import Executor, outside
from cudafix.actions.packages import SystemPackages
from cudafix.execution.managers.base import PackageManager, diff_packages, suggest
from cudafix.execution.managers.system import Offers, SystemAdapter
from cudafix.execution.runner import failure
from cudafix.model.errors import StepFailed
from cudafix.model.package_managers import MANAGERS, with_folder
from cudafix.model.preview import TransactionPreview, not_yet

_UNITS = {"": 1, "B": 1, "k": 2**10, "K": 2**10, "M": 2**20, "G": 2**30}
_INSTALL_HEADINGS = ("Installing", "Upgrading", "Downgrading", "Reinstalling")
# Wide enough that dnf 4 does not wrap a row of its table.
_WIDE = {"COLUMNS": "250", "FORCE_COLUMNS": "250"}
# Every repository is "all" to dnf 4, and "*" to dnf 5.
_UNFILTERED = ("--disable-modular-filtering", "--setopt=disable_excludes=all,*")


class Dnf(SystemAdapter):
    policy_command = "dnf list --showduplicates"
    restores_last = True  # dnf hides the former versions until its module stream or version lock is as it was

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        if os.geteuid() != 0:
            return not_yet("dnf simulates only for root, so that happens when the step runs.", "/usr")
        command = [word.replace("--assumeyes", "--assumeno") for word in self.action.command(*self._options)]
        result = self.runner.capture(command, variables=_WIDE)
        output = f"{result.output}\n{result.errors}"
        has_transaction = "Operation aborted" in output
        if after_others and not has_transaction:
            return not_yet("It is simulated after the steps before it, which change what dnf can see.", "/usr")
        if result.problem and not has_transaction:
            self._raise_if_unavailable(output)
            raise failure(command, result.problem, output)
        coming, going = read_transaction(output)
        return replace(
            diff_packages(self.installed(), coming, going),
            download_bytes=_bytes_after("Total download size:|Need to download", output),
            disk_bytes=_bytes_after("Installed size:|After this operation,", output),
            folder="/usr",
        )

    def offers(self, names: Sequence[str], *options: str) -> Offers | None:
        query = ["dnf", "--quiet", "repoquery", *_UNFILTERED, *options, "--qf", "%{name} %{evr}\n"]
        offline = MANAGERS["dnf"].offline
        if self.action.offline and offline:
            query += with_folder(offline.install_options, self.action.offline)
        result = self.runner.capture([*query, *names])
        offers: Offers = {}
        for name, version in re.findall(r"^(\S+) (\d\S*)$", result.output, re.M):
            offers.setdefault(name, []).append(version.removeprefix("0:"))
        return None if result.problem else offers

    def fresh_offers(self, names: Sequence[str], entry: str = "") -> Offers | None:
        if not entry:
            return self.offers(names, "--refresh")
        scratch = self.runner.scratch()
        Path(outside(self.runner.root, f"{scratch}/coming.repo")).write_text(entry)
        settings = (f"reposdir={scratch}", f"cachedir={scratch}", "skip_if_unavailable=False")
        return self.offers(names, *(f"--setopt={setting}" for setting in settings))

    def pinned(self, name: str, version: str) -> str:
        return _pin(name, version)

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        """Download only ahead of an earlier step's removal. Within one transaction, dnf downloads first by itself."""
        if list(about_to_go) and not self.removes:
            self.runner.run(
                self.action.command(*self._options, "--downloadonly", "--setopt=keepcache=True"), may_interrupt=True
            )

    def execute(self, executor: Executor) -> None:
        self.runner.run(self.action.command(*self._options))

    def installed(self) -> dict[str, str]:
        output = self.runner.capture(["rpm", "-qa", "--qf", "%{NAME}\t%{ARCH}\t%{EVR}\n"]).output
        versions = {}
        for line in output.splitlines():
            if line.count("\t") != 2:
                continue
            name, architecture, version = line.split("\t")
            if name != "gpg-pubkey":  # rpm lists its trusted keys as packages
                versions[_package_name(name, architecture)] = version.removeprefix("0:")
        return versions

    def restoring(
        self, remove: list[str], versions: Mapping[str, str], origins: Mapping[str, str]
    ) -> list[PackageManager[SystemPackages]]:
        actions = []
        if versions:
            pins = tuple(_pin(name, version) for name, version in versions.items())
            actions.append(replace(self.action, verb="install", names=pins, may_remove=tuple(remove)))
        if remove:
            actions.append(replace(self.action, verb="remove", names=tuple(remove), may_remove=()))
        return [Dnf(action, self.runner) for action in actions]

    @property
    def _options(self) -> list[str]:
        return ["--allowerasing"] if self.action.may_remove and self.action.verb == "install" else []

    def _raise_if_unavailable(self, output: str) -> None:
        """If dnf's output says that it lacks a package, raise StepFailed with the most similar ones that it has."""
        no_match = re.search(r"No match for argument: (\S+)", output)
        if not no_match:
            return
        wanted = no_match[1]
        query = ["dnf", "--quiet", "repoquery", "--qf", "%{name}-%{version}\n", re.sub(r"\d.*", "*", wanted)]
        candidates = self.runner.capture(query).output.split()
        candidates.sort(key=lambda name: (SequenceMatcher(None, name, wanted).ratio(), name))
        hint = suggest(candidates[-2:]) if candidates else "Check that its repository is enabled"
        raise StepFailed(f"dnf has no {wanted}. {hint}")


def read_transaction(output: str) -> tuple[dict[str, str], list[str]]:
    """Parse dnf's table into the packages that would be installed, with their versions, and those that would go."""
    table = output.partition("Transaction Summary")[0]
    table = re.sub(r"^( \S+)\n +", r"\1 ", table, flags=re.M)  # a long name wraps its row
    coming, going = {}, []
    heading = ""
    for line in table.splitlines():
        words = line.split()
        if re.fullmatch(r"[A-Z][\w /]*:", line):
            heading = line
        elif len(words) > 2 and words[0] == "replacing":
            going.append(_replaced_package(words))
        elif line.startswith(" ") and len(words) > 3:
            name, architecture, version = words[:3]
            if heading.startswith("Removing"):
                going.append(_package_name(name, architecture))
            elif heading.startswith(_INSTALL_HEADINGS):
                coming[_package_name(name, architecture)] = version.removeprefix("0:")
    return coming, going


def _replaced_package(words: list[str]) -> str:
    """Return the package in dnf 4's row "replacing NAME.ARCH VERSION", or dnf 5's "replacing NAME ARCH VERSION"."""
    if re.match(r"\d", words[2]):
        return _package_name(*words[1].rsplit(".", 1))
    return _package_name(words[1], words[2])


def _bytes_after(label: str, output: str) -> int | None:
    """Return the size that follows a label, which is a pattern for dnf 4's wording and dnf 5's."""
    found = re.search(rf"(?:{label}) ([\d.]+) ?([kKMGB]?)", output)
    if not found:
        return None
    return int(float(found[1]) * _UNITS[found[2]])


def _pin(name: str, version: str) -> str:
    """Return dnf's argument for one version of a package, in which the architecture comes last."""
    if name.endswith(".i686"):
        return f"{name.removesuffix('.i686')}-{version}.i686"
    return f"{name}-{version}"


def _package_name(name: str, architecture: str = "") -> str:
    """Return a name that tells a 32-bit package from its 64-bit twin."""
    return f"{name}.i686" if architecture == "i686" else name
