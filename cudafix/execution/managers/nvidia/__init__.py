"""The adapters for what comes from NVIDIA's own servers: archives, and the package repository."""

from typing import Any

from cudafix.actions.nvidia import AddRepository, HoldBranch, RemoveUnpacked, UnpackArchives
from cudafix.actions.nvidia.containers import AddContainerRepository
from cudafix.actions.nvidia.removal import PutBack, SetAside
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.nvidia.archives import Archives
from cudafix.execution.managers.nvidia.containers import ContainerRepository
from cudafix.execution.managers.nvidia.inventory import Removal
from cudafix.execution.managers.nvidia.removal import PuttingBack, SettingAside
from cudafix.execution.managers.nvidia.repository import Branch, Repository

MANAGERS: dict[type, type[PackageManager[Any]]] = {
    UnpackArchives: Archives,
    RemoveUnpacked: Removal,
    AddRepository: Repository,
    HoldBranch: Branch,
    SetAside: SettingAside,
    PutBack: PuttingBack,
    AddContainerRepository: ContainerRepository,
}
