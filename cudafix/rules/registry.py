"""The list of every rule, for every platform."""

from collections.abc import Callable, Iterable
from importlib import import_module

from cudafix.model.findings import Finding
from cudafix.model.snapshot import Skip
from cudafix.model.wording import count
from cudafix.rules import unfinished
from cudafix.rules.context import CheckContext, Rule
from cudafix.rules.driver import (
    access,
    age,
    cards,
    compat,
    containers,
    dkms,
    guests,
    health,
    loading,
    presence,
    repositories,
    shared_memory,
    signing,
    support,
    versions,
)
from cudafix.rules.libraries import (
    cache,
    corrupt,
    cudnn,
    links,
    lost_files,
    missing,
    own_binaries,
    preloading,
    running,
    shadowing,
    symbol_versions,
    symbols,
    toolkit_link,
)
from cudafix.rules.libraries.library_dirs import unread
from cudafix.rules.packages import (
    absent_requirements,
    architectures,
    backends,
    caps,
    conflicts,
    gpu_support,
    imports,
    kernels,
    known_bad,
    numpy_builds,
    placeholders,
    torch_addons,
)
from cudafix.rules.platforms import PlatformName
from cudafix.rules.toolchain import headers, jit, libdevice, nvcc

Judge = Callable[[CheckContext], Iterable[Finding | Skip]]

_LINUX: tuple[PlatformName, ...] = ("linux",)


def _everywhere(judge: Judge, *ids: str, needs_files: bool = True) -> Rule:
    return Rule(ids, judge, needs_files=needs_files)


def _linux(judge: Judge, *ids: str) -> Rule:
    return Rule(ids, judge, _LINUX)


def _linux_hardware(judge: Judge, *ids: str, needs_files: bool = True) -> Rule:
    return Rule(ids, _unless_stated(judge), _LINUX, needs_files)


def _unless_stated(judge: Judge) -> Judge:
    """Wrap a rule about the hardware at hand, which --gpu and --driver set aside."""

    def judge_unless_stated(context: CheckContext) -> Iterable[Finding | Skip]:
        return () if context.snapshot.hardware_is_stated else judge(context)

    return judge_unless_stated


def _imported(location: str) -> Judge:
    """Import "module:function". Rules that few machines need are loaded this way, when they run."""
    module, function = location.split(":")
    judge: Judge = getattr(import_module(f"cudafix.rules.{module}"), function)
    return judge


def _windows(location: str, *ids: str) -> Rule:
    return Rule(ids, lambda context: _imported(location)(context), ("windows",))


def _linux_caffe(location: str, *ids: str) -> Rule:
    def judge(context: CheckContext) -> Iterable[Finding | Skip]:
        return _imported(location)(context) if context.snapshot.building.caffe else ()

    return Rule(ids, judge, _LINUX)


def _unreadable_library_skips(context: CheckContext) -> Iterable[Skip]:
    """Skip what cannot be checked with another loader than glibc's, or with libraries that cannot be read."""
    if not context.snapshot.system.loader.is_glibc:
        yield Skip("library.missing", "this system's loader is musl's, and cudafix models only glibc's")
    errors = unread(context)
    if errors:
        more = f", and {count(len(errors) - 1, 'other path')}" if len(errors) > 1 else ""
        yield from (Skip(fault, f"{errors[0]}{more}") for fault in ("link.dangling", "library.corrupt"))


def _stated_hardware_skips(context: CheckContext) -> Iterable[Skip]:
    if context.snapshot.hardware_is_stated:
        reason = "with --gpu or --driver, this machine's devices and kernel module are not judged"
        for fault in ("gpu.absent", "driver.missing", "driver.not-loaded", "driver.next-boot"):
            yield Skip(fault, reason)
        if "CUDA_VISIBLE_DEVICES" in context.snapshot.variables:
            yield Skip("gpu.hidden", reason)


# Causes come before what they may cause: among findings of one severity, this is the order shown.
RULES = (
    _everywhere(unfinished.unfinished_findings, "run.unfinished"),
    _linux(_unreadable_library_skips, "library.missing"),
    # The GPU and its driver
    _linux(_stated_hardware_skips, "gpu.absent"),
    _windows("caffe.windows:without_a_device_findings", "caffe.gpu-build-without-gpu"),
    _windows(
        "driver.device_manager:device_findings",
        "gpu.absent",
        "gpu.switched-off",
        "driver.missing",
        "gpu.device-problem",
    ),
    _linux_hardware(health.fell_off_findings, "gpu.fell-off-bus"),
    _linux_hardware(presence.switched_off_findings, "gpu.switched-off"),
    _linux_hardware(containers.not_passed_findings, "container.gpu-not-passed"),
    _linux_hardware(presence.absent_findings, "gpu.absent"),
    _linux_hardware(presence.served_findings, "driver.not-for-host"),
    _linux_hardware(guests.linux_driver_findings, "wsl.linux-driver-installed", "driver.desktop-on-jetson"),
    _linux_hardware(guests.guest_driver_findings, "driver.missing", "library.not-on-path"),
    _linux_hardware(containers.driver_in_image_findings, "container.driver-in-image", "driver.version-mismatch"),
    _linux_hardware(containers.access_lost_findings, "container.gpu-access-lost"),
    _linux_hardware(support.missing_driver_findings, "driver.missing"),
    _linux_hardware(
        support.unsupported_findings, "driver.gpu-unsupported", "driver.open-module-required", needs_files=False
    ),
    _everywhere(support.stated_driver_findings, "driver.gpu-unsupported"),
    _linux_hardware(support.display_card_findings, "driver.gpu-unsupported", needs_files=False),
    _linux_hardware(dkms.not_built_findings, "driver.module-not-built"),
    _linux_hardware(versions.mismatch_findings, "driver.version-mismatch"),
    _linux_hardware(signing.secure_boot_findings, "driver.secure-boot"),
    _linux_hardware(loading.held_findings, "driver.nouveau", "gpu.passed-through"),
    _linux_hardware(health.init_failed_findings, "driver.init-failed"),
    _linux_hardware(loading.not_loaded_findings, "driver.not-loaded"),
    _linux_hardware(cards.not_driven_findings, "gpu.not-driven"),
    _linux_hardware(support.libcuda_findings, "library.missing"),
    _linux(compat.compat_findings, "driver.compat-misused"),
    _linux_hardware(access.permission_findings, "driver.device-permissions"),
    _linux_hardware(access.uvm_findings, "driver.uvm-unavailable"),
    _linux_hardware(access.fabric_findings, "driver.fabric-manager"),
    _linux_hardware(cards.mig_findings, "gpu.mig-unconfigured"),
    _everywhere(_unless_stated(cards.licence_findings), "gpu.unlicensed"),
    _everywhere(_unless_stated(access.hidden_findings), "gpu.hidden"),
    _linux_hardware(dkms.next_boot_findings, "driver.next-boot"),
    _linux_hardware(versions.mixed_findings, "driver.mixed-install"),
    _linux_hardware(health.xid_findings, "gpu.xid"),
    _everywhere(_unless_stated(health.memory_findings), "gpu.out-of-memory"),
    _linux_hardware(containers.host_findings, "container.gpu-not-passed"),
    _linux_hardware(shared_memory.shared_memory_findings, "container.shm-too-small"),
    _linux(repositories.repository_findings, "repo.broken"),
    # Symlinks and library files
    _linux(shadowing.stub_findings, "driver.stub-loaded"),
    _linux(toolkit_link.toolkit_link_findings, "link.dangling"),
    _linux(links.link_findings, "link.not-symlink", "link.dangling", "link.missing", "link.wrong-target"),
    _linux(corrupt.corrupt_findings, "library.corrupt"),
    _linux(cache.cache_findings, "library.cache-stale"),
    # Frameworks and their packages
    _everywhere(imports.import_findings, "library.missing", "library.corrupt", "framework.package-conflict"),
    _everywhere(gpu_support.platform_findings, "framework.platform-unsupported", needs_files=False),
    _everywhere(conflicts.rival_findings, "framework.package-conflict", needs_files=False),
    _everywhere(gpu_support.cpu_only_findings, "framework.cpu-only", needs_files=False),
    _linux(backends.backend_findings, "framework.cpu-only", "driver.too-old"),
    _everywhere(architectures.architecture_findings, "gpu.arch-unsupported", needs_files=False),
    _everywhere(kernels.kernel_findings, "gpu.arch-unsupported", "driver.too-old", "driver.minor-compatibility"),
    _linux(symbol_versions.version_findings, "library.version-too-old"),
    _linux(symbols.symbol_findings, "library.symbol-missing", "framework.package-conflict", "library.shadowed"),
    _everywhere(conflicts.shared_file_findings, "framework.package-conflict"),
    _windows("libraries.dll_imports:import_findings", "framework.package-conflict", "library.symbol-missing"),
    _everywhere(torch_addons.companion_findings, "framework.package-conflict", needs_files=False),
    _everywhere(placeholders.placeholder_findings, "framework.package-conflict", needs_files=False),
    _everywhere(torch_addons.pin_findings, "framework.package-conflict", needs_files=False),
    _linux(absent_requirements.triton_findings, "framework.package-conflict"),
    _linux(absent_requirements.absent_requirement_skips, "framework.package-conflict"),
    _everywhere(numpy_builds.numpy_findings, "framework.package-conflict", needs_files=False),
    _everywhere(caps.cap_findings, "framework.package-conflict", needs_files=False),
    _everywhere(known_bad.known_bad_findings, "framework.known-bad", needs_files=False),
    _linux(cudnn.cudnn_findings, "cudnn.version-mismatch", "gpu.arch-unsupported"),
    # What compiles
    _linux_caffe(
        "caffe.build:caffe_findings",
        "caffe.gpu-build-without-gpu",
        "framework.cpu-only",
        "toolkit.missing",
        "gpu.arch-unsupported",
        "cudnn.version-mismatch",
        "toolkit.compiler-unsupported",
        "library.missing",
    ),
    _linux_caffe(
        "caffe.compiling:compiling_findings",
        "caffe.dependency-missing",
        "caffe.misconfigured",
        "caffe.source-outdated",
        "caffe.python-unfit",
        "caffe.not-rebuilt",
    ),
    _linux(headers.mixed_wheel_findings, "toolkit.version-mismatch"),
    _linux(headers.glibc_findings, "toolkit.glibc-unsupported"),
    _everywhere(
        nvcc.toolchain_findings,
        "toolkit.missing",
        "toolkit.version-mismatch",
        "toolkit.compiler-unsupported",
        "gpu.arch-unsupported",
        needs_files=False,
    ),
    _linux(jit.missing_tool_findings, "toolkit.headers-missing"),
    _linux(jit.missing_nvcc_findings, "toolkit.missing"),
    _linux(jit.unlinkable_findings, "link.missing", "library.missing"),
    _everywhere(libdevice.libdevice_findings, "toolkit.libdevice-missing"),
    # What the frameworks load
    _linux(preloading.preloading_findings, "library.not-on-path"),
    _everywhere(age.too_old_findings, "driver.too-old", "driver.minor-compatibility", needs_files=False),
    _linux(nvcc.too_new_findings, "driver.too-old"),
    _windows(
        "caffe.windows:configuration_findings",
        "caffe.gpu-build-without-gpu",
        "gpu.arch-unsupported",
        "cudnn.version-mismatch",
        "toolkit.missing",
    ),
    _windows("caffe.windows:stale_build_findings", "caffe.not-rebuilt"),
    _linux(missing.missing_findings, "library.not-on-path", "library.missing", "library.unreadable"),
    _linux(lost_files.lost_file_findings, "library.missing"),
    _linux(own_binaries.import_order_skips, "library.not-on-path"),
    _linux(own_binaries.optional_binary_skips, "library.missing"),
    _windows(
        "libraries.dlls:library_findings",
        "library.corrupt",
        "library.wrong-architecture",
        "library.not-on-path",
        "library.missing",
    ),
    _linux(shadowing.shadowed_findings, "library.shadowed"),
    _windows("libraries.dll_versions:version_findings", "library.shadowed", "cudnn.version-mismatch"),
    _linux(running.mapped_findings, "library.mapped"),
    _windows("toolchain.msvc:shadowed_toolkit_findings", "toolkit.version-mismatch"),
    _windows("toolchain.msvc:msvc_findings", "toolkit.compiler-unsupported"),
)
