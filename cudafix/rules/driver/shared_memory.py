"""container.shm-too-small: NCCL passes data between GPUs through /dev/shm, of which a container gets very little."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.patterns import regex
from cudafix.rules.context import CheckContext

_DEFAULT_KIB = 64 * 1024  # Docker's, Podman's and containerd's
_GPU_NODE = regex(r"/dev/nvidia\d+")
_NCCL_PACKAGE = regex(r"nvidia-nccl-cu\d+|nccl")
_HOW_TO_ENLARGE = {
    "docker": (
        "Start the container again with `--shm-size=1g` or more, or with `--ipc=host`. "
        "Under Compose, give the service `shm_size: 1gb`."
    ),
    "podman": "Start the container, or create its pod, again with `--shm-size=1g` or more.",
    "kubernetes": "Give the pod a volume `emptyDir: {medium: Memory, sizeLimit: 1Gi}`, and mount it at /dev/shm.",
}


def shared_memory_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a container whose /dev/shm has the default size or less, if NCCL would span several GPUs in it."""
    platform = context.snapshot.platform
    size = platform.shared_memory_kib
    if size is None or size > _DEFAULT_KIB or platform.container_variables.get("NCCL_SHM_DISABLE") == "1":
        return
    gpus = _visible_gpus(context)
    if gpus < 2 or not _has_nccl(context):
        return
    yield new_finding(
        "container.shm-too-small",
        severity="warning",
        subject="/dev/shm",
        evidence=(
            f"/dev/shm holds {size / 1024:g} MB, and NCCL keeps buffers there for each of the {gpus} GPUs.",
            'A job on several GPUs may stop with "unhandled system error" or a bus error. One GPU is not affected.',
        ),
        advice=_HOW_TO_ENLARGE.get(platform.container, ""),
    )


def _visible_gpus(context: CheckContext) -> int:
    """Count the GPUs that a job here can use. The PCI bus also shows those that the container was not given."""
    snapshot = context.snapshot
    if snapshot.platform.is_wsl:
        count = len(snapshot.gpus.value or ())
    else:
        count = sum(bool(_GPU_NODE.fullmatch(node.path)) for node in snapshot.driver.devices.nodes.value or ())
    visible = snapshot.variables.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(visible.split(",")))


def _has_nccl(context: CheckContext) -> bool:
    """Tell whether what is judged has NCCL. Some builds of PyTorch link it statically."""
    snapshot = context.snapshot
    if any(workload.name == "torch" and workload.cuda.value for workload in snapshot.workloads):
        return True
    if any(_NCCL_PACKAGE.fullmatch(package.name) for package in snapshot.packages):
        return True
    return any(each.name.startswith("libnccl.") and each.lookup.loaded for each in context.dependencies())
