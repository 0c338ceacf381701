"""What an interpreter really does, with no help from cudafix. That interpreter runs it, and it prints JSON.

witness.py gpus | frameworks | torch_files | compute FRAMEWORK cuda|cpu
"""

import ctypes
import json
import re
import sys
from importlib import metadata

# The names of the distributions that let each framework use a GPU.
GPU_BUILDS = {
    "torch": r"torch",
    "jax": r"jax-cuda\d+-plugin",
    "cupy": r"cupy(-cuda\d+x)?",
    "tensorflow": r"tensorflow(-gpu)?",
    "onnxruntime": r"onnxruntime-gpu",
    "numba-cuda": r"numba-cuda",
}
# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR, in cuda.h.
CAPABILITY = (75, 76)


def gpus():
    """The compute capability of each GPU that the driver offers."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, value = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []

    def attribute(index, number):
        assert driver.cuDeviceGet(ctypes.byref(device), index) == 0
        assert driver.cuDeviceGetAttribute(ctypes.byref(value), number, device) == 0
        return value.value

    return [[attribute(index, number) for number in CAPABILITY] for index in range(count.value)]


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def installed():
    return {normalised(each.metadata["Name"] or ""): each for each in reversed(list(metadata.distributions()))}


def frameworks():
    names = installed()
    found = [name for name, pattern in GPU_BUILDS.items() if any(re.fullmatch(pattern, each) for each in names)]
    if "torch" in found and not list(names["torch"].locate_file("torch/lib").glob("libtorch_cuda*")):
        found.remove("torch")
    return found


def torch_files():
    """For PyTorch, NVIDIA's wheels and all that they require: the folder that each is in, and its files there."""
    present, found = installed(), {}
    wanted = ["torch", *(name for name in present if name.startswith("nvidia-"))]
    while wanted:
        name = wanted.pop()
        if name in present and name not in found:
            package = present[name]
            files = [str(file) for file in package.files or () if file.parts[0] != ".." and not file.is_absolute()]
            found[name] = [str(package.locate_file("")), files]
            required = [line for line in package.requires or () if "extra" not in line.partition(";")[2]]
            wanted += [normalised(re.match(r"[\w.-]+", line)[0]) for line in required]
    return found


def with_torch(device):
    import torch

    ones = torch.ones(1, 1, 8, 8, device=device)
    assert (ones @ ones).sum().item() == 512
    assert torch.nn.functional.conv2d(ones, ones).item() == 64


def with_jax(device):
    import jax

    ones = jax.device_put(jax.numpy.ones((8, 8)), jax.devices(device)[0])
    assert float((ones @ ones).sum()) == 512


def with_cupy(device):
    import cupy

    if device == "cuda":
        ones = cupy.ones((8, 8), dtype="float32")
        assert float((ones @ ones).sum()) == 512


def with_tensorflow(device):
    import tensorflow

    tensorflow.config.set_soft_device_placement(False)
    kind = "GPU" if device == "cuda" else "CPU"
    with tensorflow.device(f"/{kind}:0"):
        product = tensorflow.ones((8, 8)) @ tensorflow.ones((8, 8))
    assert kind in product.device and product.numpy().sum() == 512


def with_onnxruntime(device):
    import numpy
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    ones = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones(8, "float32"), device, 0)
    assert ones.device_name() == device and ones.numpy().sum() == 8


def with_numba_cuda(device):
    import numpy
    from numba import cuda

    def double(numbers):
        numbers[0] *= 2

    if device == "cuda":
        numbers = cuda.to_device(numpy.ones(1))
        cuda.jit(double)[1, 1](numbers)
        assert numbers.copy_to_host()[0] == 2


def compute(framework, device):
    """Compute, and list the files of NVIDIA's libraries that the process then maps."""
    globals()[f"with_{normalised(framework).replace('-', '_')}"](device)
    with open("/proc/self/maps") as maps:
        return sorted(set(re.findall(r" (/.*/lib(?:cu(?!rl|ps)|nv|nccl)[\w-]*\.so[.\d]*)$", maps.read(), re.M)))


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
