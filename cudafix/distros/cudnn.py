"""The names of cuDNN's packages in NVIDIA's repositories, which differ between deb and rpm only in punctuation."""

from typing import NamedTuple

from cudafix.distros.base import Distro
from cudafix.model.versions import between, major, series


class Spelling(NamedTuple):
    development: str  # the suffix of the package with the headers
    before_version: str
    before_cuda: str  # in the versions of cuDNN 8


DEB = Spelling(development="-dev", before_version="=", before_cuda="+")
RPM = Spelling(development="-devel", before_version="-", before_cuda=".")


def cudnn_packages(cudnn: str, cuda: str, distro: Distro, spelling: Spelling, *, headers: bool) -> list[str]:
    """Return the packages of a cuDNN release, each with its version. Empty if the repository has none."""
    matrix = distro.matrix
    if distro.system.lacks_cudnn or not between(series(cudnn), "", distro.system.cudnn_last):
        return []
    suffixes = ["", spelling.development] if headers else [""]
    version = f"{spelling.before_version}{cudnn}-1"
    if matrix.has_feature("cudnn", "cuda-in-package-name", cudnn):
        if headers and matrix.has_feature("cudnn", "headers-package", cudnn):
            suffixes.append("-headers")
        return [f"libcudnn{major(cudnn)}{suffix}-cuda-{major(cuda)}{version}" for suffix in suffixes]
    system_had_it = matrix.has_feature("cuda", "cudnn-8-packages", distro.system.cuda_first)
    if not system_had_it or not matrix.has_feature("cudnn", "cuda-in-package-version", cudnn):
        return []
    takes_older = matrix.has_feature("cuda", "older-cudnn-8-packages", cuda)
    built_with = matrix.feature_range("cuda", "older-cudnn-8-packages" if takes_older else "cudnn-8-packages").last
    return [f"libcudnn{major(cudnn)}{suffix}{version}{spelling.before_cuda}cuda{built_with}" for suffix in suffixes]
