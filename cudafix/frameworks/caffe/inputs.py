"""Look for what the next build of a configured tree needs, as its compiler, its linker or CMake would."""

from cudafix.distros import distro_of
from cudafix.frameworks.caffe.cmake_build import CMakeBuild
from cudafix.frameworks.caffe.config import TreeContext, newest_file
from cudafix.frameworks.caffe.make_build import MakeBuild
from cudafix.frameworks.caffe.pycaffe import python_kit
from cudafix.model.caffe_inputs import CaffeInputs
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import Snapshot
from cudafix.model.toolchain import CaffeConfig


def read_inputs(
    context: TreeContext, snapshot: Snapshot, folder: str, config: CaffeConfig, program: str
) -> CaffeInputs:
    """Return the inputs of a tree. `program` is its built caffe, if it has one."""
    reader, inputs = context.reader, CaffeInputs(has_program=bool(program))
    try:
        inputs.was_built = bool(program) and newest_file(reader.files, [program, config.path]) == program
        build = CMakeBuild if config.system == "cmake" else MakeBuild
        search = build(reader, snapshot.system.processor, folder, config, inputs).read()
        if search:
            inputs.has_openblas = bool(search.library("openblas").path)
            packaged = distro_of(snapshot.system, context.matrix).system.python
            inputs.python_kit = python_kit(search, snapshot.python.value, packaged)
    except (Unknown, ValueError) as error:
        return CaffeInputs(doubts=[f"the build of {folder} is not judged: {error}"])
    return inputs
