"""Give each message the kind that its values and the rest of the text make it: error 38, Xid 79, a missing libcuda.

A classifier takes a message and the whole paste. It returns the message, perhaps as another kind, or None if the
message means nothing here.
"""

import posixpath
import re
from collections.abc import Callable

from cudafix.explain import error_numbers, libraries, linking
from cudafix.explain.paste import Match, Paste
from cudafix.explain.rule_queries import may_crash_numba
from cudafix.model.versions import major, numbers

Classifier = Callable[[Match, Paste], Match | None]

_LEAST_FREE_BYTES = 100 << 20  # cuDNN does not start in less
_IN_CAFFES_BUILD = {
    "compiler-too-new": "caffe-compiler",
    "cudnn-mismatch": "caffe-cudnn",
    "nvcc-arch-dropped": "caffe-arch-dropped",
    "python-header-missing": "caffe-python",
}


def classified(paste: Paste) -> list[Match]:
    """Return the paste's messages with their final kinds, without those that mean nothing here."""
    results = []
    for match in paste.matches:
        classifier = _CLASSIFIERS.get(match.kind)
        result = classifier(match, paste) if classifier else match
        if result and result.kind in _IN_CAFFES_BUILD and paste.has("in-caffe-build"):
            result = _in_caffes_build(result)
        if result:
            results.append(result)
    return results


# -- The driver


def _kernel_module(match: Match, _: Paste) -> Match | None:
    """Tell the GPU's own modules from others, and nvidia_uvm from the main one."""
    name = match.values.name or posixpath.basename(match.values.file)
    is_gpu_module = name.startswith("nvidia") and not re.search("peermem|fs|fb", name)
    if not is_gpu_module:
        return match.as_kind("other-module", name=name) if match.kind == "module-rejected" else None
    if "uvm" in name and match.kind in ("module-not-found", "module-for-other-kernel"):
        return match.as_kind("uvm-missing", name=name)
    return match.as_kind(match.kind, name=name)


def _dkms_built(match: Match, paste: Paste) -> Match | None:
    running = paste.snapshot.system.kernel.value
    if running and running not in paste.kernels_with_module:
        return match.as_kind("built-for-other-kernel", kernel=running)
    return None


def _driver_package(match: Match, paste: Paste) -> Match | None:
    return match.as_kind("linux-driver-in-wsl") if paste.has("on-wsl") else None


def _driver_library_package(match: Match, paste: Paste) -> Match | None:
    """Report the package if none that is listed has the loaded module's version."""
    loaded = paste.snapshot.driver.loaded.value
    listed = [numbers(row.values.library_version) for row in paste.of(match.kind)]
    if loaded and numbers(loaded) not in listed:
        return match.as_kind("packages-of-other-driver", module_version=loaded)
    return None


def _smi_table(match: Match, _: Paste) -> Match | None:
    if numbers(match.values.version) != numbers(match.values.driver):
        return match.as_kind("smi-own-version")
    return None


def _version_mismatch(match: Match, paste: Paste) -> Match:
    """Allow for a compat folder only while nothing but libcuda disagrees, since it holds no NVML."""
    only_libcuda = all("DSO" in each.text for each in paste.of("version-mismatch"))
    if only_libcuda and paste.mentions_compat:
        return match.as_kind("driver-combination")
    return match


# -- Environment variables


def _visible_devices(match: Match, _: Paste) -> Match | None:
    devices = match.values.devices.strip("\"'")
    return match.as_kind("variable-hides") if devices in ("", "-1", "NoDevFiles") else None


def _library_path(match: Match, _: Paste) -> Match | None:
    return match.as_kind("stubs-on-path") if re.search(r"/stubs/?(:|$)", match.values.folders) else None


# -- Builds


def _capability_range(match: Match, _: Paste) -> Match | None:
    """Check PyTorch's warning, which it also prints for a later minor of a capability that it supports."""
    values = match.values
    if not values.sm:
        return None
    capability = divmod(values.sm, 10)
    fits = numbers(values.lowest) <= capability and capability[0] <= major(values.highest)
    return match.as_kind("capability-same-major" if fits else "capability-unsupported")


def _no_wheel(match: Match, paste: Paste) -> Match | None:
    if paste.is_windows or paste.is_macos or paste.has("on-arm"):
        return match.as_kind("platform-unsupported")
    return None


def _provider_absent(match: Match, paste: Paste) -> Match:
    if paste.snapshot.wheel("onnxruntime") and paste.snapshot.wheel("onnxruntime-gpu"):
        return match.as_kind("provider-overwritten")
    return match


def _cpu_build(match: Match, paste: Paste) -> Match:
    return match.as_kind("cuda-on-macos") if paste.is_macos else match


def _nvcc_arch(match: Match, paste: Paste) -> Match:
    """Tell an architecture that the toolkit has dropped from one that it predates."""
    toolkit = paste.matrix.cuda_release(paste.toolkit) if paste.toolkit else None
    sm = match.values.sm
    is_before_toolkit = toolkit is not None and sm < min(toolkit.sms)
    if sm > 0 and (is_before_toolkit or not paste.matrix.gpu_has_feature("may-postdate-nvcc", sm)):
        return match.as_kind("nvcc-arch-dropped")
    return match


def _no_gpu_in_framework(match: Match, paste: Paste) -> Match:
    """Single out TensorFlow's GPU builds, which hide the GPU if one library does not load."""
    if paste.framework_of(match) != "tensorflow":
        return match
    build = next((each for each in paste.snapshot.workloads if each.name == "tensorflow"), None)
    if build and build.cuda.value:
        return match.as_kind("no-gpu-in-tensorflow")
    # With the build unknown: TensorFlow 2 for Linux is always a GPU build.
    if build and (build.cuda.is_absent or not paste.matrix.has_feature("tensorflow", "gpu-by-default", build.version)):
        return match
    if paste.is_windows or paste.is_macos:
        return match
    return match.as_kind("no-gpu-in-tensorflow")


def _numba_driver_call(match: Match, paste: Paste) -> Match | None:
    """Read a crash inside Numba's call to the driver as the known one, unless the stated driver is not affected."""
    if paste.has("crashed") and may_crash_numba(paste):
        return match.as_kind("numba-crash")
    return None


def _in_caffes_build(match: Match) -> Match:
    """Give a compiler's message the kind whose advice names Caffe's settings."""
    is_of_running = match.kind == "cudnn-mismatch" and not re.search("declared|undefined|arguments", match.text)
    return match if is_of_running else match.as_kind(_IN_CAFFES_BUILD[match.kind])


# -- Memory


def _memory_left(match: Match, _: Paste) -> Match | None:
    free = re.match(r"\d+(?= ?bytes)", match.values.size)
    if free and int(free[0]) < _LEAST_FREE_BYTES:
        return match.as_kind("out-of-memory")
    return None


def _out_of_memory(match: Match, paste: Paste) -> Match | None:
    """Drop cuBLAS's complaint after a failed assert, when it blames memory for the handle that it cannot make."""
    if "ALLOC_FAILED" in match.text and paste.has("program-fault"):
        return None
    return match


def _no_cublas_handle(match: Match, paste: Paste) -> Match | None:
    """Read it as a missing device unless memory is full: Caffe says the same of both."""
    if paste.has("cudnn-handle-failed", "out-of-memory"):
        return None
    return match.as_kind("no-device")


_CLASSIFIERS: dict[str, Classifier] = {
    "capability-range": _capability_range,
    "cpu-build": _cpu_build,
    "cpu-jax": _cpu_build,
    "dkms-built": _dkms_built,
    "dll-damaged": libraries.about_a_dll,
    "dll-dependency-missing": libraries.about_a_dll,
    "dll-procedure-missing": libraries.about_a_dll,
    "driver-error-number": error_numbers.cuda_error,
    "driver-library-package": _driver_library_package,
    "driver-package": _driver_package,
    "error-number": error_numbers.cuda_error,
    "ldconfig-cannot-stat": libraries.about_a_file,
    "library-damaged": libraries.about_a_file,
    "library-path": _library_path,
    "library-unreadable": libraries.about_a_file,
    "link-broken": libraries.about_a_file,
    "link-loop": libraries.about_a_file,
    "listed": libraries.ls_row,
    "memory-left": _memory_left,
    "module-for-other-kernel": _kernel_module,
    "module-not-found": _kernel_module,
    "module-not-permitted": _kernel_module,
    "module-rejected": _kernel_module,
    "newer-ptx": linking.newer_ptx,
    "no-cublas-handle": _no_cublas_handle,
    "no-gpu-in-framework": _no_gpu_in_framework,
    "no-kernel-image": linking.no_kernel_image,
    "no-wheel": _no_wheel,
    "not-found": libraries.not_found,
    "not-symlink": libraries.about_a_file,
    "numba-driver-call": _numba_driver_call,
    "nvcc-arch": _nvcc_arch,
    "nvml-error-number": error_numbers.nvml_error,
    "out-of-memory": _out_of_memory,
    "provider-absent": _provider_absent,
    "resolved": libraries.ldd_row,
    "smi-table": _smi_table,
    "symbol-version": linking.symbol_version,
    "undefined-symbol": linking.undefined_symbol,
    "version-mismatch": _version_mismatch,
    "version-not-found": libraries.about_a_file,
    "visible-devices": _visible_devices,
    "wrong-class": libraries.about_a_file,
    "xid": error_numbers.xid,
}
