"""A PyTorch extension of one kernel. It includes none of PyTorch's headers, so it compiles in seconds."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="gpu-probe",
    version="1.0",
    packages=["gpu_probe"],
    ext_modules=[CUDAExtension("gpu_probe._C", ["kernel.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
