"""Tell a server, which gets the driver without its desktop parts."""

from contextlib import suppress

from cudafix.distros.base import has_package
from cudafix.model.driver_packages import is_core
from cudafix.model.errors import Unknown
from cudafix.rules.context import CheckContext

# Packages that bring the display driver and OpenGL.
_WITH_GRAPHICS = (
    r"nvidia-((tesla|legacy)-\w+-)?driver(-\d.*|-open)?|(nvidia-open|cuda-drivers)(-\d+)?|nvidia-\d+"
    r"|xserver-xorg-video-nvidia.*|xorg-x11-(drv-)?nvidia.*"
)
_OF_A_DESKTOP = (
    "/usr/bin/Xorg", "/usr/bin/Xwayland", "/usr/share/xsessions", "/usr/share/wayland-sessions",
    "/etc/systemd/system/display-manager.service",
)  # fmt: skip
_OF_A_SERVER = ("/usr/sbin/sshd", "/usr/bin/cloud-init", "/var/lib/dpkg/info/ubuntu-server.list")
_CLOUD_KERNELS = ("-cloud-amd64", "-cloud-arm64", "-aws", "-azure", "-gcp", "-oracle", "-kvm")


def is_headless(context: CheckContext) -> bool:
    """Whether a new driver should be for computing only.

    A machine keeps the parts that it has. A wrong yes would cost a desktop its screen, so it takes evidence.
    """
    snapshot = context.snapshot
    packages = [package.name for package in snapshot.packages if package.manager not in ("pip", "conda")]
    if snapshot.windows or has_package(_WITH_GRAPHICS, packages):
        return False
    if has_package(r"nvidia-headless-.*", packages):
        return True
    with suppress(Unknown):  # a saved snapshot may not have recorded these
        if any(map(context.files.lstat, _OF_A_DESKTOP)):
            return False
        is_in_cloud = any(kernel.release.endswith(_CLOUD_KERNELS) for kernel in snapshot.driver.boot.kernels)
        is_server = is_in_cloud or snapshot.driver.devices.nvswitches or any(map(context.files.lstat, _OF_A_SERVER))
        return bool(is_server) or any(map(is_core, packages))
    return False
