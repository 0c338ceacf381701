"""Tell whether installing a driver's packages gave it a kernel module. dnf succeeds even when the build fails."""

from cudafix.host.machine import Host
from cudafix.model.versions import major
from cudafix.probes.hardware.kernels import module_versions, probe_dkms, probe_kernels


def failed_build(host: Host, branch: int) -> str:
    """Return a sentence and make.log's errors if DKMS failed to build this branch, or else an empty string."""
    for source in probe_dkms(host):
        if major(source.version) == branch and source.errors:
            kernel = f" for kernel {source.failed_for}" if source.failed_for else ""
            heading = f"the kernel module of driver {source.version} failed to build{kernel}. {source.log} says:"
            return "\n".join([heading, *source.errors])
    return ""


def lacks_module(host: Host, branch: int) -> bool:
    """Whether there are kernels, and none has a module that may be of this branch."""
    kernels = probe_kernels(host, "")
    versions = [version for kernel in kernels for version in module_versions(host, kernel.release)]
    return bool(kernels) and all(version and major(version) != branch for version in versions)
