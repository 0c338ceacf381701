"""Break a private copy, and have the real failure, `explain`, `repair` and the real success agree."""

import os
import re
import shutil
import sys
from itertools import product
from pathlib import Path

import pytest

from tests.gpu.bench import HERE, last_json

# Libraries that `import torch` cannot do without, those that a system is least likely to have first.
NEEDED = ("libcusparseLt.so.", "libnccl.so.", "libcudnn.so.")
NO_KERNEL_IMAGE = 209  # cudaErrorNoKernelImageForDevice, in driver_types.h


def toolkits():
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda", nvcc and Path(nvcc).resolve().parents[1]]
    return [Path(home) for home in homes if home]


def test_a_stub_first_on_the_path(bench, private):
    places = [*(home / "lib64" for home in toolkits()), bench.wheels]
    stubs = [place / "stubs/libcuda.so" for place in places if (place / "stubs/libcuda.so").exists()]
    if not stubs:
        pytest.skip("needs NVIDIA's stub, from a toolkit or from scripts/fill-gpu-wheels")
    folder = private.folder / "cuda/lib64/stubs"
    folder.mkdir(parents=True)
    shutil.copyfile(stubs[0], folder / "libcuda.so")
    (folder / "libcuda.so.1").symlink_to("libcuda.so")
    private.put_first_on_the_library_path(folder)

    private.assert_diagnosed("driver.stub-loaded", private.compute("cuda"))
    run = private.repair("driver.stub-loaded")

    assert not [path for path in last_json(private.compute()) if "/stubs/" in path]
    private.undo(run)
    assert str(folder) in private.run("printenv", "LD_LIBRARY_PATH").out


def unpack_as_an_archive(private, folder):
    """Move one wheel's libraries to a folder, as NVIDIA's archives lay them out. Return its main symlink.

    Inside the wheel PyTorch would find the library under any name, and so would the loader if the system had a copy.
    """
    wheels = {name: wheel for name, wheel in private.packages.items() if name.startswith("nvidia-")}
    for start, (name, (location, files)) in product(NEEDED, wheels.items()):
        libraries = [Path(location, file) for file in files if ".so." in file]
        main = next((path for path in libraries if path.name.startswith(start)), None)
        if not main or private.run(sys.executable, "-c", f"import ctypes; ctypes.CDLL({main.name!r})").status == 0:
            continue
        folder.mkdir(parents=True)
        shutil.copyfile(main, folder / f"{main.name}.0.0")
        (folder / main.name).symlink_to(f"{main.name}.0.0")
        for library in set(libraries) - {main}:
            (folder / library.name).symlink_to(library)
        for file in files:
            (private.site / file).unlink(missing_ok=True)
        for record in private.site.glob(f"{name.replace('-', '_')}-*.dist-info"):
            shutil.rmtree(record)
        return folder / main.name
    pytest.skip("the system has its own copy of each library that could be broken")


def test_a_missing_link(private):
    link = unpack_as_an_archive(private, private.folder / "cuda/lib64")
    private.put_first_on_the_library_path(link.parent)
    link.unlink()

    private.assert_diagnosed("link.missing", private.compute())
    run = private.repair("link.missing")

    assert str(link.resolve()) in last_json(private.compute())
    private.undo(run)
    assert not link.is_symlink()


def toolkit_for_torch(private):
    """Return a toolkit of PyTorch's major version, which is all that PyTorch will build with."""
    major = re.search(r"cuda\b.*?= '(\d+)\.", (private.site / "torch/version.py").read_text())[1]
    for home in toolkits():
        nvcc = home / "bin/nvcc"
        if nvcc.exists() and shutil.which("g++") and f"release {major}." in private.run(nvcc, "--version").out:
            return home
    pytest.skip(f"needs g++ and a toolkit of CUDA {major}")


def assert_compiled_for(private, toolkit, capabilities):
    """Ask cuobjdump, where there is one. On a GPU, the kernel's launch says the same."""
    cuobjdump = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=toolkit / "bin")
    assert cuobjdump or not private.bench.is_rehearsal, "a rehearsal needs cuobjdump on PATH"
    if cuobjdump:
        (binary,) = private.site.glob("gpu_probe/_C*.so")
        listed = private.run(cuobjdump, "--list-elf", binary).out
        assert set(re.findall(r"\.sm_(\d+)", listed)) == {f"{major}{minor}" for major, minor in capabilities}


def test_an_extension_built_for_another_architecture(bench, private):
    toolkit = toolkit_for_torch(private)
    # Machine code runs only within its own major version, and without "+PTX" the driver has nothing to compile.
    majors = {major for major, _ in bench.capabilities}
    other = next(each for each in [(8, 0), (7, 5), (9, 0)] if each[0] not in majors)
    source = shutil.copytree(HERE / "extension", private.folder / "extension")
    pip = ("python", next(bench.wheels.glob("pip-*.whl")) / "pip", "install", "--no-compile")
    variables = {"CUDA_HOME": str(toolkit), "TORCH_CUDA_ARCH_LIST": "{}.{}".format(*other)}
    for words in (["pip", "setuptools", "wheel", "ninja"], ["--no-build-isolation", source]):
        installed = private.run(*pip, *words, variables=variables)
        assert installed.status == 0, installed.out + installed.err
    assert_compiled_for(private, toolkit, [other])
    launch = ("python", "-c", "import gpu_probe; assert gpu_probe.double(21) == 42")
    rehearsed_launch = ("python", "-c", f"import gpu_probe; gpu_probe.require_success({NO_KERNEL_IMAGE})")

    failure = private.run(*(rehearsed_launch if bench.is_rehearsal else launch))
    # A runtime that loads kernels lazily may give the second.
    assert re.search("no kernel image is available|named symbol not found", failure.err), failure.err
    private.assert_diagnosed("gpu.arch-unsupported", failure)
    run = private.repair("gpu.arch-unsupported")

    if bench.is_rehearsal:
        assert_compiled_for(private, toolkit, bench.capabilities)
    success = private.run(*(("python", "-c", "import gpu_probe") if bench.is_rehearsal else launch))
    assert success.status == 0, success.err
    private.undo(run)
    assert_compiled_for(private, toolkit, [other])
