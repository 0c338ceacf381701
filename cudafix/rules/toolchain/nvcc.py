"""Faults of the nvcc that a build from this shell would pick. They count only where something compiles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.frameworks.names import extensions_with
from cudafix.model.findings import Finding
from cudafix.model.toolchain import Compiler, Nvcc, Toolchain
from cudafix.model.versions import between, major
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.driver.age import toolkit_too_new, toolkit_versions
from cudafix.rules.packages import architectures
from cudafix.rules.packages.replacements import staying_framework
from cudafix.rules.packages.subjects import capabilities, gpus_with, usable_gpus
from cudafix.rules.toolchain.jit_packages import jit_users, stopped_without_nvcc

NOTHING = "Nothing, unless you compile CUDA code here."


class WrongToolkit(Struct, frozen=True):
    """Builds need another nvcc: that of `cuda`'s major if it is given, else any that targets the GPUs."""

    toolchain: Toolchain
    cuda: str = ""
    is_needed: bool = True


class WrongCompiler(Struct, frozen=True):
    toolchain: Toolchain


def accepts(nvcc: Nvcc, compiler: Compiler) -> bool:
    limit = nvcc.limits.get(compiler.family)
    return not limit or between(compiler.version, "", limit)


def torch_refuses(toolkit: str, torch_cuda: str) -> bool:
    """Tell whether PyTorch would refuse to compile an extension with this toolkit. An unknown version is ""."""
    return bool(toolkit and torch_cuda) and major(toolkit) != major(torch_cuda)


def targets_every_gpu(context: CheckContext, nvcc: Nvcc) -> bool:
    return all(architectures.toolkit_coverage(context, nvcc.version, sm) == "binary" for sm in capabilities(context))


def rejection(toolchain: Toolchain) -> tuple[str, ...]:
    """Return the evidence that nvcc refuses the host compiler, if it does."""
    nvcc, compiler = toolchain.nvcc, toolchain.compiler
    if not nvcc or not compiler or accepts(nvcc, compiler):
        return ()
    return (
        f"{nvcc.path} accepts {compiler.family} up to {nvcc.limits[compiler.family]}, by {nvcc.limits_origin}.",
        f"It would use {compiler.path}, from {toolchain.compiler_chosen_by}, which is version {compiler.version}.",
    )


def compiling_packages(context: CheckContext) -> list[str]:
    """List the installed packages that run nvcc when they are used."""
    always, unless_built = extensions_with("runs-nvcc"), extensions_with("may-run-nvcc")
    names = []
    for package in context.snapshot.packages:
        runs_nvcc = package.name in always or (package.name in unless_built and not package.files)
        if package.manager == "pip" and runs_nvcc:
            names.append(package.name)
    return names


class _Build(NamedTuple):
    """A build that is started from this shell."""

    toolchain: Toolchain
    torch_cuda: str  # the CUDA release of a PyTorch that stays; empty if there is none
    packages: list[str]  # those that run nvcc when they are used

    @property
    def why(self) -> tuple[str, ...]:
        """The evidence that something compiles here."""
        return (f"{listing(self.packages)} runs nvcc when it is used.",) if self.packages else ()

    def picked(self, nvcc: Nvcc) -> str:
        chosen_by = self.toolchain.chosen_by
        return f"Builds use {nvcc.path}, from {chosen_by}." if chosen_by else f"Builds use {nvcc.path}."


@cached_per_context
def toolchain_findings(context: CheckContext) -> list[Finding]:
    """Report the first thing that is wrong with the nvcc which a build would pick."""
    building, packages = context.snapshot.building, compiling_packages(context)
    # Caffe's configuration picks its own. On Windows it does so through CUDA_PATH.
    if not building.toolchain or (building.caffe and not packages and context.platform.name == "linux"):
        return []
    torch = staying_framework(context, "torch")
    torch_cuda = torch.cuda.value if torch else None
    build = _Build(building.toolchain, torch_cuda or "", packages)
    nvcc = building.toolchain.nvcc
    if not nvcc:
        needing = list(dict.fromkeys([*packages, *stopped_without_nvcc(context)]))
        finding = _missing(context, build._replace(packages=needing))
        return [finding] if finding else []
    finding = _other_major(context, build, nvcc)
    # FlashInfer runs nvcc by itself: it takes another major than PyTorch's, but needs an nvcc that works.
    others = [user.package.name for user in jit_users(context, "nvcc") if user.package.name not in packages]
    if not finding or (others and finding.severity == "info"):
        build = build._replace(packages=[*packages, *others])
        finding = _cannot_target(context, build, nvcc) or _rejected(context, build, nvcc) or finding
    return [finding] if finding else []


def too_new_findings(context: CheckContext) -> Iterator[Finding]:
    """Report an nvcc that builds what the driver cannot run, where no framework says which CUDA is wanted."""
    snapshot, toolchain = context.snapshot, context.snapshot.building.toolchain
    if snapshot.workloads or snapshot.building.caffe or not toolchain or not toolchain.nvcc:
        return
    nvcc = toolchain.nvcc
    finding = toolkit_too_new(context, nvcc.version) if nvcc.version else None
    # If no toolkit would do, the driver is at fault, and has a rule of its own.
    if finding and not all(toolkit_too_new(context, cuda) for cuda in toolkit_versions(context)):
        yield replace(
            finding,
            evidence=(_Build(toolchain, "", []).picked(nvcc), *finding.evidence),
            advice="Build with an older toolkit, as one is installed; or else update the driver.",
            detail=WrongToolkit(toolchain),
        )


def is_there_to_compile(context: CheckContext) -> bool:
    """Tell whether anything shows that the nvcc which a build would pick gets used."""
    building = context.snapshot.building
    toolchain = building.toolchain
    if not toolchain or not toolchain.nvcc:
        return False
    if building.caffe or _is_wanted(context, _Build(toolchain, "", compiling_packages(context))):
        return True
    return _is_only_a_compiler(context, toolchain, toolchain.nvcc)


def _is_only_a_compiler(context: CheckContext, toolchain: Toolchain, nvcc: Nvcc) -> bool:
    """Tell whether a toolkit is on PATH though nothing loads libraries from it."""
    return toolchain.chosen_by == "PATH" and not _supplies_a_runtime(context, nvcc)


def _is_wanted(context: CheckContext, build: _Build) -> bool:
    """Tell whether the user shows a wish to compile."""
    # NVIDIA's installer for Windows sets CUDA_PATH for everyone.
    is_installers = context.platform.name == "windows" and build.toolchain.chosen_by == "CUDA_PATH"
    is_named = bool(build.toolchain.home) and not is_installers
    return bool(build.packages) or is_named or not context.snapshot.workloads


def _other_major(context: CheckContext, build: _Build, nvcc: Nvcc) -> Finding | None:
    cuda = build.torch_cuda
    if not torch_refuses(nvcc.version, cuda):
        return None
    is_wanted = _is_wanted(context, build)
    return new_finding(
        "toolkit.version-mismatch",
        severity="warning" if is_wanted else "info",
        subject=nvcc.path,
        values={"toolkit": nvcc.version, "cuda": cuda},
        evidence=(
            build.picked(nvcc),
            "PyTorch itself runs, but refuses to compile an extension with another major.",
            *build.why,
        ),
        advice=f"Point CUDA_HOME at a CUDA {major(cuda)} toolkit." if is_wanted else NOTHING,
        workloads=("torch",),
        detail=WrongToolkit(build.toolchain, cuda),
    )


def _cannot_target(context: CheckContext, build: _Build, nvcc: Nvcc) -> Finding | None:
    if not _is_wanted(context, build) or (context.snapshot.building.caffe and not build.packages):
        return None
    coverages = {sm: architectures.toolkit_coverage(context, nvcc.version, sm) for sm in capabilities(context)}
    misfit = architectures.misfit(coverages)
    if not misfit:
        return None
    verb = "predates" if misfit.only_ptx else "has dropped"
    severity = architectures.severity_for(context, misfit, fails=False)
    return new_finding(
        architectures.ID,
        severity=severity,
        subject=nvcc.path,
        summary=f"CUDA {nvcc.version}'s nvcc cannot compile for your GPU",
        evidence=(build.picked(nvcc), f"That release {verb} {gpus_with(context, misfit.sms)}.", *build.why),
        advice=architectures.advice_for(severity, "Use a toolkit that targets it; it can go beside this one."),
        detail=WrongToolkit(build.toolchain, build.torch_cuda),
    )


def _missing(context: CheckContext, build: _Build) -> Finding | None:
    if not context.has_files or not usable_gpus(context):
        return None
    home, variable = build.toolchain.home, build.toolchain.chosen_by
    # A folder with libraries alone is how run-time images come, and a dangling symlink has a rule of its own.
    is_gone = bool(home) and not context.files.lstat(home)
    if not build.packages and not is_gone:
        return None
    if is_gone:
        where = f"{variable} is {home}, which does not exist."
    elif home:
        where = f"{variable} is {home}, which has no bin/nvcc."
    elif context.platform.name == "windows":
        where = "nvcc is not on PATH, and neither CUDA_HOME nor CUDA_PATH is set."
    else:
        where = "nvcc is neither on PATH nor in /usr/local/cuda, and CUDA_HOME is not set."
    if build.packages:
        why, advice = build.why, "Use a toolkit that has nvcc. The driver stays as it is."
    else:
        why = ("Most prebuilt packages do not mind, but a build that reads it fails.",)
        advice = f"Correct {variable}, or unset it."
    return new_finding(
        "toolkit.missing",
        severity="error" if stopped_without_nvcc(context) else "warning",
        subject=home or "nvcc",
        summary=f"{variable} leads to no CUDA compiler" if home else "There is no CUDA compiler",
        evidence=(where, *why),
        advice=advice,
        detail=WrongToolkit(build.toolchain, build.torch_cuda, is_needed=bool(build.packages)),
    )


def _rejected(context: CheckContext, build: _Build, nvcc: Nvcc) -> Finding | None:
    """Judge gcc or clang. MSVC has a rule of its own."""
    toolchain = build.toolchain
    evidence = rejection(toolchain)
    if not evidence or not toolchain.compiler:
        return None
    is_chosen = toolchain.compiler_chosen_by != "PATH"
    is_due = _is_wanted(context, build) or is_chosen or _is_only_a_compiler(context, toolchain, nvcc)
    advice = "Give nvcc an older compiler with -ccbin. The system's own stays the default."
    return new_finding(
        "toolkit.compiler-unsupported",
        severity="warning" if is_due else "info",
        subject=nvcc.path,
        summary=f"{toolchain.compiler.family} {toolchain.compiler.version} is too new for nvcc {nvcc.version}".strip(),
        evidence=(*evidence, *build.why, "What is built already still runs."),
        advice=advice if is_due else NOTHING,
        detail=WrongCompiler(toolchain),
    )


def _supplies_a_runtime(context: CheckContext, nvcc: Nvcc) -> bool:
    """Tell whether a workload loads libcudart from this nvcc's toolkit."""
    for dependency in context.dependencies():
        loaded = dependency.lookup.loaded
        is_runtime = dependency.workload.name and dependency.name.startswith("libcudart")
        if loaded and is_runtime and context.files.resolve_parent(loaded.path).startswith(f"{nvcc.home}/"):
            return True
    return False
