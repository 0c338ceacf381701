"""Stand-ins for further packages and programs on a Linux machine, laid out as the real wheels and trees are."""

import struct

from tests.support.compiling import compiled, program, shared_object
from tests.support.machines.linux import SONAMES

FROM_VOLTA = "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
WHEEL_FOLDERS = ("cuda_runtime", "cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn")


def equip(machine, *gpus, driver="570.133.07", python="3.11"):
    machine.gpus(*gpus)
    machine.driver(driver)
    if python:
        machine.venv(python)
    return machine


def kernel_bundle(targets, isa="8.0", payload=8):
    """One source file's GPU code, laid out as nvcc does."""
    entries = b""
    for name in targets.split():
        kind, _, capability = name.partition("_")
        major, minor = map(int, isa.split(".")) if kind == "compute" else (1, 8)
        flags = {"a": 0x100011, "f": 0x200011}.get(name[-1], 0x11)
        fields = ({"compute": 1, "sm": 2, "lto": 8}[kind], 0x101, 64, payload, minor, major)
        entries += struct.pack("<HHIQ8xHHI8xQ16x", *fields, int(capability.rstrip("af")), flags) + bytes(payload)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def with_kernels(soname, needs, targets, note="", padding=0):
    """A library with GPU code: one bundle for these targets, or else the bytes given."""
    bundle = targets if isinstance(targets, bytes) else kernel_bundle(targets)
    source = f'const char code[] __attribute__((section(".nv_fatbin"))) = {{{",".join(map(str, bundle))}}};'
    source += f'const char note[] = "\\0{note}"; char padding[{padding + 1}] = {{1}};'
    libraries = (str(shared_object(name)) for name in needs)
    return compiled(source, "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname={soname}", "-Wl,--no-as-needed", *libraries)


def nvcc_wheel(machine, major=12):
    name, folder = (f"nvidia-cuda-nvcc-cu{major}", "cuda_nvcc") if major < 13 else ("nvidia-cuda-nvcc", f"cu{major}")
    machine.wheel(name, f"{major}.6.77", {f"nvidia/{folder}/nvvm/libdevice/libdevice.10.bc": "BC"})


def tensorflow_on_wheels(machine, version="2.21.0", cudnn="9.10.2.21", *, libdevice=True):
    folders, _ = machine.nvidia_wheels("12.6.77", cudnn)
    machine.tensorflow(version, "12.5", "9", "60, 70, 80, 89, 90", ":".join(f"$ORIGIN/../{f}" for f in folders))
    if libdevice:
        nvcc_wheel(machine)


def jax(machine, version="0.6.2", major=12, cudnn="9.8", plugin=""):
    """With no `major`, no plugin."""
    machine.wheel("jaxlib", version, {"jaxlib/version.py": ""})
    if major:
        rpath = ":".join(f"$ORIGIN/../nvidia/{folder}/lib" for folder in WHEEL_FOLDERS)
        files = {f"jax_cuda{major}_plugin/_versions.so": shared_object("_versions.so", rpath=rpath)}
        pins = [f'nvidia-cudnn-cu{major}<10.0,>={cudnn}; extra == "with-cuda"']
        machine.wheel(f"jax-cuda{major}-plugin", plugin or version, files, pins)


def onnxruntime(machine, version="1.22.0", major=12, cudnn=9, targets="sm_60 sm_70 sm_80 sm_90", preloads=True):
    """With no `major`, the CPU wheel."""
    name = "onnxruntime-gpu" if major else "onnxruntime"
    files = {
        "onnxruntime/__init__.py": "def preload_dlls(): ..." if preloads else "",
        "onnxruntime/capi/build_and_package_info.py": f"package_name = '{name}'\n",
        "onnxruntime/capi/onnxruntime_pybind11_state.so": shared_object("state.so"),
    }
    if major:
        needs = [*(f"lib{part}.so.{SONAMES[major][part]}" for part in ("cudart", "cublas")), f"libcudnn.so.{cudnn}"]
        files["onnxruntime/capi/libonnxruntime_providers_cuda.so"] = with_kernels("provider.so", needs, targets)
    machine.wheel(name, version, files)


def cupy(machine, version="14.2.0", major=12):
    files = {
        "cupy/.data/_wheel.json": f'{{"cuda": "{major}.x", "packaging": "pip"}}',
        f"cupy_backends/cuda/api/runtime.{machine.python_tag}-x86_64-linux-gnu.so": shared_object("runtime.so"),
    }
    machine.wheel(f"cupy-cuda{major}x", version, files, ["cuda-pathfinder==1.*"] if version >= "14" else [])


def nvrtc_wheel(machine, cuda="12.6.77"):
    soname = f"libnvrtc.so.{'11.2' if cuda.startswith('11') else cuda[:2]}"
    machine.wheel(f"nvidia-cuda-nvrtc-cu{cuda[:2]}", cuda, {f"nvidia/cuda_nvrtc/lib/{soname}": shared_object(soname)})


def gcc(machine, version, default=True):
    for tool in ("gcc", "g++"):
        machine.place(f"/usr/bin/x86_64-linux-gnu-{tool}-{version}", program())
        machine.link(f"/usr/bin/{tool}-{version}", f"x86_64-linux-gnu-{tool}-{version}")
        if default:
            machine.link(f"/usr/bin/{tool}", f"{tool}-{version}")


def cudnn_header(machine, version, folder="/usr/include"):
    names = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=True)
    machine.write(f"{folder}/cudnn.h", "".join(f"#define CUDNN_{name} {number}\n" for name, number in names))


def caffe(machine, config="", *, file="Makefile.config", linked=None, targets="sm_75", version="1 0 0"):
    """A source tree; built, if `linked` says to what."""
    numbers = zip(("MAJOR", "MINOR", "REVISION"), version.split(), strict=True)
    machine.write("/opt/caffe/Makefile", "".join(f"DYNAMIC_VERSION_{name} := {n}\n" for name, n in numbers))
    machine.write("/opt/caffe/include/caffe/caffe.hpp", "")
    machine.write(f"/opt/caffe/{file}", config)
    if linked is not None:
        built = with_kernels("libcaffe.so.1.0.0", linked, targets) if linked else shared_object("libcaffe.so.1.0.0")
        machine.place("/opt/caffe/build/lib/libcaffe.so.1.0.0", built)
    if "--caffe" not in machine.flags:
        machine.flags += ["--caffe", "/opt/caffe"]
