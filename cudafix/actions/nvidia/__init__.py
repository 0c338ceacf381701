"""Actions for what comes from NVIDIA's own servers: archives, and the package repository."""

from cudafix.actions.nvidia.archives import INVENTORY, Release, RemoveUnpacked, UnpackArchives, staging_of
from cudafix.actions.nvidia.containers import AddContainerRepository, ConfigureDocker, RestartDocker
from cudafix.actions.nvidia.removal import PutBack, RemoveCudnnFiles, SetAside
from cudafix.actions.nvidia.repository import AddRepository, HoldBranch
from cudafix.actions.packages import NVIDIA

__all__ = [
    "INVENTORY",
    "NVIDIA",
    "AddRepository",
    "HoldBranch",
    "NvidiaAction",
    "Release",
    "RemoveUnpacked",
    "UnpackArchives",
    "staging_of",
]

NvidiaAction = (
    UnpackArchives
    | RemoveUnpacked
    | AddRepository
    | HoldBranch
    | SetAside
    | PutBack
    | RemoveCudnnFiles
    | AddContainerRepository
    | ConfigureDocker
    | RestartDocker
)
