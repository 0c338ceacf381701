"""Ask the machine's Distro what the packages around its driver are called. Empty where that is not known."""

from cudafix.distros import distro_of
from cudafix.distros.base import Distro
from cudafix.model.hardware import Kernel
from cudafix.model.versions import major
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import RPM_FUSION, driver_packages, installers


def distro(context: CheckContext) -> Distro:
    return distro_of(context.snapshot.system, context.matrix)


def installed(context: CheckContext) -> tuple[str, ...]:
    """Return the names of the installed driver's packages."""
    return tuple(package.name for package in driver_packages(context))


def prebuilt_module_packages(context: CheckContext, kernel: Kernel, version: str) -> tuple[str, ...]:
    return distro(context).prebuilt_module_packages(kernel, major(version), installed(context))


def libcuda_package(context: CheckContext, version: str) -> str:
    if not installed(context):  # whatever installed the module, a package's libcuda would not match it
        return ""
    from_rpm_fusion = RPM_FUSION in installers(context)
    return distro(context).libcuda_package(major(version), installed(context), from_rpm_fusion=from_rpm_fusion)


def fabric_package(context: CheckContext, version: str) -> str:
    return distro(context).fabric_package(version, [package.name for package in context.snapshot.packages])
