"""The environments of real wheels that tests/lab/test_packages.py breaks, judges and repairs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tests.support.judges import HasKernels, Judge, Links, Runs


@dataclass(frozen=True, kw_only=True)
class Case:
    """How to make an environment, in the order of the fields, and how to tell whether it works."""

    name: str
    conda: str = ""  # a lab part to start from, in place of an empty venv
    python: str = "python3.11"
    packages_of: tuple[tuple[str, str], ...] = ()  # lab parts, each with a pattern for what to take of site-packages
    uninstall: tuple[str, ...] = ()
    install: tuple[str, ...] = ()  # with their requirements
    force: tuple[str, ...] = ()  # with --no-deps
    has_ffmpeg: bool = False
    has_toolkit: bool = False  # this machine's /usr/local/cuda
    scripts: tuple[str, ...] = ()  # run as root in the sandbox, with $ENV and $SITE
    variables: Mapping[str, str] = field(default_factory=dict)
    gpu: str = "A100"
    driver: str = "580.65.06"
    judge: Judge


@dataclass(frozen=True, kw_only=True)
class Healthy(Case):
    warning: str = ""  # the id of a true remark that check may make, such as of a broken pin


@dataclass(frozen=True, kw_only=True)
class Broken(Case):
    complaint: str  # a pattern for what the judge says, so that the case fails for the reason that it is named for
    fault: str
    package: str  # a pattern for the package that the finding must name
    unmended: str = ""  # why repair cannot mend it here


TORCH = (("torch", "*"),)
NUMPY_2 = ("numpy>=2", "packaging")
CUDA_12_WHEELS = tuple(
    f"nvidia-{name}-cu12"
    for name in ("cublas", "cuda-nvrtc", "cuda-runtime", "cudnn", "cufft", "curand", "cusolver", "cusparse")
)
CUDA_12_FOLDERS = {
    "LD_LIBRARY_PATH": ":".join(
        f"$SITE/nvidia/{name}/lib" for name in ("cublas", "cudnn", "cuda_nvrtc", "cuda_runtime")
    )
}

IMPORTS_TORCH = Runs("import torch")
TORCHVISION = Runs("import torch, torchvision; torch.ops.torchvision.nms")
TORCHAUDIO = Runs("import torch, torchaudio; assert torchaudio._extension._IS_TORCHAUDIO_EXT_AVAILABLE")
TORCHCODEC = Runs("import torchcodec; print(torchcodec._core.get_ffmpeg_library_versions())")
# xformers logs this error and carries on without its kernels.
XFORMERS = Runs("""
from xformers._cpp_lib import _cpp_library_load_exception as error
if error: raise error
from xformers.ops import memory_efficient_attention
""")
# bitsandbytes opens its CUDA binary only where torch sees a GPU.
BITSANDBYTES = Runs("""
import torch, bitsandbytes.cextension as native
torch.cuda.is_available = lambda: True
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_capability = lambda *_: (8, 0)
assert native.get_native_library().compiled_with_cuda
""")
# On its first use of a GPU, CTranslate2 opens cuBLAS, and any copy of cuDNN that it carries opens cuDNN's parts.
CTRANSLATE2 = Runs("""
import ctypes, glob, ctranslate2
ctypes.CDLL("libcublas.so.12")
for path in glob.glob(ctranslate2.__path__[0] + ".libs/libcudnn-*"):
    assert ctypes.CDLL(path).cudnnCreateTensorDescriptor(ctypes.byref(ctypes.c_void_p())) == 0
""")
# The provider's own start-up code needs a session, so a child's loader links it without running it.
ONNX_RUNTIME = Runs("""
import os, re, subprocess, onnxruntime
assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), "no CUDAExecutionProvider"
getattr(onnxruntime, "preload_dlls", int)()
provider = onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_cuda.so"
mapped = open("/proc/self/maps").read()
absent = re.findall(r"(\\S+) => not found", subprocess.check_output(["ldd", provider], text=True))
assert not [name for name in absent if name not in mapped], absent
""")
CUPY = Runs("import cupy; from cupy_backends.cuda.libs import cublas, nvrtc; nvrtc.getVersion()")
JAX = Runs("""
import ctypes, jax, jax_plugins.xla_cuda12 as plugin
plugin._load_nvidia_libraries()
from jax_cuda12_plugin import _versions
ctypes.CDLL(plugin.__path__[0] + "/xla_cuda_plugin.so")
_versions.cusparse_get_version(), _versions.cudnn_get_version()
""")
# Before its first kernel, Triton compiles a helper in C.
TRITON = Runs("from triton.backends.nvidia.driver import CudaUtils; CudaUtils()")
# NVRTC opens its builtins when it first compiles. Its cache would call the driver, which is a stand-in here.
NVRTC = Runs("""
import ctypes, torch
nvrtc, program = ctypes.CDLL("libnvrtc.so.13"), ctypes.c_void_p()
nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void kernel() {}", b"kernel.cu", 0, None, None)
status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--no-cache"))
assert status == 0, nvrtc.nvrtcGetErrorString(status)
""")
# FlashInfer's kernels include libcu++, which refuses a compiler and headers from different releases.
FLASHINFER = Runs("""
import subprocess
from flashinfer.jit.cpp_ext import get_cuda_path
import flashinfer.jit.env as env
includes = [f"-I{folder}" for folder in env.CCCL_INCLUDE_DIRS]
open("/tmp/kernel.cu", "w").write("#include <cuda/std/limits>\\n__global__ void kernel() {}")
subprocess.run([get_cuda_path() + "/bin/nvcc", *includes, "-c", "/tmp/kernel.cu", "-o", "/tmp/kernel.o"], check=True)
""")
VLLM_KERNELS = Runs("""
import importlib.util, torch
folder = importlib.util.find_spec("vllm").submodule_search_locations[0]
for name in ("_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn/_vllm_fa2_C"):
    torch.ops.load_library(f"{folder}/{name}.abi3.so")
""")
ONNX_KERNELS = HasKernels("onnxruntime/capi/libonnxruntime_providers_cuda.so")
CTRANSLATE2_KERNELS = HasKernels("ctranslate2.libs/libctranslate2-*")

# The transport of vLLM's and SGLang's key-value caches. This release was built with GCC 12's libstdc++.
MOONCAKE = "mooncake-transfer-engine-cuda13==0.3.10"

RDMA = "apt-get -qq install --no-install-recommends libibverbs1 libnuma1"
NO_COMPILER = "apt-get -qq remove '^gcc(-[0-9]+)?$' '^clang(-[0-9]+)?$'"

BUILT_FOR_ANOTHER_TORCH = [
    Broken(
        name="torchcodec-0.7.0",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchcodec==0.7.0",),
        has_ffmpeg=True,
        judge=TORCHCODEC,
        complaint="libtorchcodec_core5.so",
        fault="framework.package-conflict",
        package="torchcodec",
    ),
    Broken(
        name="xformers-0.0.30",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("xformers==0.0.30",),
        judge=XFORMERS,
        complaint="xFormers can't load",
        fault="framework.package-conflict",
        package="xformers",
        unmended="the release for this PyTorch takes its attention from mslk, which only PyTorch's own index has",
    ),
    Broken(
        name="torchvision-0.22.0",
        packages_of=TORCH,
        install=(*NUMPY_2, "pillow"),
        force=("torchvision==0.22.0",),
        judge=TORCHVISION,
        complaint="torchvision::nms",
        fault="framework.package-conflict",
        package="torchvision",
    ),
    Broken(
        name="torchaudio-2.9.1",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchaudio==2.9.1",),
        judge=TORCHAUDIO,
        complaint="libtorchaudio.so",
        fault="framework.package-conflict",
        package="torchaudio",
    ),
    Broken(
        name="torchaudio-2.5.1-of-the-old-abi",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchaudio==2.5.1",),
        judge=TORCHAUDIO,
        complaint="libtorchaudio.so",
        fault="framework.package-conflict",
        package="torchaudio",
    ),
    Broken(
        name="torchtext-0.18.0-of-the-old-abi",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchtext==0.18.0",),
        judge=Runs("import torchtext"),
        complaint="libtorchtext.so",
        fault="framework.package-conflict",
        package="torchtext",
        unmended="its last release needs PyTorch 2.3, which is gigabytes away",
    ),
    Broken(
        name="bitsandbytes-0.45.5",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("bitsandbytes==0.45.5",),
        judge=BITSANDBYTES,
        complaint="libbitsandbytes_cuda130.so",
        fault="library.missing",
        package="bitsandbytes",
    ),
]

DAMAGED_WHEELS = [
    Broken(
        name="nccl-cu12-over-cu13",
        packages_of=TORCH,
        force=("nvidia-nccl-cu12==2.26.2",),
        judge=IMPORTS_TORCH,
        complaint="undefined symbol: nccl",
        fault="framework.package-conflict",
        package="nvidia-nccl-cu12",
    ),
    Broken(
        name="nccl-downgraded",
        packages_of=TORCH,
        force=("nvidia-nccl-cu13==2.27.7",),
        judge=IMPORTS_TORCH,
        complaint="undefined symbol: nccl",
        fault="framework.package-conflict",
        package="nvidia-nccl-cu13",
    ),
    Broken(
        name="nccl-removed-with-its-twin",
        packages_of=TORCH,
        scripts=("rm $SITE/nvidia/nccl/lib/libnccl.so.2",),
        judge=IMPORTS_TORCH,
        complaint="libnccl.so.2",
        fault="library.missing",
        package="nvidia-nccl-cu13",
    ),
    Broken(
        name="cusparselt-uninstalled",
        packages_of=TORCH,
        uninstall=("nvidia-cusparselt-cu13",),
        judge=IMPORTS_TORCH,
        complaint="libcusparseLt.so.0",
        fault="library.missing",
        package="torch|cusparselt",
    ),
    Broken(
        name="cufile-emptied",
        packages_of=TORCH,
        scripts=("cd $SITE/nvidia/cu13/lib; rm libcufile.so.0; touch libcufile.so.0",),
        judge=IMPORTS_TORCH,
        complaint="file too short",
        fault="library.corrupt",
        package="torch|cufile",
    ),
    Broken(
        name="cudnn-without-its-graph-library",
        packages_of=TORCH,
        scripts=("rm $SITE/nvidia/cudnn/lib/libcudnn_graph.so.9",),
        judge=Links("nvidia/cudnn/lib/libcudnn_ops.so.9"),
        complaint="libcudnn_graph.so.9 => not found",
        fault="library.missing",
        package="cudnn",
    ),
    Broken(
        name="nvrtc-without-its-builtins",
        packages_of=TORCH,
        scripts=("rm $SITE/nvidia/cu13/lib/libnvrtc-builtins.so.13.0",),
        judge=NVRTC,
        complaint="BUILTIN_OPERATION_FAILURE",
        fault="library.missing",
        package="nvidia-cuda-nvrtc",
    ),
    Broken(
        name="triton-uninstalled",
        packages_of=TORCH,
        uninstall=("triton",),
        install=NUMPY_2,
        force=("fla-core",),
        judge=TRITON,
        complaint="No module named 'triton'",
        fault="framework.package-conflict",
        package="triton",
    ),
    Broken(
        name="torchvision-without-a-deep-module",
        packages_of=TORCH,
        install=("torch==2.14.1", "torchvision==0.29.1"),
        scripts=("rm $SITE/torchvision/models/detection/rpn.py",),
        judge=TORCHVISION,
        complaint="torchvision.models.detection.rpn",
        fault="library.missing",
        package="torchvision",
    ),
    Broken(
        name="onnxruntime-over-onnxruntime-gpu",
        install=(
            *CUDA_12_WHEELS,
            "onnxruntime-gpu==1.22.0",
        ),
        force=("onnxruntime==1.22.0",),
        judge=ONNX_RUNTIME,
        complaint="no CUDAExecutionProvider",
        fault="framework.package-conflict",
        package="onnxruntime",
    ),
]

OPENED_AT_RUN_TIME = [
    Broken(
        name="ctranslate2-4.5.0-without-cudnn",
        install=("nvidia-cublas-cu12", "ctranslate2==4.5.0", "setuptools<80"),
        variables={"LD_LIBRARY_PATH": "$SITE/nvidia/cublas/lib"},
        judge=CTRANSLATE2,
        complaint="libcudnn_ops.so.9",
        fault="library.missing",
        package="ctranslate2",
    ),
    Broken(
        name="ctranslate2-4.5.0-with-cudnn-off-the-path",
        install=(*CUDA_12_WHEELS, "ctranslate2==4.5.0", "setuptools<80"),
        variables={"LD_LIBRARY_PATH": "$SITE/nvidia/cublas/lib"},
        judge=CTRANSLATE2,
        complaint="libcudnn_ops.so.9",
        fault="library.not-on-path",
        package="ctranslate2",
    ),
    Broken(
        name="ctranslate2-4.4.0-with-cudnn-9",
        install=(*CUDA_12_WHEELS, "ctranslate2==4.4.0", "setuptools<80"),
        variables=CUDA_12_FOLDERS,
        judge=CTRANSLATE2,
        complaint="libcudnn_ops_infer.so.8",
        fault="cudnn.version-mismatch",
        package="ctranslate2",
    ),
    Broken(
        name="cupy-13-with-wheels-off-the-path",
        install=(
            *CUDA_12_WHEELS,
            "cupy-cuda12x==13.6.0",
        ),
        judge=CUPY,
        complaint="libcublas.so.12",
        fault="library.not-on-path",
        package="cupy",
    ),
    Broken(
        name="onnxruntime-1.27-without-cuda",
        install=("onnxruntime-gpu==1.27.0",),
        judge=ONNX_RUNTIME,
        complaint="libcudart.so.13",
        fault="library.missing",
        package="onnx ?runtime",
    ),
    Broken(
        name="onnxruntime-1.27-whose-import-precedes-its-preload",
        packages_of=(("torch", "nvidia*"),),
        install=("onnxruntime-gpu==1.27.0",),
        judge=ONNX_RUNTIME,
        complaint="libcudart.so.13",
        fault="library.not-on-path",
        package="onnx ?runtime",
    ),
    Broken(
        name="jax-with-an-old-nvjitlink-wheel",
        install=("jax[cuda12]",),
        force=("nvidia-nvjitlink-cu12==12.1.105",),
        judge=JAX,
        complaint="cuSPARSE|nvJitLink",
        fault="library.symbol-missing",
        package="nvjitlink",
    ),
    Broken(
        name="jax-with-an-old-nvjitlink-on-the-path",
        install=("jax[cuda12]",),
        scripts=(
            "uv pip install --quiet --python $ENV/bin/python --target $ENV/../old nvidia-nvjitlink-cu12==12.1.105",
            "mkdir -p /opt/old; cp $ENV/../old/nvidia/nvjitlink/lib/*.so.12 /opt/old",
        ),
        variables={"LD_LIBRARY_PATH": "/opt/old"},
        judge=JAX,
        complaint="cuSPARSE|nvJitLink",
        fault="library.shadowed",
        package="jax",
    ),
]

SYSTEM_LIBRARIES = [
    Broken(
        name="torchcodec-0.14.0-without-ffmpeg",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchcodec==0.14.0",),
        judge=TORCHCODEC,
        complaint="FFmpeg",
        fault="library.missing",
        package="torchcodec",
    ),
    Broken(
        name="mooncake-without-libnuma-or-libibverbs",
        force=(MOONCAKE,),
        has_toolkit=True,
        scripts=("apt-get -qq remove libnuma1 libibverbs1",),
        judge=Runs("import mooncake.engine"),
        complaint="libibverbs.so.1: cannot open",
        fault="library.missing",
        package="mooncake",
    ),
    Broken(
        name="mooncake-with-condas-old-libstdcxx",
        conda="old-libstdc++",
        force=(MOONCAKE,),
        has_toolkit=True,
        scripts=(RDMA,),
        judge=Runs("import mooncake.engine"),
        complaint="GLIBCXX_3.4.(29|30)' not found",
        fault="library.version-too-old",
        package="mooncake",
    ),
]

NUMPY = [
    Broken(
        name="onnxruntime-1.18.0-with-numpy-2",
        install=("onnxruntime-gpu==1.18.0", "numpy>=2"),
        judge=ONNX_RUNTIME,
        complaint="compiled using NumPy 1",
        fault="framework.package-conflict",
        package="onnx ?runtime",
    ),
    Broken(
        name="cupy-12-with-numpy-2",
        install=(*CUDA_12_WHEELS, "numpy>=2", "fastrlock"),
        force=("cupy-cuda12x==12.3.0",),
        variables={
            "LD_LIBRARY_PATH": ":".join(
                f"$SITE/nvidia/{name}/lib"
                for name in (
                    "cublas",
                    "cuda_nvrtc",
                    "cuda_runtime",
                    "curand",
                    "cusparse",
                    "cusolver",
                    "cufft",
                    "nvjitlink",
                )
            )
        },
        judge=CUPY,
        complaint="removed in the NumPy 2.0 release",
        fault="framework.package-conflict",
        package="cupy",
    ),
]

KERNELS = [
    Broken(
        name="sglang-kernel-on-a-t4",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("sglang-kernel==0.4.10",),
        gpu="T4",
        judge=HasKernels("sgl_kernel/sm100/common_ops.abi3.so"),
        complaint="no kernels for sm_75",
        fault="gpu.arch-unsupported",
        package="sglang-kernel",
        unmended="no release has kernels for Turing",
    ),
    Broken(
        name="onnxruntime-for-cuda-13-on-a-v100",
        packages_of=(("torch", "nvidia*"),),
        install=("onnxruntime-gpu==1.32.0",),
        gpu="V100",
        judge=ONNX_KERNELS,
        complaint="no kernels for sm_70",
        fault="gpu.arch-unsupported",
        package="onnx ?runtime",
    ),
    Broken(
        name="ctranslate2-with-ptx-newer-than-the-driver",
        install=(
            *CUDA_12_WHEELS,
            "ctranslate2==4.9.5",
        ),
        variables=CUDA_12_FOLDERS,
        gpu="H100",
        driver="535.183.01",
        judge=CTRANSLATE2_KERNELS,
        complaint="newer than the driver",
        fault="driver.too-old",
        package="ctranslate2",
    ),
]

COMPILED_AT_RUN_TIME = [
    Broken(
        name="triton-without-a-c-compiler",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("fla-core",),
        scripts=(NO_COMPILER,),
        judge=TRITON,
        complaint="C compiler",
        fault="toolkit.headers-missing",
        package="fla-core",
    ),
    Broken(
        name="triton-without-python-h",
        python="/usr/bin/python3.11",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("fla-core",),
        scripts=("apt-get -qq remove libpython3.11-dev",),
        judge=TRITON,
        complaint="Python.h",
        fault="toolkit.headers-missing",
        package="fla-core",
    ),
    Broken(
        name="flashinfer-with-nvcc-newer-than-its-headers",
        packages_of=(("sglang", "*"),),
        variables={"CUDA_HOME": "$SITE/nvidia/cu13"},
        gpu="H100",
        judge=FLASHINFER,
        complaint="incompatible",
        fault="toolkit.version-mismatch",
        package="flashinfer|nvcc",
    ),
]

BROKEN = [
    *BUILT_FOR_ANOTHER_TORCH,
    *DAMAGED_WHEELS,
    *OPENED_AT_RUN_TIME,
    *SYSTEM_LIBRARIES,
    *NUMPY,
    *KERNELS,
    *COMPILED_AT_RUN_TIME,
]

HEALTHY = [
    Healthy(name="torch", packages_of=TORCH, judge=IMPORTS_TORCH),
    Healthy(name="torch-without-a-c-compiler", packages_of=TORCH, scripts=(NO_COMPILER,), judge=IMPORTS_TORCH),
    Healthy(
        name="torch-with-its-newest-extensions",
        packages_of=TORCH,
        install=("torch==2.14.1", "torchvision", "bitsandbytes", "cupy-cuda13x", "onnxruntime-gpu"),
        judge=Runs("\n".join(each.code for each in (TORCHVISION, BITSANDBYTES, ONNX_RUNTIME, CUPY))),
    ),
    Healthy(
        name="torchaudio-of-the-stable-abi",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchaudio==2.11.0",),
        judge=TORCHAUDIO,
    ),
    Healthy(
        name="torchcodec-with-one-ffmpeg",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchcodec==0.17.0",),
        has_ffmpeg=True,
        judge=TORCHCODEC,
    ),
    Healthy(
        name="torchcodec-that-imports-without-ffmpeg",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torchcodec==0.17.0",),
        judge=Runs("import torchcodec"),
    ),
    Healthy(
        name="dlpack-with-a-binary-for-each-torch",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("torch-c-dlpack-ext==0.1.5",),
        judge=Runs("import torch_c_dlpack_ext"),
    ),
    Healthy(
        name="sglang-kernel-on-an-h100",
        packages_of=TORCH,
        install=NUMPY_2,
        force=("sglang-kernel==0.4.10",),
        gpu="H100",
        judge=HasKernels("sgl_kernel/sm90/common_ops.abi3.so"),
    ),
    Healthy(
        name="vllm-beside-a-torch-that-it-does-not-pin",
        packages_of=(("vllm", "*"),),
        force=("torch==2.14.1",),
        has_ffmpeg=True,
        has_toolkit=True,
        judge=VLLM_KERNELS,
        warning="framework.package-conflict",
    ),
    Healthy(
        name="ctranslate2-4.5.0-with-cudnn-9",
        install=(*CUDA_12_WHEELS, "ctranslate2==4.5.0", "setuptools<80"),
        variables=CUDA_12_FOLDERS,
        judge=CTRANSLATE2,
    ),
    Healthy(
        name="ctranslate2-with-ptx-that-the-driver-compiles",
        install=(
            *CUDA_12_WHEELS,
            "ctranslate2==4.9.5",
        ),
        variables=CUDA_12_FOLDERS,
        gpu="H100",
        judge=CTRANSLATE2_KERNELS,
    ),
    Healthy(
        name="onnxruntime-1.22-with-numpy-2",
        install=(*CUDA_12_WHEELS, "onnxruntime-gpu==1.22.0", "numpy>=2"),
        judge=ONNX_RUNTIME,
    ),
    Healthy(
        name="mooncake-with-the-systems-libstdcxx",
        force=(MOONCAKE,),
        has_toolkit=True,
        scripts=(RDMA,),
        judge=Runs("import mooncake.engine"),
    ),
    Healthy(
        name="triton-with-what-it-compiles-with", packages_of=TORCH, install=NUMPY_2, force=("fla-core",), judge=TRITON
    ),
    Healthy(
        name="whole-vllm",
        packages_of=(("vllm", "*"),),
        has_ffmpeg=True,
        has_toolkit=True,
        judge=Runs(f"import vllm\n{VLLM_KERNELS.code}"),
    ),
    Healthy(
        name="whole-vllm-on-a-machine-with-only-a-driver",
        packages_of=(("vllm", "*"),),
        gpu="H100",
        judge=Runs(f"import vllm\n{VLLM_KERNELS.code}"),
    ),
    Healthy(
        name="whole-sglang",
        packages_of=(("sglang", "*"),),
        has_ffmpeg=True,
        has_toolkit=True,
        gpu="H100",
        judge=Runs("import sglang, sgl_kernel"),
    ),
    Healthy(
        name="whole-tensorflow",
        install=("tensorflow[and-cuda]",),
        judge=Runs("import tensorflow; assert tensorflow.test.is_built_with_cuda()"),
    ),
    Healthy(name="whole-jax", install=("jax[cuda12]",), judge=JAX),
]
