"""Classify messages about a library, by which library it is and by what the text lists of its files."""

import posixpath
import re

from cudafix.explain.linking import system_library
from cudafix.explain.paste import Match, Paste
from cudafix.model.libraries import (
    COMPONENTS,
    driver_version_in,
    family,
    is_driver_library,
    is_gpu_dll,
    is_gpu_library,
    is_graphics_library,
    stem,
    suffix,
)
from cudafix.model.versions import major, numbers

# The packages whose major version is that of their library's soname.
_PACKAGED = {f"lib{name}": COMPONENTS[name].wheel for name in ("cudnn", "cublas", "cudart", "cufft")}
_TORCH_LIBRARY = re.compile(r"lib(torch_cuda\w{0,8}|c10_cuda)\.so")


def _is_of_gpu_stack(match: Match) -> bool:
    name = match.library_name
    if is_gpu_library(name) or is_gpu_dll(name):
        return True
    return is_graphics_library(name) and "nvidia" in match.values.path


# -- A library that the loader did not find


def not_found(match: Match, paste: Paste) -> Match | None:
    """Classify "cannot open shared object file", and Windows' words for it."""
    name = match.library_name
    if _TORCH_LIBRARY.fullmatch(name):
        return match.as_kind("torch-library-not-found")
    if not _is_of_gpu_stack(match):
        return system_library(match, paste)
    if "nvinfer" in name and _is_from_tensorflow(paste):
        return match.as_kind("tensorrt-absent")
    if "cupti" in name and paste.has("gpu-works"):
        return match.as_kind("profiler-absent")
    if _another_message_says_more(name, paste):
        return None

    listed = _listed_under_its_name(match, paste)
    if listed:
        return listed
    if is_driver_library(name) or name.lower() in ("nvcuda.dll", "nvml.dll"):
        return _driver_library_not_found(match, paste)
    return _listed_under_another_name(match, paste) or _toolkit_library_not_found(match, paste)


def _is_from_tensorflow(paste: Paste) -> bool:
    has_its_words = any("load dynamic library" in match.text for match in paste.of("not-found"))
    return has_its_words or paste.has("in-tensorflow", "tensorrt-absent", "cpu-instructions")


def _another_message_says_more(name: str, paste: Paste) -> bool:
    if name == "libcudart.so" and paste.has("runtime-found-later"):
        return True
    if name == "libcuda.so" and paste.has("no-driver", "toolkit-library-not-found"):
        return True  # those messages contain this name
    flaws = paste.of("link-loop", "library-unreadable", "library-damaged", "wrong-class")
    return any(stem(flaw.library_name) == stem(name) for flaw in flaws)


def _listed_under_its_name(match: Match, paste: Paste) -> Match | None:
    row = paste.files.get(match.library_name)
    if not row:
        return None
    target = _dangling_target(row, paste.files)
    if target:
        return match.as_kind("link-leads-nowhere", f"The text lists a symlink to {target}, and no such file.")
    if row.kind == "cached":  # the loader's cache may list a file that is gone
        return None
    return match.as_kind("not-on-path", f'The text lists it: "{row.text}".', folder=posixpath.dirname(row.values.path))


def _dangling_target(row: Match, listed: dict[str, Match]) -> str:
    """Follow a listed symlink to a target that the listing lacks. Return "" if the listing cannot tell."""
    for _ in listed:  # a chain of more steps would be a loop
        target = row.values.target
        if target in listed:
            row = listed[target]
            continue
        # A listing that shows another file of that library would also have shown this one.
        files = [name for name, other in listed.items() if other.values.type == "-"]
        shows_the_library = any(stem(name) == stem(target) for name in files)
        return target if shows_the_library and "/" not in target else ""
    return ""


def _driver_library_not_found(match: Match, paste: Paste) -> Match | None:
    name = match.library_name
    if name in ("libcuda.so", "libnvidia-ml.so"):
        return match.as_kind("libcuda-link-missing")
    if driver_version_in(name):  # only the driver's own libraries ask for these
        return match.as_kind("driver-part-not-found")
    if paste.has("container-hook-lacks-driver"):
        return None
    return match.as_kind("driver-library-unseen" if paste.driver_answers else "driver-library-not-found")


def _listed_under_another_name(match: Match, paste: Paste) -> Match | None:
    name = match.library_name
    for other in paste.files:
        if other.startswith(f"{name}."):
            return match.as_kind("soname-link-missing", f"The text lists {other}, and no {name}.")
    others = [other for other in paste.files if family(other) == family(name) and suffix(other)]
    if others and suffix(name) and all(major(suffix(other)) != major(suffix(name)) for other in others):
        note = f"The text lists {others[0]}, which is of another major release and cannot stand in for it."
        return match.as_kind("other-cudnn-major" if "cudnn" in name else "other-major", note)
    return None


def _toolkit_library_not_found(match: Match, paste: Paste) -> Match:
    if _lacks_driver(paste) and not paste.driver_answers:
        return match.as_kind("not-found-without-driver")
    if _is_only_tensorflow_probing(match.library_name, paste):
        return match.as_kind("bystander-lacks-runtime")
    return _listed_as_a_package(match, paste) or match


def _lacks_driver(paste: Paste) -> bool:
    missing = {match.library_name.lower() for match in paste.of("not-found")}
    if paste.has("no-driver") or missing & {"libcuda.so.1", "nvcuda.dll"}:
        return True
    return paste.has("in-tensorflow") and paste.has("driver-not-running")


def _is_only_tensorflow_probing(name: str, paste: Paste) -> bool:
    """Recognise the warning that TensorFlow prints when a PyTorch program merely imports it."""
    if "cudart" not in name or not (paste.has("runtime-optional") and paste.has("in-torch")):
        return False
    for other in paste.of("not-found"):
        matters = _is_of_gpu_stack(other) and "nvinfer" not in other.library_name
        if matters and (other.library_name != name or "ImportError" in other.text):
            return False
    return True


def _listed_as_a_package(match: Match, paste: Paste) -> Match | None:
    name = match.library_name
    product = next((product for start, product in _PACKAGED.items() if name.startswith(start)), "")
    if not product or not suffix(name):
        return None
    package_name = re.compile(rf"(nvidia-)?{product}(-cu\d\d)?")
    packages = [package for package in paste.snapshot.packages if package_name.fullmatch(package.name)]
    for package in packages:
        if major(package.version) == major(suffix(name)):
            return match.as_kind("packaged-off-path", f"The text lists {package.name} {package.version}, which has it.")
    if packages and product == "cudnn":
        note = f"The text lists {packages[0].name} {packages[0].version}, which cannot stand in for it."
        return match.as_kind("other-cudnn-major", note)
    return None


# -- A library that is there, and flawed


def about_a_dll(match: Match, _: Paste) -> Match:
    """Classify Windows' refusal to load a DLL, by whose DLL it is."""
    name = match.library_name
    if _is_of_gpu_stack(match) or re.search("cuda|nvrtc", name):
        return match
    if re.match("(lib)?torch(audio|vision)", name):
        return match.as_kind("torch-symbol")
    return match.as_kind("other-library")


def about_a_file(match: Match, paste: Paste) -> Match | None:
    """Classify a complaint of ldconfig or the loader, which they make of any library in the same words."""
    name, path = match.library_name, match.values.path
    if not name:
        return match
    is_from_wsl = "/wsl/" in path or (path == "libcuda.so.1" and paste.has("on-wsl", "says-wsl"))
    if match.kind == "not-symlink" and is_from_wsl:
        return match.as_kind("wsl-not-symlink")
    if match.kind == "version-not-found" and not path:  # the file that was found goes unnamed
        return match if _is_of_gpu_stack(match) else None

    kind = match.kind
    if not _is_of_gpu_stack(match):
        kind = "other-library"
    elif kind == "ldconfig-cannot-stat" and _failed_to_load(name, paste):
        kind = "link-broken"
    elif kind == "library-damaged" and is_driver_library(name):
        kind = "driver-library-damaged"
    return match.as_kind(kind, library=name)


def _failed_to_load(name: str, paste: Paste) -> bool:
    """Tell whether a flaw in this file, which alone is a warning, is what stopped the program."""
    if is_driver_library(name) and paste.has("no-driver", "smi-lacks-nvml", "insufficient-driver"):
        return True
    return any(stem(match.library_name) == stem(name) for match in paste.of("not-found"))


# -- Rows of listings that show a fault by themselves


def ls_row(match: Match, paste: Paste) -> Match | None:
    """Classify a row of `ls -l`."""
    name, target = match.library_name, posixpath.basename(match.values.target)
    match = match.as_kind(match.kind, library=name)
    if match.values.type == "-":
        return _regular_file(match, paste)
    if stem(target) != stem(name):
        return None
    if is_driver_library(name):
        return _driver_symlink(match, target, paste)
    if suffix(name) and suffix(target) and major(suffix(name)) != major(suffix(target)):
        return match.as_kind("link-across-majors", target=target)
    return None


def _regular_file(match: Match, paste: Paste) -> Match | None:
    """Report an empty file, or a copy where a symlink belongs."""
    name = match.library_name
    if match.values.size == "0":
        if not _failed_to_load(name, paste):
            return match.as_kind("library-empty")
        return match.as_kind("driver-library-damaged" if is_driver_library(name) else "library-damaged")
    if not suffix(name).isdecimal() or paste.has("on-wsl") or is_driver_library(name):
        return None
    for other, row in paste.files.items():
        if row.values.type == "-" and other.startswith(f"{name}."):
            return match.as_kind("copy-listed", target=other)
    return None


def _driver_symlink(match: Match, target: str, paste: Paste) -> Match | None:
    """Report a symlink to a library of another version than the loaded kernel module."""
    loaded, linked = paste.snapshot.driver.loaded.value, driver_version_in(target)
    # A container's /proc shows its host's version, and a compat package has a version of its own.
    if not loaded or not linked or paste.mentions_compat or paste.has("gpu-works"):
        return None
    if major(loaded) != major(linked):
        return match.as_kind("link-to-other-driver", target=target)
    if numbers(loaded)[:2] != numbers(linked)[:2]:
        return match.as_kind("packages-of-other-driver", module_version=loaded, library_version=linked)
    return None


def ldd_row(match: Match, _: Paste) -> Match | None:
    """Classify a row of ldd's output."""
    if match.library_name == "libcuda.so.1" and "/stubs/" in match.values.path:
        return match.as_kind("stub-loaded")
    return None
