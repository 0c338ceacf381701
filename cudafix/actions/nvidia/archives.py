"""Actions that unpack NVIDIA's redistributable archives into a folder, and remove it again."""

import json
import ntpath
from typing import Literal

from msgspec import Struct

from cudafix.actions.base import Action, Command, Executor, outside
from cudafix.actions.nvidia.programs import DOWNLOAD, FINISH_ON_WINDOWS, LIST, ON_WINDOWS, UNPACK, one_line, powershell
from cudafix.actions.packages import NVIDIA, PackageAction

INVENTORY = ".cudafix-inventory"  # in an unpacked folder: the mark of the run that made it, and its files

Product = Literal["cuda", "cudnn"]

# A manifest also lists the driver, its companions and the graphical tools, which must stay out.
_COMPONENTS = {
    "cuda": r"cccl|cuda_(?!compat|demo|documentation|nsight|nvvp)\w+|libcu(?!dla)\w+|libnpp|libnv(?!idia|sdm)\w+",
    "cudnn": "cudnn",
}
LICENCES = {
    "cuda": "https://docs.nvidia.com/cuda/eula/",
    "cudnn": "https://docs.nvidia.com/deeplearning/cudnn/latest/reference/eula.html",
}


def staging_of(home: str) -> str:
    """Return the folder in which `home` is put together.

    It is beside it, so that one rename puts it in place, and hidden, so that no probe takes it for a toolkit.
    """
    name = ntpath.basename(home)  # either slash
    return f"{home.removesuffix(name)}.{name}.partial"


class Release(Struct, frozen=True):
    product: Product
    label: str  # as in its manifest's name

    @property
    def title(self) -> str:
        return f"{'CUDA' if self.product == 'cuda' else 'cuDNN'} {self.label}"

    @property
    def manifest(self) -> str:
        return f"redistrib_{self.label}.json"

    @property
    def components(self) -> str:
        return _COMPONENTS[self.product]


class UnpackArchives(PackageAction, frozen=True):
    """Merge the components of some releases into one new folder."""

    undo = "exact"

    releases: tuple[Release, ...]
    home: str
    platform: str  # "linux-x86_64"
    variant: str  # "cuda12": which build of cuDNN
    server: str = NVIDIA

    def address(self, release: Release) -> str:
        return f"{self.server}/compute/{release.product}/redist"

    @property
    def versions(self) -> str:
        """The text of version.json. Tools read the release from it, but only NVIDIA's installers write one."""
        return json.dumps({release.product: {"version": release.label} for release in self.releases})

    def commands(self, root: str) -> list[Command]:
        home = outside(root, self.home)
        staging = outside(root, staging_of(self.home))
        tree = f"{staging}/tree"
        folder = outside(root, self.offline) if self.offline else f"{staging}/downloads"
        if self.platform.startswith("windows"):
            unpack = [self._on_windows(release, folder, tree, is_online=not self.offline) for release in self.releases]
            finish = powershell(FINISH_ON_WINDOWS, tree=tree, place=home, staging=staging, versions=self.versions)
            return [*unpack, finish]
        commands = [["rm", "-rf", tree]]
        if not self.offline:
            commands += self.download_commands(folder)
        for release in self.releases:
            commands.append(["sh", "-c", one_line(UNPACK), "sh", folder, tree, *self._selection(release)])
        return [
            *commands,
            ["sh", "-c", 'printf "%s\\n" "$1" >"$2"', "sh", self.versions, f"{tree}/version.json"],
            ["sh", "-c", '[ -e "$1" ] || ln -s lib "$1"', "sh", f"{tree}/lib64"],
            ["mv", "-T", tree, home],
            ["rm", "-rf", staging],
        ]

    def download_commands(self, folder: str) -> list[Command]:
        if self.platform.startswith("windows"):
            return [self._on_windows(release, folder, "", is_online=True) for release in self.releases]
        download = ["sh", "-c", one_line(DOWNLOAD), "sh", folder]
        return [[*download, f"{self.address(release)}/", *self._selection(release)] for release in self.releases]

    def preview(self) -> list[str]:
        lines = []
        for release in self.releases:
            lines.append(f"from {self.offline or self.address(release)}/{release.manifest}")
            lines.append(f"licence: {LICENCES[release.product]}")
        return lines

    def _selection(self, release: Release) -> list[str]:
        """Return the arguments $3 to $7 of the shell programs, which choose a manifest's archives."""
        return [release.manifest, one_line(LIST), release.components, self.platform, self.variant]

    def _on_windows(self, release: Release, folder: str, tree: str, *, is_online: bool) -> Command:
        return powershell(
            ON_WINDOWS,
            folder=folder,
            tree=tree,
            address=self.address(release) if is_online else "",
            manifest=release.manifest,
            components=release.components,
            platform=self.platform,
            variant=self.variant,
        )


class RemoveUnpacked(Action, frozen=True):
    """Undo an `UnpackArchives`. A folder in which any file is new or changed stays whole."""

    home: str
    mark: str
    made: tuple[str, ...] = ()  # the folders above it that were made for it, the deepest first

    def apply(self, executor: Executor) -> None:
        executor.transact(self)
