"""Look up a name that a user typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from compat_matrix import rows
from compat_matrix.architectures import coverage
from compat_matrix.gpus import GpuModel
from compat_matrix.matrix import Matrix
from compat_matrix.rows import TABLES, Row
from compat_matrix.versions import between, major, numbers

# The tables behind each topic. Any table's own name is a topic too.
TOPICS = {
    "driver": ("drivers",),
    "cuda": ("cuda", "cuda_updates", "cuda_floors", "sonames"),
    "cudnn": ("cudnn",),
    "torch": ("pytorch",),
    "tensorflow": ("tensorflow",),
    "jax": ("jax",),
    "onnxruntime": ("onnxruntime",),
    "cupy": ("cupy",),
    "caffe": ("caffe", "caffe_settings"),
}
_SPELLINGS = {"tf": "tensorflow", "ort": "onnxruntime", "os": "systems", "r": "driver", "nvcaffe": "caffe"}


@dataclass(frozen=True)
class GpuSupport:
    """What runs on the GPUs of one compute capability. Each list is oldest first."""

    models: tuple[GpuModel, ...]
    sm: int | None
    drivers: tuple[str, ...]
    cuda: tuple[str, ...]
    cudnn: tuple[str, ...]
    torch: tuple[str, ...]
    tensorflow: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    rows: tuple[Row, ...] = ()
    gpus: tuple[GpuSupport, ...] = ()

    @property
    def sources(self) -> list[str]:
        cited: set[str] = set()
        for row in self.rows:
            cited.update(row.source)
        for gpu in self.gpus:
            for model in gpu.models:
                cited.update(model.source)
        return sorted(cited)


def look_up(matrix: Matrix, name: str) -> Answer | None:
    """Return what the matrix holds under a name.

    The name is a topic with or without a version ("torch", "cuda 12.4", "driver==535.183.01"), a soname, a GPU,
    or a GPU package.
    """
    name = name.strip()
    releases = matrix.releases_with(name)
    if releases:
        return Answer(tuple(row for row in matrix.rows(rows.Sonames) if row.cuda in releases))
    # libcudnn.so.8 and cudnn64_8.dll are "cudnn 8".
    name = re.sub(r"^libcudnn\w*\.so\.|^cudnn64_(?=\d+\.dll)", "cudnn ", name).removesuffix(".dll")
    topic, version = _parse_topic(name, matrix)
    if topic in TOPICS or topic in TABLES:
        return _look_up_topic(matrix, topic, version)
    return _look_up_gpu(matrix, name) or _look_up_package(matrix, name)


def _parse_topic(name: str, matrix: Matrix) -> tuple[str, str]:
    """Split a name into a topic and a version, either of which may be empty."""
    found = re.fullmatch(r"([a-z_]*?)[\s=-]*(\d[\d.]*)?(\+\w+|\.[*x])?", name.strip().lower())
    if not found:
        return "", ""
    topic = _SPELLINGS.get(found[1], found[1])
    version = found[2] or ""
    if not topic and _is_driver_version(version, matrix):
        topic = "driver"
    return topic, version


def _is_driver_version(version: str, matrix: Matrix) -> bool:
    """Return whether a bare number names a driver. Three digits alone may also name a GPU, which comes first."""
    if re.fullmatch(r"\d{3}", version):
        return not matrix.gpus_named(version)
    return re.fullmatch(r"\d{3}\.\d+(\.\d+)?", version) is not None


def _look_up_topic(matrix: Matrix, topic: str, version: str) -> Answer | None:
    tables = TOPICS.get(topic, (topic,))
    main_table = tables[0]
    if not version and topic != "caffe":
        tables = (main_table,)
    matching = []
    for table in tables:
        matching += [row for row in matrix.rows(TABLES[table]) if _matches(row, version, matrix)]
    if not any(row.table == main_table for row in matching):
        return None
    return Answer(tuple(matching))


def _look_up_gpu(matrix: Matrix, name: str) -> Answer | None:
    models_by_sm: dict[int | None, list[GpuModel]] = {}
    for model in matrix.gpus_named(name):
        models_by_sm.setdefault(model.sm, []).append(model)
    if not models_by_sm:
        return None
    return Answer(gpus=tuple(_support(models, matrix) for models in models_by_sm.values()))


def _look_up_package(matrix: Matrix, name: str) -> Answer | None:
    """Find a GPU package's releases by "vllm", "vllm 0.9" or "vllm==0.9.2"."""
    project, _, version = re.sub(r"[\s=]+", " ", name.lower().replace("_", "-")).partition(" ")
    found = [row for row in matrix.rows(rows.PackageRelease) if row.project == project]
    if version:
        found = [row for row in found if f"{row.version}.".startswith(f"{version}.")]
    return Answer(tuple(found)) if found else None


def suggestions(matrix: Matrix, name: str) -> list[str]:
    """Return the topic or the GPU names that a mistyped name may mean."""
    word = re.match(r"[a-z_]*", name.strip().lower())
    topics = get_close_matches(word[0] if word else "", [*TOPICS, *TABLES], n=1, cutoff=0.7)
    return topics or matrix.gpu_names_like(name)


def _matches(row: Row, version: str, matrix: Matrix) -> bool:
    if not version:
        return True
    if isinstance(row, rows.DriverBranch):
        return row == matrix.driver_branch(version)
    if isinstance(row, rows.JaxBuild | rows.OnnxRuntimeBuild):
        # "0.4" matches a range that starts at 0.4.30, so the start is cut to as many numbers.
        first = ".".join(row.first.split(".")[: len(numbers(version))])
        return between(version, first, row.last)
    if isinstance(row, rows.CudaFloor | rows.CupyBuild):
        return row.major == major(version)
    own = next((getattr(row, name) for name in ("version", "cudnn", "cuda", "release") if hasattr(row, name)), "")
    wanted = numbers(version)[:2]
    return bool(own) and numbers(own)[: len(wanted)] == wanted


def _support(models: Sequence[GpuModel], matrix: Matrix) -> GpuSupport:
    sm = models[0].sm or 0
    cudnn_releases = dict.fromkeys(row.cudnn for row in matrix.cudnn_releases())
    return GpuSupport(
        models=tuple(models),
        sm=models[0].sm,
        drivers=tuple(str(row.branch) for row in matrix.driver_branches() if matrix.branch_drives(row, sm)),
        cuda=tuple(row.cuda for row in matrix.cuda_releases() if matrix.cuda_runs_on(row.cuda, sm)),
        cudnn=tuple(cudnn for cudnn in cudnn_releases if matrix.cudnn_supports(cudnn, sm)),
        torch=tuple(_torch_builds_for(sm, matrix)),
        tensorflow=tuple(_tensorflow_builds_for(sm, matrix)),
    )


def _torch_builds_for(sm: int, matrix: Matrix) -> Iterator[str]:
    for row in sorted(matrix.rows(rows.TorchBuild), key=lambda row: (numbers(row.version), row.on_pypi)):
        if coverage(row.sms, sm) == "binary" and matrix.cudnn_supports(row.cudnn, sm, row.cuda) is not False:
            yield f"{row.version}+{row.variant}"


def _tensorflow_builds_for(sm: int, matrix: Matrix) -> Iterator[str]:
    for row in sorted(matrix.rows(rows.TensorFlowBuild), key=lambda row: numbers(row.version)):
        if row.sms:
            runs = coverage(row.sms, sm) == "binary"
        else:  # its targets are not known, so those of its CUDA release stand for them
            runs = matrix.gpu_has_feature("framework-builds", sm) and bool(matrix.cuda_runs_on(row.cuda, sm))
        if runs and row.os == "linux":
            yield row.version
