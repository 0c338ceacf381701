"""Ubuntu and its derivatives, such as Linux Mint and Pop!_OS."""

from cudafix.distros.base import DriverPackages, SigningKey, WantedDriver, has_package
from cudafix.distros.deb import DebBased
from cudafix.model.hardware import Kernel
from cudafix.model.patterns import regex

# linux-modules-nvidia-580-server-open-generic is for the kernel line "generic".
_SIGNED_MODULES = regex(r"linux-modules-nvidia-\d+(?:-server)?(?:-open)?-(?!server|open)(?P<line>[a-z].*)")
_OPTIONAL = ("libnvidia-decode", "libnvidia-encode", "libnvidia-extra", "libnvidia-fbc1", "libnvidia-gl")


class Ubuntu(DebBased, frozen=True):
    packages_fabric_manager = True

    def driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        if not self.matrix.branch_has(wanted.branch, "ubuntu-split-packages"):
            return DriverPackages((f"nvidia-{wanted.branch}",))
        # A server keeps to the line of packages that it has, and gains no desktop parts.
        installed = wanted.installed
        # Ubuntu's Fabric Manager follows the versions of the -server line.
        is_server = wanted.has_nvswitches or has_package(r"(lib)?nvidia-.*-server(-open)?", installed)
        server = "-server" if is_server else ""
        variant = _variant(wanted, server)
        modules = [f"linux-modules-nvidia-{variant}-{kernel}" for kernel in self._kernels_to_sign_for(wanted)]
        if wanted.is_headless:
            headless = "nvidia-headless-no-dkms" if modules else "nvidia-headless"
            # Libraries that were added by hand, such as the video encoder, go with the former branch.
            added = [name for name in _OPTIONAL if has_package(rf"{name}-\d+(-server)?", installed)]
            if wanted.with_all_libraries:
                added = list(_OPTIONAL)
            driver = [f"{headless}-{variant}"]
            driver += [f"{name}-{wanted.branch}{server}" for name in ("nvidia-utils", *added)]
        else:
            driver = [f"nvidia-driver-{variant}"]
        return DriverPackages((*modules, *driver), is_prebuilt=bool(modules), needs_dkms_setup=not modules)

    def nvidia_driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        is_pinned = self.matrix.branch_has(wanted.branch, "apt-pinning-package")
        if wanted.is_headless and is_pinned and not self.matrix.branch_has(wanted.branch, "apt-branch-in-name"):
            return DriverPackages(("libnvidia-compute", "nvidia-dkms-open" if wanted.is_open else "nvidia-dkms"))
        return super().nvidia_driver_packages(wanted)

    @property
    def has_signed_modules(self) -> bool:
        return not self.has_own_drivers

    def _kernels_to_sign_for(self, wanted: WantedDriver) -> list[str]:
        """Return the kernels that get Ubuntu's signed modules: where those are in use, or Secure Boot is on."""
        if self.has_own_drivers:
            return []
        matches = map(_SIGNED_MODULES.fullmatch, wanted.installed)
        in_use = list(dict.fromkeys(found["line"] for found in matches if found))
        if not in_use and wanted.signed_for:  # DKMS's modules would need a key enrolled
            return [wanted.signed_for]
        return in_use

    def dkms_key(self) -> SigningKey:
        if self.has_own_drivers:  # it does not boot through Ubuntu's shim, whose package has the key and the tool
            return super().dkms_key()
        return SigningKey("/var/lib/shim-signed/mok/MOK.der", ("update-secureboot-policy", "--new-key"))

    def signed_module_advice(self, kernel: Kernel, wanted: WantedDriver) -> str:
        if self.has_own_drivers:
            return ""
        variant = _variant(wanted, "-server" if has_package(r".*-server.*", wanted.installed) else "")
        return (
            "Ubuntu's ready-signed module needs nobody at the console. To use it in place of DKMS's: `sudo apt-get "
            f"install linux-modules-nvidia-{variant}-{kernel.line or kernel.release} nvidia-dkms-{variant}-`."
        )

    def repository(self, *, in_wsl: bool = False) -> str:
        # WSL's own repository holds no driver packages, so nothing can pull one in.
        return "wsl-ubuntu" if in_wsl else self.system.repository


def _variant(wanted: WantedDriver, server: str) -> str:
    """Return the end of a driver package's name, such as "580-server-open"."""
    flavour = "-open" if wanted.is_open else ""
    return f"{wanted.branch}{server}{flavour}"
