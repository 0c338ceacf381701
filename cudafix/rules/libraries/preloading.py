"""ONNX Runtime on NVIDIA's wheels works only if the program loads them first, which no file tells."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import framework


def preloading_findings(context: CheckContext) -> Iterator[Finding]:
    workload = framework(context, "onnxruntime")
    if not workload:
        return
    preload_paths = [path for call in workload.openings if call.required for path in call.preload_paths]
    if any(
        dependency.workload is workload and dependency.lookup.name in preload_paths
        for dependency in context.dependencies()
    ):
        yield new_finding(
            "library.not-on-path",
            severity="info",
            subject=workload.location,
            summary="ONNX Runtime does not look in NVIDIA's wheels by itself",
            evidence=("Unless the program has loaded them, its sessions fall back to the CPU.",),
            advice="Import torch first, or from release 1.21 call onnxruntime.preload_dlls(), before making a session.",
            workloads=(workload.name,),
        )
