"""Write the settings of an installed Caffe: a block at the end of Makefile.config, or CMake's definitions."""

import re
from contextlib import suppress
from dataclasses import dataclass

from cudafix.frameworks.caffe.dependencies import python_headers, python_libraries
from cudafix.frameworks.caffe.makefiles import Makefile
from cudafix.frameworks.caffe.outputs import CPU_BY_CHOICE
from cudafix.model.versions import major
from cudafix.planning.caffe_config import Options
from cudafix.planning.caffe_install.routes import Route
from cudafix.solver.target import Environment, Target

_START = "# >>> cudafix: these lines override those above, and `cudafix install caffe` rewrites them >>>"
_END = "# <<< cudafix <<<"
_BLOCK = re.compile(r"(\r?\n)?^# >>> cudafix.*?^# <<< cudafix <<<(\r?\n)?", re.M | re.S)

# What the Makefile needs of a tree that has no configuration to start from.
BARE_CONFIG = "BUILD_DIR := build\nDISTRIBUTE_DIR := distribute\nTEST_GPUID := 0\nQ ?= @\n"


def without_block(config: str) -> str:
    return _BLOCK.sub("", config)


def own_setting(config: str, name: str) -> str:
    """Return what the user's own lines set a variable to."""
    with suppress(ValueError):
        return (Makefile(without_block(config), {}).value(name) or "").strip()
    return ""


@dataclass
class Configuration:
    options: Options
    route: Route
    environment: Environment
    target: Target
    has_opencv: bool = True
    has_mkl: bool = False  # the user has set that up, in place of OpenBLAS
    is_cpu_by_choice: bool = False

    def makefile_config(self, former: str) -> str:
        """Return the text of Makefile.config, with the block in place of any that it had."""
        own = without_block(former)
        lines = []
        for name, value in self._for_make().items():
            is_overridden = re.search(rf"^\s*(export\s+)?override\s+{name}\b", own, re.M)
            # A plan for another machine has paths from the working folder, and make runs one below it.
            value = re.sub(r"(^|[ ,])\./", r"\1$(CURDIR)/../", value)
            lines.append(f"{'override ' if is_overridden else ''}{name} := {value}")
        if self.route.is_conda:
            lines.append(f"%.bin %.testbin: private LDFLAGS += -l{self._python_libraries[1]}")
        end = "\r\n" if "\r\n" in own else "\n"
        if own and not own.endswith("\n"):
            own += end
        # The blank line ends any line that a last backslash would continue.
        return own + "".join(line + end for line in ("", _START, *lines, _END))

    def cmake_definitions(self) -> list[str]:
        definitions = {
            **self.options.for_cmake(),
            "python_version": "3",
            "PYTHON_EXECUTABLE": self.environment.interpreter,
            "BUILD_python": "ON",
            "BUILD_python_layer": "ON",
        }
        if self.is_cpu_by_choice:
            definitions[f"{CPU_BY_CHOICE}:BOOL"] = "ON"
        if not self.has_mkl:
            definitions["BLAS"] = "Open"
        if self.route.is_conda:
            definitions["CMAKE_PREFIX_PATH"] = self.environment.prefix
        return [f"{name}={value}" for name, value in definitions.items()]

    def _for_make(self) -> dict[str, str]:
        settings = self.options.for_make()
        if self.is_cpu_by_choice:
            settings[CPU_BY_CHOICE] = "1"
        if not self.has_mkl:
            settings["BLAS"] = "open"
        if self.has_opencv:
            settings["OPENCV_VERSION"] = "3"  # which to the Makefile means 3 or later
        headers, libraries = self._folders()
        # conda's interpreter holds libpython already, so there only the programs are linked to that.
        boost, python = self._python_libraries
        settings |= {
            "WITH_PYTHON_LAYER": "1",
            "PYTHON_LIBRARIES": boost if self.route.is_conda else f"{boost} {python}",
            "INCLUDE_DIRS": " ".join([*headers, "$(INCLUDE_DIRS)"]),
            "LIBRARY_DIRS": " ".join([*libraries, "$(LIBRARY_DIRS)"]),
            "COMMON_FLAGS": "$(COMMON_FLAGS) -DGLOG_USE_GLOG_EXPORT",  # glog 0.7 refuses to be included without it
        }
        run_paths = [f"-Wl,-rpath,{folder}" for folder in self._run_paths()]
        if run_paths:
            settings["LINKFLAGS"] = " ".join(["$(LINKFLAGS)", *run_paths])
        return settings

    @property
    def _python_libraries(self) -> tuple[str, str]:
        return python_libraries(self.route.libraries, self.environment.python)

    def _folders(self) -> tuple[list[str], list[str]]:
        """Return the folders of headers and of libraries that the compiler would not search by itself."""
        prefix, python = self.environment.prefix, self.environment.python
        numpy = self.environment.package("numpy")
        site = numpy.location if numpy and numpy.location else f"{prefix}/lib/python{python}/site-packages"
        base = prefix if self.route.is_conda else "/usr"
        # NumPy 2 renamed core.
        headers = [python_headers(base, python), f"{site}/numpy/_core/include", f"{site}/numpy/core/include"]
        if self.has_opencv and major(self.route.libraries.opencv) >= 4:
            headers.append(f"{base}/include/opencv4")
        if not self.route.is_conda:
            hdf5 = self.target.distro.hdf5_folders(self.target.processor)
            assert hdf5
            return [*headers, hdf5[0]], [hdf5[1]]
        headers.append(f"{prefix}/include")
        if self.options.toolkit == prefix:
            processor = "sbsa" if self.target.processor == "aarch64" else self.target.processor
            headers.append(f"{prefix}/targets/{processor}-linux/include")
        return headers, [f"{prefix}/lib"]

    def _run_paths(self) -> list[str]:
        """Return where the built programs must find libraries, so that they need no LD_LIBRARY_PATH."""
        folders = [f"{self.environment.prefix}/lib"] if self.route.is_conda else []
        toolkit = self.options.toolkit
        if toolkit not in ("", "/usr", self.environment.prefix):
            folders += [f"{toolkit}/lib64", f"{toolkit}/lib"]
        return folders
