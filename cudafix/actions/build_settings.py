"""The settings of a build from source, whatever it builds: the toolkit, the compiler and the room for each job."""

import posixpath
import re
import shlex

from msgspec import Struct

from cudafix.actions.base import Command

# Gives each library of the folder $0 the unversioned name that the linker looks for.
_LINK_LIBRARIES = 'cd "$0" && for f in lib*.so.*; do [ -e "${f%%.so.*}.so" ] || ln -s "$f" "${f%%.so.*}.so"; done'
# Prints a job for each core that the free memory has room for.
_COUNT_JOBS = (
    "awk -v cores=\"$(nproc)\" '/^MemAvailable/ {{n = int($2 / {kib}); print (n < 1 ? 1 : (n > cores ? cores : n))}}'"
    " /proc/meminfo"
)


class BuildSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The number of jobs is not here. It depends on the memory that is free when the build starts."""

    cuda_home: str = ""
    is_from_wheels: bool = False  # NVIDIA's wheels have libcudart.so.13, but not the libcudart.so that linking needs
    c_compiler: str = ""
    cxx_compiler: str = ""
    program_folders: tuple[str, ...] = ()  # to put first on PATH, before the toolkit's
    variables: tuple[tuple[str, str], ...] = ()  # the build's own, such as its GPU architectures
    job_mib: int = 2048  # the memory that one compiler may take

    @property
    def search_folders(self) -> list[str]:
        """The folders that go first on PATH."""
        toolkit = [posixpath.join(self.cuda_home, "bin")] if self.cuda_home not in ("", "/usr") else []
        return list(dict.fromkeys([*self.program_folders, *toolkit]))

    @property
    def all_variables(self) -> dict[str, str]:
        """The environment variables of the build, under the names that PyTorch, CMake and nvcc each read."""
        variables: dict[str, str] = {}
        if self.cuda_home:
            variables |= {"CUDA_HOME": self.cuda_home, "CUDACXX": f"{self.cuda_home}/bin/nvcc"}
        if self.c_compiler:
            variables["CC"] = self.c_compiler
        if self.cxx_compiler:
            variables |= dict.fromkeys(("CXX", "CUDAHOSTCXX", "NVCC_CCBIN"), self.cxx_compiler)
        return variables | dict(self.variables)

    def commands(self, build: Command) -> list[Command]:
        """Return the commands with which a person or a script runs `build` under these settings."""
        variables, linking = self.all_variables, []
        if self.is_from_wheels:
            linking.append(["sh", "-c", _LINK_LIBRARIES, f"{self.cuda_home}/lib"])
            variables["LIBRARY_PATH"] = f"{self.cuda_home}/lib"
        assignments = [f"{name}={_shell_word(value)}" for name, value in variables.items()]
        assignments.append("PATH=" + ":".join([*map(_shell_word, self.search_folders), '"$PATH"']))
        statements = [
            f"jobs=${{MAX_JOBS:-$({_COUNT_JOBS.format(kib=self.job_mib * 1024)})}}",
            'export MAX_JOBS="$jobs" CMAKE_BUILD_PARALLEL_LEVEL="$jobs" MAKEFLAGS="-j$jobs"',
            f"export {' '.join(assignments)}",
            'exec "$@"',
        ]
        return [*linking, ["sh", "-c", "; ".join(statements), "sh", *build]]


def _shell_word(value: str) -> str:
    """Quote a value. A plan for another machine has paths that start with ./, and a build changes its folder."""
    parts = re.split(r"(?:^|(?<=,))\./", value)
    return '"$PWD"/'.join(shlex.quote(part) if part else "" for part in parts)
