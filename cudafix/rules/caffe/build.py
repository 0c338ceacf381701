"""Check a Caffe tree's configuration, and what was built from it, against the toolkit, cuDNN and the GPUs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from msgspec import Struct

from compat_matrix import coverage
from compat_matrix.architectures import Coverage
from cudafix.faults import new_finding
from cudafix.frameworks.caffe.outputs import CPU_BY_CHOICE
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Skip
from cudafix.model.toolchain import Caffe, CaffeBinary, CaffeConfig, Nvcc
from cudafix.model.versions import major
from cudafix.model.wording import capitalised, listing
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.libraries import cudnn
from cudafix.rules.packages import architectures
from cudafix.rules.packages.subjects import capabilities, gpus_with, its_missing_libraries, usable_gpus
from cudafix.rules.toolchain.nvcc import rejection

Change = Literal["cpu", "gpu", "toolkit", "architectures", "cudnn", "compiler"]

_NO_GPU = "caffe.gpu-build-without-gpu"
_SETTINGS: dict[Change, str] = {
    "cpu": "CPU_ONLY",
    "gpu": "CPU_ONLY",
    "toolkit": "CUDA_DIR",
    "architectures": "CUDA_ARCH",
    "cudnn": "USE_CUDNN",
    "compiler": "CUSTOM_CXX",
}
# What the Windows forks' CommonSettings.props calls the Makefile's settings.
_MSBUILD_NAMES = {"CPU_ONLY": "CpuOnlyBuild", "CUDA_ARCH": "CudaArchitecture", "USE_CUDNN": "UseCuDNN"}
_ADVICE: dict[Change, str] = {
    "cpu": "Build it with CPU_ONLY, unless it is meant for another machine. No driver will help.",
    "gpu": "Switch CPU_ONLY off, and build it again.",
    "toolkit": "Configure it with a toolkit that targets your GPU, and build it again.",
    "architectures": "Set {setting} to what your GPU needs, and build it again.",
    "cudnn": "Switch {setting} off, and build it again. Caffe has GPU layers of its own.",
    "compiler": "Configure it with an older compiler. The system's own stays the default.",
}


class CaffeFault(Struct, frozen=True):
    change: Change


@cached_per_context
def caffe_findings(context: CheckContext) -> list[Finding | Skip]:
    caffe = context.snapshot.building.caffe
    return list(_CaffeCheck(context, caffe).findings()) if caffe else []


class _CaffeCheck(Struct, frozen=True):
    """The checks of one Caffe tree."""

    context: CheckContext
    caffe: Caffe

    def findings(self) -> Iterator[Finding | Skip]:
        config, binary, gpus = self.caffe.config, self.caffe.binary, self.context.snapshot.gpus
        if config and config.cpu_only is None:
            tool = "MSBuild" if config.system == "msbuild" else "make"
            yield Skip(_NO_GPU, f"only {tool} can tell what {config.path} sets")
        if gpus.is_absent:
            yield from self._without_a_gpu(config, binary)
        elif usable_gpus(self.context) and ((config and config.cpu_only) or (binary and not binary.uses_cuda)):
            yield from self._for_the_cpu(config, binary)
        else:
            yield from self._for_the_gpu(config, binary)

    def _for_the_gpu(self, config: CaffeConfig | None, binary: CaffeBinary | None) -> list[Finding | Skip]:
        results: list[Finding | Skip] = []
        if config and config.cpu_only is False:
            results += self._configuration(config)
        if binary and binary.uses_cuda:
            results += self._binary(binary)
        # Of two findings that call for one change, the first is kept, so errors go first.
        return sorted(results, key=lambda result: isinstance(result, Skip) or result.severity != "error")

    def _finding(self, fault: str, change: Change, severity: Severity, summary: str, *evidence: str) -> Finding:
        """Word a finding that `change` would fix."""
        superseded: list[str] = []
        for workload in self.context.snapshot.workloads:
            if workload.name == "caffe":
                superseded += its_missing_libraries(self.context, workload)
        file = self.caffe.config or self.caffe.binary
        setting = _SETTINGS[change]
        return new_finding(
            fault,
            severity=severity,
            subject=f"{file.path if file else self.caffe.folder}: {setting}",
            summary=summary,
            evidence=evidence,
            advice=architectures.advice_for(severity, _ADVICE[change].format(setting=self._name(setting))),
            workloads=("caffe",),
            explains=(*superseded, "library.missing libcuda.so.1") if change == "cpu" else (),
            detail=CaffeFault(change),
        )

    def _name(self, setting: str) -> str:
        """Return what this tree's build system calls one of the Makefile's settings."""
        config = self.caffe.config
        return _MSBUILD_NAMES.get(setting, setting) if config and config.system == "msbuild" else setting

    def _cannot_build(self) -> Severity:
        """Return the severity of a fault that stops the build. What was built earlier may still work."""
        return "warning" if self.caffe.binary and self.caffe.binary.uses_cuda else "error"

    def _without_a_gpu(self, config: CaffeConfig | None, binary: CaffeBinary | None) -> Iterator[Finding]:
        is_built = bool(binary and binary.uses_cuda)
        evidence = []
        if binary and is_built:
            evidence.append(f"{binary.path} is linked to CUDA.")
        if config and config.cpu_only is False:
            evidence.append(f"{config.path} does not set {self._name('CPU_ONLY')}.")
        # A cluster's login node builds for the nodes that have the GPUs, and a laptop's may only be switched off.
        platform = self.context.snapshot.platform
        if evidence and not (platform.slurm or platform.switch):
            yield self._finding(
                _NO_GPU,
                "cpu",
                "error" if is_built else "warning",
                f"Caffe is {'built' if is_built else 'configured'} for a GPU, and there is none",
                *evidence,
                'Such a build stops with "(35 vs. 0)" or "(38 vs. 0)", which only sounds like a driver fault.',
            )

    def _for_the_cpu(self, config: CaffeConfig | None, binary: CaffeBinary | None) -> Iterator[Finding | Skip]:
        """Check a tree that is configured or built for the CPU, on a machine with a GPU."""
        if not (binary and binary.uses_cuda):
            yield self._cpu_build(config, binary)
        if config and config.cpu_only is False:
            yield from self._configuration(config)

    def _cpu_build(self, config: CaffeConfig | None, binary: CaffeBinary | None) -> Finding:
        evidence = []
        if config and config.cpu_only:
            evidence.append(f"{config.path} sets {self._name('CPU_ONLY')}.")
        if binary:
            evidence.append(f"{binary.path} has no CUDA in it.")
        evidence.append(f"It cannot use the {listing(gpu.name for gpu in usable_gpus(self.context))}.")
        finding = self._finding("framework.cpu-only", "gpu", "error", "Caffe is a CPU build", *evidence)
        if config and config.cpu_only and any(setting.name == CPU_BY_CHOICE for setting in config.settings):
            return replace(finding, severity="info", advice="Nothing: it was installed as caffe[cpu].")
        # A packaged Caffe that happens to be on PATH is not what the GPU is for, if something else uses it.
        if not config and any(workload.cuda.value for workload in self.context.snapshot.workloads):
            return replace(finding, severity="info", advice="Nothing, unless you want it on the GPU.")
        return finding

    def _configuration(self, config: CaffeConfig) -> Iterator[Finding | Skip]:
        """Check the toolkit, the architectures, cuDNN and the host compiler that a GPU build would use."""
        toolchain = config.toolchain
        nvcc = toolchain.nvcc if toolchain else None
        if toolchain and not nvcc:
            lack = "is not installed" if config.system == "msbuild" else "has no bin/nvcc"
            where = f"is {toolchain.home}, which {lack}" if toolchain.home else "names no toolkit"
            evidence = f"{toolchain.chosen_by} in {config.path} {where}."
            yield self._finding(
                "toolkit.missing", "toolkit", self._cannot_build(), "Caffe has no nvcc to build with", evidence
            )
        elif nvcc:
            yield from self._architectures(config, nvcc)
        if config.use_cudnn:
            yield from self._cudnn(config, nvcc.version if nvcc else "")
        rejected = rejection(toolchain) if toolchain else ()
        if rejected:
            summary = "nvcc rejects the compiler that Caffe would use"
            yield self._finding("toolkit.compiler-unsupported", "compiler", "warning", summary, *rejected)

    def _architectures(self, config: CaffeConfig, nvcc: Nvcc) -> Iterator[Finding | Skip]:
        """Check that the toolkit supports the GPUs and accepts CUDA_ARCH, and that CUDA_ARCH covers the GPUs."""
        context, listed, setting = self.context, config.architectures or (), self._name("CUDA_ARCH")
        coverages = {sm: architectures.toolkit_coverage(context, nvcc.version, sm) for sm in capabilities(context)}
        unsupported = architectures.misfit(coverages)
        missed = self._missed_by(listed)
        row = context.matrix.cuda_release(nvcc.version)
        rejected = [sm for sm in config.targets if sm not in row.sms] if row else []
        if unsupported:
            yield self._unfit_toolkit(config, nvcc, unsupported, missed)
        elif rejected:
            yield self._finding(
                architectures.ID,
                "architectures",
                self._cannot_build(),
                f"CUDA {nvcc.version} rejects Caffe's {setting}",
                f"{config.path} asks for {listing(f'sm_{sm}' for sm in rejected)}.",
                f'{nvcc.path} stops at that with "Unsupported gpu architecture".',
            )
        elif missed:
            has = f"{config.path} asks for {architectures.describe(listed)}."
            yield self._no_code(missed, f"Caffe's {setting} misses your GPU", has)
        elif not listed and config.system == "make":
            yield Skip(architectures.ID, f"{config.path} spells out no architecture in CUDA_ARCH")

    def _missed_by(self, listed: tuple[str, ...]) -> architectures.Misfit | None:
        """Return the GPUs that these architectures have no binary code for. None also if the list is not known."""
        if not listed:
            return None
        return architectures.misfit({sm: coverage(listed, sm) for sm in capabilities(self.context)})

    def _unfit_toolkit(
        self, config: CaffeConfig, nvcc: Nvcc, unsupported: architectures.Misfit, missed: architectures.Misfit | None
    ) -> Finding:
        runs_as_ptx = unsupported.only_ptx and (not missed or missed.only_ptx)
        fails = not runs_as_ptx and self._cannot_build() == "error"
        verb = "predates" if unsupported.only_ptx else "has dropped"
        return self._finding(
            architectures.ID,
            "toolkit",
            architectures.severity_for(self.context, unsupported, fails=fails),
            f"Caffe's CUDA {nvcc.version} cannot compile for your GPU",
            f"{config.path} picks {nvcc.path}. That release {verb} {gpus_with(self.context, unsupported.sms)}.",
        )

    def _no_code(self, missed: architectures.Misfit, summary: str, has: str) -> Finding:
        gpus = gpus_with(self.context, missed.sms)
        effect = f"None of that runs on {gpus}."
        if missed.only_ptx:
            effect = f"{capitalised(gpus)} runs it only once the driver has compiled its PTX, which is slow."
        severity = architectures.severity_for(self.context, missed, fails=not missed.only_ptx)
        return self._finding(architectures.ID, "architectures", severity, summary, has, effect)

    def _cudnn(self, config: CaffeConfig, cuda: str) -> Iterator[Finding]:
        caffe, version = self.caffe, config.cudnn
        is_on = f"{config.path} has {self._name('USE_CUDNN')} on"
        unsupported = self._cudnn_misfit(version, cuda, f"{is_on}.")
        if unsupported:
            yield unsupported
        elif not config.cudnn_header:
            if not (caffe.binary and caffe.binary.cudnn):
                evidence = f"{is_on}, and cudnn.h is in none of the folders that the compiler would search."
                yield self._finding(
                    "library.missing", "cudnn", "warning", "Caffe finds no cuDNN to build with", evidence
                )
        elif version and not accepts_cudnn(self.context, caffe, version):
            row = self.context.matrix.caffe_build(caffe.flavour, caffe.version)
            limit = f"This Caffe takes cuDNN {row.cudnn_min} to {row.cudnn_max or 7}." if row else ""
            if _needs_port(self.context, version):
                limit = "cuDNN 8 removed functions that Caffe's convolutions call."
            summary = f"Caffe cannot be built with cuDNN {version}"
            evidence = f"{is_on}, and the compiler finds {config.cudnn_header}."
            yield self._finding(cudnn.ID, "cudnn", self._cannot_build(), summary, evidence, limit)

    def _cudnn_misfit(self, version: str, cuda: str, uses: str) -> Finding | None:
        """Report a GPU that cuDNN has no kernels for. `uses` is the evidence that Caffe uses cuDNN."""
        floor = self.context.matrix.cudnn_sm_floor()

        def coverage(sm: int) -> Coverage:
            if sm < floor:
                return "none"
            return cudnn.cudnn_coverage(self.context, version, cuda, sm) if "." in version else "binary"

        found = architectures.misfit({sm: coverage(sm) for sm in capabilities(self.context)})
        if not found or found.only_ptx:
            return None
        needs = f"cuDNN {version} needs a newer GPU"
        if min(found.sms) < floor:
            needs = f"cuDNN needs compute capability {floor // 10}.{floor % 10}"
        return self._finding(
            architectures.ID,
            "cudnn",
            architectures.severity_for(self.context, found, fails=True),
            "Caffe uses cuDNN, which has no kernels for your GPU",
            uses,
            f"{needs}. On {gpus_with(self.context, found.sms)} it stops with CUDNN_STATUS_ARCH_MISMATCH (6 vs. 0).",
        )

    def _binary(self, binary: CaffeBinary) -> Iterator[Finding]:
        missed = self._missed_by(binary.architectures)
        if missed:
            has = f"{binary.path} has {architectures.describe(binary.architectures)}."
            yield self._no_code(missed, "Caffe's build has no code for your GPU", has)
        if binary.cudnn:
            finding = self._cudnn_misfit("", "", f"{binary.path} is linked to cuDNN.")
            if finding:
                yield finding


def accepts_cudnn(context: CheckContext, caffe: Caffe, version: str) -> bool:
    """Tell whether this Caffe builds with a cuDNN version.

    A tree that was ported, or that has been built with that major, overrides the matrix.
    """
    if _needs_port(context, version) and caffe.is_ported_to_cudnn_8:
        return True
    if caffe.binary and major(caffe.binary.cudnn) == major(version):
        return True
    return context.matrix.caffe_accepts_cudnn(version, caffe.flavour, caffe.version) is not False


def _needs_port(context: CheckContext, cudnn_version: str) -> bool:
    return context.matrix.has_feature("cudnn", "drops-legacy-convolutions", cudnn_version)
