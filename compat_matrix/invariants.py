"""Check what must hold across the tables, whether a row is shipped or comes from an overlay."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from compat_matrix import rows
from compat_matrix.matrix import Matrix
from compat_matrix.tables import Tables, key_of
from compat_matrix.versions import in_series, major, numbers, series


def violations(matrix: Matrix) -> Iterator[str]:
    """Yield a clause for each inconsistency in the matrix."""
    for check in (_bookkeeping, _gpus, _drivers, _systems, _cudnn, _frameworks, _pins, _names):
        yield from check(matrix)


def _bookkeeping(matrix: Matrix) -> Iterator[str]:
    sources = {row.name for row in matrix.rows(rows.Source)}
    for table, kind in rows.TABLES.items():
        if matrix.overlay_rows and kind is rows.PackageRelease:  # no overlay reaches it, and it is slow to read
            continue
        for key, count in Counter(map(key_of, matrix.rows(kind))).items():
            if count > 1:
                yield f"{table} has {count} rows for {key}"
        for row in matrix.rows(kind):
            for problem in _citation_problems(row, sources):
                yield f"{table} {key_of(row)} {problem}"


def _citation_problems(row: rows.Row, sources: set[str]) -> Iterator[str]:
    if not row.source and not row.unverified and not isinstance(row, rows.About | rows.Source):
        yield "has no source and is not marked unverified"
    for name in row.source:
        if name not in sources and not name.startswith("overlay:"):
            yield f"cites {name}, which sources.csv lacks"
    for name in row.unverified:
        if name != "all" and name not in row.__struct_fields__:
            yield f"marks {name} as unverified, which is not a column"


def _gpus(matrix: Matrix) -> Iterator[str]:
    chips = {row.chip for row in matrix.rows(rows.Chip)}
    for device in matrix.rows(rows.PciDevice):
        if device.chip not in chips:
            yield f"the GPU {device.pci_id} has the chip {device.chip}, which chips lacks"


def _drivers(matrix: Matrix) -> Iterator[str]:
    for older, newer in pairwise(matrix.driver_branches()):
        if numbers(newer.cuda) < numbers(older.cuda) or newer.sm_min < older.sm_min:
            yield f"driver {newer.branch} has an older CUDA or older GPUs than driver {older.branch}"
    for release in matrix.cuda_releases():
        if not matrix.sonames(release.cuda):
            yield f"CUDA {release.cuda} has no row in sonames"
        for os in ("linux", "windows"):
            driver = matrix.driver_paired(release.cuda, os)
            if driver is None:
                yield f"CUDA {release.cuda} has no row in drivers or cuda_updates"
            elif matrix.cuda_of_driver(driver) not in (release.cuda, None):
                yield f"CUDA {release.cuda} is paired with driver {driver}, which is for another release"
    for update in matrix.rows(rows.CudaUpdate):
        if not matrix.cuda_release(update.version):
            yield f"CUDA {update.version} has no row for {series(update.version)} in cuda"


def _systems(matrix: Matrix) -> Iterator[str]:
    distributions = matrix.rows(rows.Distribution)
    with_releases = {row.distribution for row in matrix.rows(rows.OperatingSystem)}
    for name in sorted(with_releases - {row.name for row in distributions if row.family}):
        yield f"systems lists {name}, to which distributions gives no family"
    for row in distributions:
        if row.base_name not in with_releases:
            yield f"the distribution {row.name} goes by {row.base_name}, which systems lacks"
    for name, count in Counter(name for row in distributions for name in (row.name, *row.spellings)).items():
        if count > 1:
            yield f"{count} distributions are called {name}"


def _cudnn(matrix: Matrix) -> Iterator[str]:
    for row in matrix.rows(rows.Cudnn):
        if row.newest and series(row.newest) != row.cudnn:
            yield f"cuDNN {row.newest} is not a build of {row.cudnn}"
        if row.sm_max and row.sm_max < row.sm_min:
            yield f"cuDNN {row.cudnn} has its sm_max below its sm_min"
        for cuda in row.cuda:
            if not any(in_series(release.cuda, cuda) for release in matrix.rows(rows.CudaRelease)):
                yield f"cuDNN {row.cudnn} names CUDA {cuda}, which cuda lacks"


def _framework_builds(matrix: Matrix) -> Iterator[tuple[str, str, str, tuple[int, ...]]]:
    """Yield each build's name, CUDA release, cuDNN release and compute capabilities."""
    for torch in matrix.rows(rows.TorchBuild):
        yield f"PyTorch {torch.version}", torch.cuda, torch.cudnn, torch.sms
    for tensorflow in matrix.rows(rows.TensorFlowBuild):
        yield f"TensorFlow {tensorflow.version}", tensorflow.cuda, tensorflow.cudnn, tensorflow.sms
    for jax in matrix.rows(rows.JaxBuild):
        yield f"JAX {jax.first}", jax.cuda_min, jax.cudnn_min, ()
    for onnxruntime in matrix.rows(rows.OnnxRuntimeBuild):
        yield f"ONNX Runtime {onnxruntime.first}", onnxruntime.cuda, onnxruntime.cudnn, ()


def _frameworks(matrix: Matrix) -> Iterator[str]:
    for name, cuda, cudnn, sms in _framework_builds(matrix):
        release = matrix.cuda_release(cuda)
        if release is None:
            yield f"{name} names CUDA {cuda}, which cuda lacks"
            continue
        unsupported = set(sms) - set(release.sms)
        if unsupported:
            yield f"{name} lists sm_{min(unsupported)}, which CUDA {cuda} cannot target"
        elif cudnn and not any(major(row.cudnn) == major(cudnn) for row in matrix.cudnn_releases(cuda)):
            yield f"{name} names cuDNN {cudnn}, and cudnn has no build of that major for CUDA {cuda}"
    on_pypi = Counter(row.version for row in matrix.rows(rows.TorchBuild) if row.on_pypi)
    for version, count in on_pypi.items():
        if count > 1:
            yield f"PyTorch {version} has {count} builds marked on_pypi"


def _pins(matrix: Matrix) -> Iterator[str]:
    """Keep the caps that check reports to the one form that it can compare without importing `packaging`."""
    for pin in matrix.rows(rows.Pin):
        if pin.fatal and not re.fullmatch(r"[a-z0-9-]+<[\d.]+", pin.requirement):
            yield f"pins has {pin.requirement} as fatal, which is not of the form NAME<VERSION"


def _names(matrix: Matrix) -> Iterator[str]:
    """Keep an overlay to the packages and the features that the shipped tables name."""
    projects = {row.name for row in matrix.rows(rows.PackageName) if "wheels" in row.roles} | {"numpy"}
    for project in sorted({row.project for row in matrix.rows(rows.Wheel)} - projects):
        yield f"wheels lists {project}, and project must be one of {', '.join(sorted(projects))}"
    shipped = set(map(key_of, Tables().rows(rows.Feature)))
    for feature in matrix.rows(rows.Feature):
        if key_of(feature) not in shipped:
            yield f"features has no row for {feature.feature} of {feature.package} to replace"
    frameworks = {row.part for row in matrix.rows(rows.PackageName) if row.title}
    for extension in matrix.rows(rows.Extension):
        if extension.framework and extension.framework not in frameworks:
            yield f"{extension.name} is for {extension.framework}, which packages lacks"
