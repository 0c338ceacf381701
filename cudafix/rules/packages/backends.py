"""A program built on ggml that would run on the CPU: it has no GPU back end, or Ollama refuses the driver."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.backends import Backend, ollama_least_branch
from cudafix.model.findings import Finding, Superseded, of_workload
from cudafix.model.snapshot import Skip, Workload
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.age import TooOld
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.packages.subjects import capabilities, gpus_with, usable_gpus

_HOW_TO_GET_CUDA = {
    "ollama": (
        "Install Ollama again from its own archive, with all of lib/ollama, or add your package manager's CUDA build "
        "of it: ollama-cuda on Arch, `ollama=*=cuda*` from conda-forge."
    ),
    "ggml": "Build it again with `cmake -DGGML_CUDA=ON`, or install `llama.cpp=*=cuda*` from conda-forge.",
}


def backend_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Judge each program's back end. Its libraries, its kernels and its CUDA are judged like any workload's."""
    if not usable_gpus(context):
        return
    for workload in context.snapshot.workloads:
        backend = workload.backend
        if not backend:
            continue
        if backend.kind == "cpu":
            yield _cpu_only(context, workload, backend)
        elif backend.kind == "unknown":
            yield Skip("framework.cpu-only", f"the back ends of {workload.title} were not found")
        elif backend.kind == "other":
            yield Skip("framework.cpu-only", f"{workload.title} has a GPU back end that is not CUDA's")
        elif backend.refuses_old_drivers:
            yield from _refused_driver(context, workload, backend)


def _cpu_only(context: CheckContext, workload: Workload, backend: Backend) -> Finding:
    return new_finding(
        "framework.cpu-only",
        severity="error",
        subject=workload.title,
        summary=f"{workload.title} has no GPU back end",
        evidence=(
            f"{backend.folder} has ggml's back end for the CPU, and no libggml-cuda.so.",
            f"So it runs on the CPU, and leaves the {listing(gpu.name for gpu in usable_gpus(context))} idle.",
        ),
        advice=_HOW_TO_GET_CUDA[backend.program],
        workloads=(workload.name,),
    )


def _refused_driver(context: CheckContext, workload: Workload, backend: Backend) -> Iterator[Finding]:
    driver, cuda = driver_version(context).value, workload.cuda.value or ""
    if not driver:
        return
    refused = [sm for sm in capabilities(context) if major(driver) < ollama_least_branch(cuda, sm)]
    if not refused:
        return
    least = ollama_least_branch(cuda, min(refused))
    yield new_finding(
        "driver.too-old",
        severity="error",
        subject=workload.title,
        evidence=(
            f"Ollama uses {backend.folder} on {gpus_with(context, refused)} only with driver {least} or newer.",
            f"The driver is {driver}, so models run without CUDA there.",
        ),
        values={"title": workload.title},
        advice=f"Update the driver to {least} or newer, through whatever installed it.",
        workloads=(workload.name,),
        explains=(Superseded(of_workload("driver.minor-compatibility", workload.name)),),
        detail=TooOld(workload, cuda, driver),
    )
