"""The cuDNN that a workload loads: older than its build, made of two releases, or with no code for a GPU."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from compat_matrix.architectures import Coverage
from compat_matrix.rows import TensorFlowBuild
from cudafix.faults import new_finding
from cudafix.frameworks.names import PACKAGED, built_for
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Skip, Workload
from cudafix.model.versions import between, cuda_major_of_wheel, major, numbers, release
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.library_dirs import header_version, version_of
from cudafix.rules.libraries.loader import Library
from cudafix.rules.libraries.shadowing import Shadowed, shadowed_findings
from cudafix.rules.packages import architectures
from cudafix.rules.packages.conflicts import contested_files
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.subjects import WrongBuild, capabilities, framework, gpus_with, title_of
from cudafix.rules.stack import loaded_library

ID = "cudnn.version-mismatch"


class WrongCudnn(Struct, frozen=True):
    workload: Workload
    loaded: Library
    oldest: str  # the oldest that the workload accepts


def cudnn_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    for workload in context.snapshot.workloads:
        loaded = loaded_library(context, workload, "libcudnn")
        if not loaded or _is_judged_elsewhere(context, workload, loaded):
            continue
        loaded = _with_header_version(context, loaded)
        oldest = built_against(context, workload) or str(major(loaded.version))
        if len(numbers(loaded.version)) < 2:
            if "." in oldest:
                yield Skip(ID, f"nothing tells which release {loaded.path} is")
            continue
        fault = WrongCudnn(workload, loaded, oldest)
        for check in (_older, _newer, _unsupported, _mixed_parts, _for_other_cuda):
            finding = check(context, fault)
            if finding:
                yield from _unless_shadowed(context, finding)
                break


def _is_judged_elsewhere(context: CheckContext, workload: Workload, loaded: Library) -> bool:
    """Tell whether another rule, or this one for another workload, answers for the cuDNN that a workload loads."""
    if workload.name in {*to_be_replaced(context), "caffe"} or loaded.path in contested_files(context):
        return True
    if workload.name not in PACKAGED and workload.package and not workload.cudnn.value:
        return True  # it is PyTorch, imported first, that loads it
    first = framework(context, workload.on_top_of)
    if first and loaded == loaded_library(context, first, "libcudnn"):
        return True
    elf = context.files.elf(loaded.path)
    names = (dependency.name for dependency in context.dependencies() if dependency.workload is workload)
    asked = next(name for name in names if name.startswith("libcudnn.so"))
    return bool(elf and major(elf.soname) != major(asked))  # a symlink across majors is link.wrong-target


def _with_header_version(context: CheckContext, loaded: Library) -> Library:
    """Correct a wheel's version by its header, which was written with the library.

    An install that was cut short leaves two dist-info folders, so the metadata may be the other release's.
    """
    if "-packages/" not in loaded.path:
        return loaded
    header = header_version(context, loaded.path)
    if header and release(header) != release(loaded.version):
        return Library(loaded.path, header)
    return loaded


def built_against(context: CheckContext, workload: Workload) -> str:
    """Return the cuDNN version that a workload was built with, or "" if it is not known.

    Most TensorFlow wheels name only the major. The matrix has the minor, if this is the build that it lists.
    """
    row = _listed_build(context, workload)
    return row.cudnn if row else workload.cudnn.value or ""


def _listed_build(context: CheckContext, workload: Workload) -> TensorFlowBuild | None:
    """Return the matrix's row for a TensorFlow, if this is the official build that the row describes.

    Before 2.1, a GPU build by the name of tensorflow is somebody's own.
    """
    stated = workload.cudnn.value or ""
    row = context.matrix.tensorflow_build(workload.version) if workload.name == "tensorflow" else None
    if not row or "." in stated or (row.cuda, major(row.cudnn)) != (workload.cuda.value, major(stated)):
        return None
    packages = context.snapshot.packages
    is_condas = any(package.manager == "conda" and package.name == "tensorflow-base" for package in packages)
    return row if workload.package in (row.package, "tensorflow-gpu") and not is_condas else None


def cudnn_coverage(context: CheckContext, cudnn: str, cuda: str, sm: int) -> Coverage:
    """Tell what code a cuDNN release has for a compute capability."""
    row = context.matrix.cudnn_release(cudnn, cuda) or context.matrix.cudnn_release(cudnn)
    if row is None or context.matrix.cudnn_supports(cudnn, sm, cuda) is not False:
        return "binary"
    return "none" if sm < row.sm_min else "ptx"


def _older(context: CheckContext, fault: WrongCudnn) -> Finding | None:
    loaded, title = fault.loaded, title_of(fault.workload)
    if major(loaded.version) != major(fault.oldest) or context.matrix.cudnn_satisfies(loaded.version, fault.oldest):
        return None
    evidence = f"It is built against cuDNN {release(fault.oldest)}, and refuses an older one."
    return _mismatch(fault, "error", f"cuDNN {loaded.version} is too old for {title}", evidence)


def _newer(context: CheckContext, fault: WrongCudnn) -> Finding | None:
    row, version = _listed_build(context, fault.workload), fault.loaded.version
    if not row or not row.cudnn_max or between(version, "", row.cudnn_max):
        return None
    evidence = f"It is built against cuDNN {row.cudnn_max}, and stops at any other minor release."
    finding = _mismatch(fault, "error", f"cuDNN {version} is too new for {title_of(fault.workload)}", evidence)
    return replace(finding, advice=f"Install cuDNN {row.cudnn_max}, or a later TensorFlow. The driver stays as it is.")


def _mixed_parts(context: CheckContext, fault: WrongCudnn) -> Finding | None:
    """Report a sub-library, such as libcudnn_ops, that is of another release than libcudnn."""
    workload, loaded = fault.workload, fault.loaded
    for dependency in context.dependencies():
        part = dependency.lookup.loaded
        if not part or dependency.workload is not workload or not dependency.name.startswith("libcudnn_"):
            continue
        version, owner = version_of(context, part.path), context.owner(part.path)
        is_from_elsewhere = owner is None or owner is not context.owner(loaded.path)
        if is_from_elsewhere and len(numbers(version)) > 1 and release(version) != release(loaded.version):
            evidence = f"It also loads {part.path}, of {version}. cuDNN's parts refuse each other's releases."
            return _mismatch(fault, "error", f"{workload.title} loads parts of two cuDNN releases", evidence)
    return None


def _for_other_cuda(context: CheckContext, fault: WrongCudnn) -> Finding | None:
    """Report a cuDNN wheel that is built for another CUDA major than the workload."""
    workload, owner = fault.workload, context.owner(fault.loaded.path)
    if not owner or not owner.name.startswith("nvidia-cudnn") or not workload.cuda.value:
        return None
    wheel_cuda = cuda_major_of_wheel(owner.name)
    if not wheel_cuda or wheel_cuda == major(workload.cuda.value):
        return None
    evidence = f"That is from {owner.name}, and {workload.title} is built for CUDA {built_for(workload)}."
    return _mismatch(fault, "warning", f"{workload.title} loads a cuDNN built for CUDA {wheel_cuda}", evidence)


def _mismatch(fault: WrongCudnn, severity: Severity, summary: str, evidence: str) -> Finding:
    floor = f" from {release(fault.oldest)} on" if "." in fault.oldest else ""
    return new_finding(
        ID,
        severity=severity,
        subject=fault.loaded.path,
        summary=summary,
        evidence=(f"{fault.workload.title} loads {fault.loaded.path}, of {fault.loaded.version}.", evidence),
        advice=f"Install a whole cuDNN {major(fault.oldest)}{floor}, built for its CUDA. The driver stays as it is.",
        workloads=(fault.workload.name,),
        detail=fault,
    )


def _unsupported(context: CheckContext, fault: WrongCudnn) -> Finding | None:
    workload, loaded = fault.workload, fault.loaded
    cuda = workload.cuda.value or ""
    found = architectures.misfit(
        {sm: cudnn_coverage(context, loaded.version, cuda, sm) for sm in capabilities(context)}
    )
    if not found:
        return None
    gpus = gpus_with(context, found.sms)
    runs_on_later = context.matrix.has_feature("cudnn", "runs-on-later-gpus", loaded.version)
    if found.only_ptx:
        effect = f"That release predates {gpus}."
    elif runs_on_later:
        effect = f"That release has dropped {gpus}."
    else:
        effect = f"No cuDNN supports {gpus}."
    severity = architectures.severity_for(context, found, fails=not found.only_ptx or not runs_on_later)
    # PyTorch is tied to the cuDNN that it pins or bundles.
    is_its_own = workload.name == "torch" and (
        release(loaded.version) == release(fault.oldest) or loaded.path.startswith(f"{workload.location}/")
    )
    advice = f"Install {'a build of PyTorch' if is_its_own else 'a cuDNN'} that supports every GPU here."
    return new_finding(
        architectures.ID,
        severity=severity,
        subject=loaded.path,
        summary=f"cuDNN {loaded.version} has no kernels for your GPU",
        evidence=(f"{workload.title} loads {loaded.path}.", f"{effect} Convolutions are what fails."),
        advice=architectures.advice_for(severity, advice),
        workloads=(workload.name,),
        detail=WrongBuild(workload) if is_its_own else fault,
    )


def _unless_shadowed(context: CheckContext, finding: Finding) -> Iterator[Finding]:
    """Yield the finding, unless the environment has a cuDNN of its own that the loader passes over.

    The fix is then the search path. The graver of this finding and library.shadowed reports it.
    """
    parts = (
        dependency.lookup.loaded for dependency in context.dependencies() if dependency.name.startswith("libcudnn")
    )
    folders = {posixpath.dirname(part.path) for part in parts if part}
    for shadow in shadowed_findings(context):
        own_folders = shadow.detail.own_folders if isinstance(shadow.detail, Shadowed) else ()
        has_own = any(name.startswith("libcudnn") for folder in own_folders for name in context.files.names(folder))
        if has_own and posixpath.dirname(shadow.subject) in folders:
            if shadow.severity == "info" or (shadow.severity, finding.severity) == ("warning", "error"):
                advice = f"Let the environment's own cuDNN come before {posixpath.dirname(shadow.subject)}."
                explains = (f"library.shadowed {shadow.subject}",)
                yield replace(finding, advice=advice, explains=explains, detail=shadow.detail)
            return
    yield finding
