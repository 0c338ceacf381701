"""Put a text's versions to the ordinary rules. Nothing else in this package judges whether versions fit.

Besides the stack that it states, a text mentions versions in passing: a driver package that is not loaded, or a library
that a program opened. For those, the rules are asked about a snapshot in which that version is in use.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from cudafix.explain.paste import Match, Paste, Values
from cudafix.frameworks.names import TITLES
from cudafix.model.facts import known, unknown
from cudafix.model.findings import Finding
from cudafix.model.hardware import Driver, Gpu, Platform
from cudafix.model.snapshot import Package, Workload
from cudafix.model.versions import numbers, release
from cudafix.rules.engine import diagnose_without_files
from cudafix.rules.toolchain.nvcc import torch_refuses

# The faults of a build that cannot use any GPU here. They matter only on a machine that has one.
NO_GPU_SUPPORT = ("framework.cpu-only", "framework.platform-unsupported")

_ASSUMED = "an assumption"
_SOME_GPU = known([Gpu(name="GPU")], _ASSUMED)


def rule_findings(paste: Paste, *, expects_gpu: bool) -> list[Finding]:
    """Run every rule that needs no files on the stack that the text states.

    Some faults, such as a CPU build, are faults only beside a GPU. If the text names none, they are info, unless its
    author evidently `expects_gpu`.
    """
    assumes_gpu = paste.snapshot.gpus.is_unknown and not paste.is_macos
    gpus = _SOME_GPU if assumes_gpu else paste.snapshot.gpus
    by_key = {finding.key: finding for finding in _findings(paste, gpus=gpus)}

    # The rules excuse a CPU build beside another framework's GPU build. A complaint shows that it is wanted on the GPU.
    wanted = {paste.framework_of(complaint) for complaint in paste.of("no-gpu-in-framework")}
    for workload in paste.snapshot.workloads:
        if workload.name in wanted:
            for finding in _findings(paste, gpus=gpus, workloads=[workload]):
                if finding.id in NO_GPU_SUPPORT and finding.key in by_key:
                    by_key[finding.key] = finding

    findings = list(by_key.values())
    if assumes_gpu and not expects_gpu:
        findings = [_with_gpu_in_doubt(finding) for finding in findings]
    if paste.has("gpu-works"):
        return list(_despite_success(findings))
    return findings


def _with_gpu_in_doubt(finding: Finding) -> Finding:
    if finding.id not in NO_GPU_SUPPORT:
        return finding
    doubt = "That matters only if the machine has an NVIDIA GPU, which the text does not show."
    return replace(finding, severity="info", evidence=(doubt,))


def _despite_success(findings: list[Finding]) -> Iterator[Finding]:
    """Keep the faults that a GPU which is listed as working can still have. That sight outranks the versions."""
    for finding in findings:
        if finding.id == "gpu.arch-unsupported":
            yield finding
        elif finding.id == "framework.package-conflict":
            yield replace(finding, severity="warning")


def driver_suffices(paste: Paste) -> bool:
    """Tell whether the text states a driver that fully runs its frameworks and its toolkit."""
    cudas = [workload.cuda.value for workload in paste.snapshot.workloads if workload.cuda.value]
    if not cudas or not paste.driver_cuda:
        return False
    if paste.toolkit:
        cudas.append(paste.toolkit)
    return not any(_driver_faults(paste, cuda) for cuda in cudas)


def needs_open_modules(paste: Paste) -> bool | None:
    """Tell whether one of the text's GPUs needs the open kernel modules. Return None if that is not known."""
    gpus = paste.snapshot.gpus.value
    if not gpus:
        return None
    newest = str(paste.matrix.driver_branches()[-1].branch)
    closed = Driver(loaded=known(newest, _ASSUMED), loaded_flavour="closed")
    for gpu in gpus:
        faults = _ids(paste, driver=closed, gpus=known([gpu], _ASSUMED), platform=Platform())
        if "driver.open-module-required" in faults:
            return True
    # Grace Hopper needs them too, and only a PCI id would tell it from other Hopper cards.
    is_certain = all(gpu.sm and paste.matrix.architecture_of(gpu.sm) != "Hopper" for gpu in gpus)
    return False if is_certain else None


def may_crash_numba(paste: Paste) -> bool:
    """Tell whether some release of Numba is known to fail on the text's driver, or the text gives no driver."""
    if not paste.snapshot.driver.loaded.value:
        return True
    numba = paste.snapshot.wheel("numba") or Package(manager="pip", name="numba", version="0.1")
    return "framework.known-bad" in _ids(paste, packages=[numba], workloads=[], gpus=_SOME_GPU)


def inferred_matches(paste: Paste) -> list[Match]:
    """Return what the rules say of versions that the text mentions in passing, as messages to be ranked."""
    checks = (_toolkit_beside_smi, _toolkit_in_a_build, _mentioned_tensorflow, _installed_driver, _opened_library)
    results = [check(paste) for check in checks]
    return [match for match in results if match]


def _toolkit_beside_smi(paste: Paste) -> Match | None:
    """Explain why nvidia-smi and nvcc may show different CUDA versions, unless the difference is a fault."""
    nvml = paste.snapshot.driver.nvml.value
    if not nvml or not nvml.cuda or not paste.toolkit or release(nvml.cuda) == paste.toolkit:
        return None
    values = Values(toolkit=paste.toolkit, runs=nvml.cuda)
    if numbers(paste.toolkit) < numbers(nvml.cuda):
        return Match("smi-above-nvcc", values=values)
    if "driver.minor-compatibility" in _driver_faults(paste, paste.toolkit):
        return Match("smi-below-nvcc", values=values)
    return None


def _toolkit_in_a_build(paste: Paste) -> Match | None:
    """Ask whether the stated toolkit could have compiled an extension, where a build failed."""
    torch = next((workload for workload in paste.snapshot.workloads if workload.name == "torch"), None)
    if not (paste.has("build-failed") and paste.toolkit and torch and torch.cuda.value):
        return None
    if torch_refuses(paste.toolkit, torch.cuda.value):
        return Match("toolkit-of-other-major", values=Values(toolkit=paste.toolkit, cuda=torch.cuda.value))
    return None


def _mentioned_tensorflow(paste: Paste) -> Match | None:
    """Ask whether the TensorFlow that only the prose names can use a GPU on Windows."""
    if not paste.is_windows or any(workload.name == "tensorflow" for workload in paste.snapshot.workloads):
        return None
    versions = [match.values.build.rstrip(".") for match in paste.of("tensorflow-mentioned")]
    for version in versions:
        build = Workload(name="tensorflow", title=TITLES["tensorflow"], package="tensorflow", version=version)
        if "framework.platform-unsupported" not in _ids(paste, workloads=[build], packages=[], gpus=_SOME_GPU):
            return None
    return Match("tensorflow-on-windows", values=Values(build=versions[0])) if versions else None


def _installed_driver(paste: Paste) -> Match | None:
    """Ask whether any driver that DKMS or dpkg lists would support the text's only GPU."""
    rows = paste.of("dkms-built", "driver-package")
    versions = [row.values.version for row in rows] + [row.values.branch for row in rows]
    versions = list(dict.fromkeys(filter(None, versions)))
    if not versions or not _has_one_known_gpu(paste):
        return None
    for version in versions:
        driver = Driver(loaded=known(version, _ASSUMED))
        if "driver.gpu-unsupported" not in _ids(paste, driver=driver, platform=Platform()):
            return None
    return Match("installed-driver-lacks-gpu", values=Values(version=versions[0]))


def _opened_library(paste: Paste) -> Match | None:
    """Ask whether a CUDA library that the program opened has kernels for the text's only GPU."""
    if not _has_one_known_gpu(paste):
        return None
    for match in paste.of("library-opened"):
        cudas = paste.matrix.releases_with(match.values.name)
        if cudas and all("gpu.arch-unsupported" in _ids(paste, workloads=[_program(cuda)]) for cuda in cudas):
            return Match("libraries-predate-gpu", values=Values(name=match.values.name))
    return None


def _has_one_known_gpu(paste: Paste) -> bool:
    return bool(paste.only_gpu and paste.only_gpu.sm)


def _program(cuda: str) -> Workload:
    return Workload(name="program", title="A program", cuda=known(cuda, _ASSUMED))


def _driver_faults(paste: Paste, cuda: str) -> set[str]:
    """Return the faults that the stated driver would have with a program built for this CUDA release."""
    return _ids(paste, workloads=[_program(cuda)], packages=[], gpus=unknown())


def _ids(paste: Paste, **changes: Any) -> set[str]:
    return {finding.id for finding in _findings(paste, **changes)}


def _findings(paste: Paste, **changes: Any) -> list[Finding]:
    """Run the rules on the text's snapshot, with some of its fields replaced."""
    snapshot = msgspec.structs.replace(paste.snapshot, **changes)
    return list(diagnose_without_files(snapshot, paste.matrix).findings)
