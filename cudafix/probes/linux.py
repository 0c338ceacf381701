"""The probes for Linux."""

import copy
from collections.abc import Sequence

from compat_matrix import Matrix
from compat_matrix.compiling import clashing_functions
from cudafix.host.machine import Host
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact
from cudafix.model.hardware import Gpu
from cudafix.model.snapshot import OtherEnvironment, Package, PythonEnvironment, Skip, Snapshot, Workload
from cudafix.model.toolchain import Compiler, Nvcc
from cudafix.probes.activation import probe_late_assignments
from cudafix.probes.base import Running
from cudafix.probes.hardware import probe_hardware
from cudafix.probes.nixos import loader_settings_for
from cudafix.probes.packages import probe_packages
from cudafix.probes.programs import probe_program
from cudafix.probes.python import probe_python
from cudafix.probes.system import probe_system, probe_user
from cudafix.probes.toolchain.compilers import compiler_named, installed_compilers
from cudafix.probes.toolchain.headers import glibc_math_header
from cudafix.probes.toolchain.jit import probe_jit_tools
from cudafix.probes.toolchain.nvcc import nvcc_at, nvcc_of, shell_toolchain, skips_compiler_check
from cudafix.probes.toolkits import probe_toolkits
from cudafix.probes.variables import probe_assignments, relevant_variables


class LinuxProbes:
    def __init__(self, host: Host, matrix: Matrix) -> None:
        self._host, self._matrix = host, matrix
        # The hardware probes start children, which must not get the loader settings of another user's process.
        self._own_host = copy.copy(host)
        self.snapshot = Snapshot(root=host.root, system=probe_system(host), user=probe_user(host))

    def process(self, pid: int) -> Running:
        from cudafix.probes.process import probe_process

        return probe_process(self._host, pid)

    def adopt_variables(self, variables: dict[str, str]) -> None:
        self._host.variables = variables

    def relevant_variables(self) -> dict[str, str]:
        return relevant_variables(self._host)

    def python(self, asked: str, asked_by: str) -> Fact[PythonEnvironment]:
        python = probe_python(self._host, asked, asked_by)
        self._use_loader_of(python.value.interpreter if python.value else "/bin/sh")
        return python

    def packages(self, python: PythonEnvironment | None) -> list[Package]:
        return probe_packages(self._host, python)

    def hardware(self, stated_gpus: Sequence[Gpu], stated_driver: str) -> None:
        probe_hardware(self._own_host, self._matrix, self.snapshot, stated_gpus, stated_driver)

    def toolkits(self) -> None:
        snapshot = self.snapshot
        snapshot.toolkits = probe_toolkits(self._host, snapshot.system, snapshot.python.value, snapshot.packages)

    def startup_settings(self) -> None:
        self.snapshot.assignments = probe_assignments(self._host, self.snapshot.python.value)
        self.snapshot.late_assignments = probe_late_assignments(self._host, self.snapshot.python.value)
        if self._host.variables.get("MODULEPATH"):
            from cudafix.probes.environment_modules import probe_environment_modules

            self.snapshot.environment_modules = probe_environment_modules(self._host)

    def compilers(self) -> None:
        host, matrix, snapshot = self._host, self._matrix, self.snapshot
        building = snapshot.building
        try:
            toolkits = [toolkit for toolkit in snapshot.toolkits if toolkit.nvcc]
            building.nvccs = [nvcc_of(host, matrix, toolkit, snapshot.packages) for toolkit in toolkits]
            building.toolchain = toolchain = shell_toolchain(host, building.nvccs)
            if toolchain.nvcc:
                toolchain.glibc_header = glibc_math_header(host, toolchain, clashing_functions(matrix))
            building.compilers = installed_compilers(host) if building.nvccs else []
        except Unknown as error:
            snapshot.skipped.append(Skip("toolkit.compiler-unsupported", str(error)))
        try:
            building.jit = probe_jit_tools(host, matrix, snapshot)
        except Unknown as error:
            snapshot.skipped.append(Skip("toolkit.headers-missing", str(error)))

    def caffe(self, asked: str, program: str) -> None:
        places = [] if asked else self._places_of_caffe()
        if not asked and not places:  # most machines, which are spared the import of its readers
            return
        from cudafix.frameworks.caffe.config import TreeContext
        from cudafix.frameworks.caffe.linux import read_caffe

        recorded = Files(self.snapshot.files, self._host.disk)
        context = TreeContext(self._host, self._matrix, recorded, self._nvcc_in, self._compiler_named)
        try:
            read_caffe(context, self.snapshot, asked, places)
        except Unknown as error:
            self.snapshot.skipped.append(Skip("caffe.gpu-build-without-gpu", str(error)))

    def program(self, asked: str) -> list[Workload]:
        if not self.snapshot.python.value:
            self._use_loader_of(self._host.meant_by(asked))
        return [probe_program(self._host, self._matrix, self.snapshot, asked)]

    def other_environments(self) -> list[OtherEnvironment]:
        from cudafix.probes.environments import probe_other_environments

        return probe_other_environments(self._host, self.snapshot.python.value)

    def _places_of_caffe(self) -> list[str]:
        """Return the paths that may lead to a Caffe: CAFFE_ROOT, the environment's program, and the one on PATH."""
        host, python = self._host, self.snapshot.python.value
        places = [host.variables.get("CAFFE_ROOT", "")]
        if python and python.kind != "system" and host.exists(f"{python.prefix}/bin/caffe"):
            places.append(f"{python.prefix}/bin/caffe")
        return [place for place in (*places, *host.which("caffe")[:1]) if place]

    def _use_loader_of(self, program: str) -> None:
        system = self.snapshot.system
        if system.distribution == "nixos":
            system.loader = loader_settings_for(self._host, system.loader, program)

    def _nvcc_in(self, toolkit: str) -> Nvcc | None:
        return nvcc_at(self._host, f"{toolkit}/bin/nvcc", self.snapshot.building.nvccs)

    def _compiler_named(self, name: str) -> Compiler | None:
        return None if skips_compiler_check(self._host) else compiler_named(self._host, name)
