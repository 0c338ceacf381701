"""Caffe, which is compiled from source. linux.py and windows.py read a tree, since no Python package describes it."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import CaffeBuild
from cudafix.frameworks import framework_named
from cudafix.frameworks.base import Framework
from cudafix.frameworks.builds import Build, BuildTarget
from cudafix.model.versions import between, numbers


class Caffe(Framework):
    name = "caffe"

    def flavour(self, os: str) -> str:
        """Return the fork to build on an operating system, as caffe.csv names it."""
        return "bvlc-windows" if os == "windows" else "bvlc"

    def rows(self, os: str, matrix: Matrix) -> list[CaffeBuild]:
        """Return the versions of that fork, newest first, without release candidates."""
        rows = [row for row in matrix.rows(CaffeBuild) if (row.flavour, row.os) == (self.flavour(os), os)]
        return [row for row in reversed(rows) if not row.version.startswith("rc")]

    def builds(self, target: BuildTarget, matrix: Matrix) -> Iterator[Build]:
        """With cuDNN comes before without it, but a toolkit that the system packages before NVIDIA's installer."""
        releases = [row.cuda for row in matrix.cuda_releases()]
        # These stand in where a fork states no limits.
        last_cudnn = matrix.feature_range("cudnn", "builds-caffe").last
        last_cuda = matrix.feature_range("cuda", "has-cudnn-for-caffe").last
        for row in self.rows(target.os, matrix):
            newest = row.cuda_max or last_cuda
            tried = tuple(cuda for cuda in reversed(releases) if between(cuda, row.cuda_min, newest))
            plain = Build(framework=self.name, version=row.version, cudas=tried)
            builds = [replace(plain, cudnn=row.cudnn_min, cudnn_max=row.cudnn_max or last_cudnn), plain]
            if row.os == "linux":  # Visual Studio ties the Windows branch to its toolkits
                later = tuple(cuda for cuda in releases if numbers(cuda) > numbers(newest))
                # The source that cudafix fetches gets the changes that a later CUDA needs.
                doubts = () if row.commit else (f"support for CUDA after {newest}",)
                builds.append(replace(plain, cudas=later, doubts=doubts))
            for allows_installer in (False, True):
                yield from (replace(build, allows_installer=allows_installer) for build in builds if build.cudas)


def caffe_row(build: Build, os: str, matrix: Matrix) -> CaffeBuild:
    """Return the row from which a build of Caffe or of a fork was made."""
    rows = cast(Caffe, framework_named(build.framework)).rows(os, matrix)
    return next(row for row in rows if row.version == build.version)


FRAMEWORK = Caffe()
