"""Find the installed kernels, and the NVIDIA module that each has."""

import os
import posixpath
import re
from contextlib import suppress

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.hardware import DkmsSource, Kernel, Module
from cudafix.model.patterns import regex
from cudafix.model.versions import DRIVER_VERSION
from cudafix.probes.hardware.module_files import read_module
from cudafix.probes.hardware.reading import entry_of, system_program, tail

MODULES = "/lib/modules"

_MODULE = regex(r"nvidia(?:[-_](?:current|open|tesla|legacy|\d+(?:xx)?))*\.ko(?:\.(?:xz|zst|gz))?")
_USUAL_FOLDERS = ("updates/dkms", "updates", "extra", "extra/nvidia", "extramodules", "kernel/drivers/video")
_DKMS_NAME = regex(r"nvidia(?:-(?:current|open|srv|tesla|legacy|\d+(?:xx)?))*")
_BUILD_ERROR = regex(r"(?:error|ERROR):|not found$|No space left on device")


def probe_kernels(host: Host, running: str) -> list[Kernel]:
    """Return the kernels, oldest first.

    A removed kernel may leave its folder behind, so one counts only while it has an image.
    """
    kernels = []
    records = "\n".join(host.names("/var/lib/dpkg/info") if host.names(MODULES) else ())
    metapackages = re.findall(r"^linux-image-([a-z].*)\.list$", records, re.M)
    # Ubuntu's "virtual" brings the generic kernels, and has no modules of its own.
    lines = sorted((re.sub(r"^(extra-)?virtual", "generic", name) for name in metapackages), reverse=True)
    for release in sorted(host.names(MODULES), key=_version_order):
        folder = f"{MODULES}/{release}"
        has_image = any(map(host.exists, (f"/boot/vmlinuz-{release}", f"/boot/Image-{release}", f"{folder}/vmlinuz")))
        if not (has_image or release == running) or not host.exists(f"{folder}/modules.dep"):
            continue
        package = host.text(f"{folder}/pkgbase").strip()
        images = (f"/boot/initrd.img-{release}", f"/boot/initramfs-{package or release}.img", f"/boot/initrd-{release}")
        image = next(filter(host.exists, images), "")
        entry = entry_of(host, image) if image else None
        kernels.append(
            Kernel(
                release=release,
                module=_find_module(host, folder),
                has_headers=host.exists(f"{folder}/build/Makefile"),
                package=package,
                line=next((name for name in lines if _brings(name, release)), ""),
                initramfs=image,
                initramfs_mib=entry.size >> 20 if entry else 0,
                initramfs_written=entry.modified_ns // 10**9 if entry else 0,
            )
        )
    return kernels


def _brings(metapackage: str, release: str) -> bool:
    """Whether a linux-image metapackage installs this release.

    Ubuntu's "generic" and "generic-hwe-22.04" bring 6.8.0-45-generic, and "oem-24.04c" brings 6.14.0-1012-oem.
    Debian's "amd64" brings 6.1.0-25-amd64, and not 6.1.0-25-cloud-amd64.
    """
    flavour = re.sub(r"(-(hwe|lts))?(-\d+\.\d+[a-z]?)?(-edge)?$", "", metapackage, count=1)
    return re.fullmatch(rf".*\d-{re.escape(flavour)}", release) is not None


def read_details(host: Host, module: Module, *, with_flavour: bool) -> None:
    """Fill in a module's version, signer and flavour.

    nvidia.ko unpacks to 60 MB or more. The small modules beside it have its version and signer, and modeset has its
    licence too.
    """
    folder, name = posixpath.split(module.path)
    parts = ["-modeset", "_modeset", ""]
    if not with_flavour:
        parts.insert(0, "-drm")
    for part in parts:
        found = read_module(host, f"{folder}/{name.replace('.ko', part + '.ko')}")
        if found and re.fullmatch(DRIVER_VERSION, found.fields.get("version", "")):
            module.version, module.signer = found.fields["version"], found.signer
            if part != "-drm" and (licence := found.fields.get("license")):
                module.flavour = "closed" if licence == "NVIDIA" else "open"
            return


def module_versions(host: Host, release: str) -> list[str]:
    """Return the version of each NVIDIA module that a kernel's index lists. Debian can hold several branches."""
    folder = f"{MODULES}/{release}"
    paths = [path for path in _indexed(host, folder) if _MODULE.fullmatch(posixpath.basename(path))]
    modules = [Module(path=path) for path in paths if host.exists(path)]
    for module in modules:
        read_details(host, module, with_flavour=False)
    return [module.version for module in modules]


def probe_dkms(host: Host) -> list[DkmsSource]:
    """Return the drivers in DKMS's tree. `dkms status` takes seconds, and cannot run under --root."""
    sources = []
    for name in filter(_DKMS_NAME.fullmatch, host.names("/var/lib/dkms")):
        for version in sorted(host.names(f"/var/lib/dkms/{name}"), key=_version_order):
            folder = f"/var/lib/dkms/{name}/{version}"
            if re.fullmatch(r"\d[\d.]*", version) and host.exists(f"{folder}/source/dkms.conf"):
                sources.append(_with_failure(host, DkmsSource(name=name, version=version), f"{folder}/build/make.log"))
    return sources


def _with_failure(host: Host, source: DkmsSource, log: str) -> DkmsSource:
    """Add to a source what its make.log says of a failed build."""
    heading = host.text(log, 512)
    if not heading:
        return source
    text = tail(host, log, 1 << 18)
    compiler = re.search(r"kernel was built by: \S*?(gcc-\d+)|(gcc-\d+): not found", host.text(log, 1 << 13) + text)
    if compiler:
        name = compiler[1] or compiler[2]
        if not system_program(host, name):
            source.lacks_compiler = name
    lines = (line.strip() for line in text.splitlines())
    errors = [re.sub(r"^/\S*/", "", line)[:200] for line in lines if _BUILD_ERROR.search(line)]
    if errors:  # with none, the build was cut short or is still running
        kernel = re.search(r"for kernel (\S+)", heading)
        source.log = log
        source.failed_for = kernel[1] if kernel else ""
        source.errors = tuple(dict.fromkeys(errors))[:2]
    return source


def _indexed(host: Host, folder: str) -> list[str]:
    """Return the paths of the modules whose lines in a kernel's modules.dep name NVIDIA."""
    lines = host.text(f"{folder}/modules.dep", 1 << 24).splitlines()
    return [posixpath.join(folder, line.partition(":")[0]) for line in lines if "nvidia" in line]


def _find_module(host: Host, folder: str) -> Module | None:
    """Return a kernel's NVIDIA module: the one in modules.dep, or else one that depmod has not indexed."""
    listed = _indexed(host, folder)
    unindexed = (f"{folder}/{usual}/{name}" for usual in _USUAL_FOLDERS for name in host.names(f"{folder}/{usual}"))
    # Debian can hold several branches at once, and an alternative chooses among them.
    chosen = posixpath.basename(host.real("/etc/alternatives/nvidia"))
    listed.sort(key=lambda path: not posixpath.basename(path).startswith(f"nvidia-{chosen}."))
    for paths in (listed, unindexed):
        for path in paths:
            if _MODULE.fullmatch(posixpath.basename(path)) and (entry := entry_of(host, path)) and entry.size:
                beside = host.names(posixpath.dirname(path))
                has_uvm = any("uvm" in name and "nvidia" in name for name in (*listed, *beside))
                module = Module(path=path, is_indexed=paths is listed, has_uvm=has_uvm)
                with suppress(Unknown):  # not its mtime, which a package sets to the day that it was built
                    module.changed = int(host.disk.call(os.stat, host.real(path)).st_ctime)
                return module
    return None


def _version_order(release: str) -> list[tuple[int, str]]:
    """Return a sort key by which 5.15.0-122 comes after 5.15.0-99."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.findall(r"\d{1,18}|[a-z]+", release)]
