"""Write the steps that take Caffe from its source to an environment. Each is left out once it has been done."""

import glob
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import CaffeBuild
from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.caffe import FetchSource, LinkCaffe
from cudafix.actions.environments import CreateVenv
from cudafix.actions.files import WriteText
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages
from cudafix.actions.plan import Step
from cudafix.frameworks.caffe.changes import SourceChange, changes_for
from cudafix.frameworks.caffe.config import cmake_values
from cudafix.frameworks.caffe.dependencies import DEPENDENCIES, PYTHON_PACKAGES, Dependency, protobuf_requirement
from cudafix.frameworks.caffe.outputs import PYCAFFE, STAMP, make_folders, stamp_text
from cudafix.frameworks.caffe.sources import includes_all_of_opencv, opencv_changes, opencv_code
from cudafix.model.caffe_inputs import SourceEdit
from cudafix.model.errors import Unknown
from cudafix.model.toolchain import Caffe, CaffeConfig
from cudafix.model.versions import numbers
from cudafix.planning.builds.host_tools import HostTools, host_tools
from cudafix.planning.caffe import targets_for
from cudafix.planning.caffe_building import build_step, edit_steps, edits_for
from cudafix.planning.caffe_config import Options
from cudafix.planning.caffe_install.configuration import BARE_CONFIG, Configuration, own_setting
from cudafix.planning.caffe_install.routes import Route, is_present
from cudafix.planning.environments import conda_step, creation_steps, has_conda_spec, is_satisfied, pip_step
from cudafix.planning.nvcc import ProvidedNvcc
from cudafix.planning.privileges import Privilege, privilege_for
from cudafix.planning.repositories import install_step
from cudafix.rules.context import CheckContext
from cudafix.solver.target import Environment, Target

_TOOLS = ("caffe", "compute_image_mean", "convert_imageset", "extract_features")
_CONDA_GCC = "12"  # which every CUDA from 12.0 accepts
_NEWEST = "9999"  # stands for the version of a package that is yet to be installed
# These come first on PATH, since another protoc, such as Anaconda's, does not match the system's headers.
_SYSTEM_PROGRAMS = ("/usr/local/bin", "/usr/bin")


@dataclass
class CaffePlanner:
    row: CaffeBuild
    tree: Caffe | None  # None: it has to be fetched
    route: Route
    environment: Environment
    is_new_environment: bool  # these steps have to create it
    nvcc: ProvidedNvcc | None  # None for CPU_ONLY
    uses_cudnn: bool
    is_cpu_by_choice: bool
    other_requirements: Sequence[str]  # for pip, from the user's request
    target: Target
    matrix: Matrix
    context: CheckContext | None

    @property
    def folder(self) -> str:
        return self.tree.folder if self.tree else f"{self.target.folder}/caffe"

    def preparing_steps(self) -> list[Step]:
        """Return the steps before the build. Those that can do without root's come first."""
        source = [*self._fetch_steps(), *self._edit_steps(), *self._config_steps()]
        if self.route.is_conda:
            packages = [*self._conda_steps(), *self._pip_steps()]
            return [*packages, *source] if self._lacks_git else [*source, *packages]
        python = [*self._venv_steps(), *self._pip_steps()]
        early, late = (python, []) if self._can_make_venv else ([], python)
        if not self._lacks_git:
            return [*source, *early, *self._system_steps(), *late]
        return [*early, *self._system_steps(), *source, *late]

    def building_steps(self, earlier: Sequence[Step]) -> list[Step]:
        """Return the build, unless it is up to date and no earlier step changes that, and the links to it."""
        links = self._link_steps()
        if not any(map(_outdates_build, earlier)) and self._is_built():
            return links
        settings = BuildSettings(
            cuda_home=self.nvcc.home if self.nvcc else "",
            cxx_compiler=self._compiler,
            program_folders=(f"{self.environment.prefix}/bin",) if self.route.is_conda else _SYSTEM_PROGRAMS,
        )
        definitions = self._configuration.cmake_definitions()
        step = build_step(
            self.folder, self._cmake, settings, self._privilege, with_python=True, definitions=definitions
        )
        return [replace(step, action=replace(step.action, environment=self.environment.prefix)), *links]

    # The source

    @property
    def _lacks_git(self) -> bool:
        return not self.tree and not self._has("/usr/bin/git")

    def _fetch_steps(self) -> list[Step]:
        if self.tree:
            return []
        action = FetchSource(self.folder, f"https://github.com/{self.row.repository}", self.row.commit, self.row.tree)
        if self.route.is_conda and self._lacks_git:
            action = replace(action, git=f"{self.environment.prefix}/bin/git")
        reason = "The build stays in that folder. To build a tree of your own, add --caffe DIR."
        title = f"Fetch Caffe's source into {self.folder}"
        return [Step(title=title, reason=reason, action=action, privilege=self._privilege)]

    def _edit_steps(self) -> list[Step]:
        libraries = self.route.libraries
        versions = {"protobuf": libraries.protobuf, "boost": libraries.boost}
        if self._has_opencv:
            versions["opencv"] = libraries.opencv
        if self.nvcc:
            versions["cuda"] = self.nvcc.cuda
        for name in PYTHON_PACKAGES:
            installed = self.environment.package(name)
            versions[name] = installed.version if installed else _NEWEST
        changes = changes_for(versions)
        if self.tree:
            with suppress(Unknown):  # a snapshot holds no sources. An edit leaves alone a file that has it already
                return edit_steps(self.folder, self._lacking_edits(changes), self._privilege)
        return edit_steps(self.folder, list(edits_for(changes, None)), self._privilege)

    def _lacking_edits(self, changes: Sequence[SourceChange]) -> list[SourceEdit]:
        """Return what the user's tree lacks. A fork may use OpenCV's constants in any of its files."""
        others = [change for change in changes if change.library != "opencv"]
        edits = list(edits_for(others, lambda name: self._source(f"{self.folder}/{name}")))
        if any(change.library == "opencv" for change in changes):
            edits += opencv_changes(self._opencv_code, self._former_config)
        return edits

    @cached_property
    def _opencv_code(self) -> dict[str, str]:
        return opencv_code(self.context.files, self._source, self.folder) if self.tree and self.context else {}

    def _source(self, path: str) -> str:
        """Return a file's text. Raises Unknown if it cannot be read."""
        return (self.context.files.text(path) if self.context else None) or ""

    # Its configuration

    @property
    def _cmake(self) -> CaffeConfig | None:
        config = self.tree.config if self.tree else None
        return config if config and config.system == "cmake" else None

    @cached_property
    def _former_config(self) -> str:
        if not self.tree:
            return BARE_CONFIG
        path = f"{self.folder}/Makefile.config"
        return self._text(path) or self._text(f"{path}.example") or BARE_CONFIG

    def _own_setting(self, name: str) -> str:
        if self._cmake:
            return cmake_values(self._text(self._cmake.path)).get(name, "")
        return own_setting(self._former_config, name)

    @property
    def _has_opencv(self) -> bool:
        return self._own_setting("USE_OPENCV").upper() not in ("0", "OFF")

    @cached_property
    def _configuration(self) -> Configuration:
        options = Options(cpu_only=True, use_cudnn=False)
        if self.nvcc:
            sms = tuple(targets_for(self.nvcc.cuda, self.target.sms, self.matrix))
            options = Options(cpu_only=False, use_cudnn=self.uses_cudnn, toolkit=self.nvcc.home, sms=sms)
        if self._compiler != "g++":
            is_bare_name = "/" not in self._compiler
            options = replace(options, compiler=f"/usr/bin/{self._compiler}" if is_bare_name else self._compiler)
        return Configuration(
            options,
            self.route,
            self.environment,
            self.target,
            has_opencv=self._has_opencv,
            has_mkl=self._own_setting("BLAS").lower() == "mkl",
            is_cpu_by_choice=self.is_cpu_by_choice,
        )

    @cached_property
    def _config(self) -> str:
        return self._configuration.makefile_config(self._former_config)

    def _config_steps(self) -> list[Step]:
        path = f"{self.folder}/Makefile.config"
        if self._cmake or (self.tree and self._text(path) == self._config):
            return []
        if self.tree and self.tree.config and self.context:
            action = WriteText.over(self.context.files, self.tree.config.path, self._config)
        else:
            added = self._config.removeprefix(self._former_config).splitlines()
            action = WriteText(path, None, self._config, tuple(f"+ {line}" for line in added if line[:1].isalpha()))
        reason = "These settings suit this machine."
        return [Step(title=f"Configure Caffe in {path}", reason=reason, action=action, privilege=self._privilege)]

    # What it is built with

    @property
    def _dependencies(self) -> list[Dependency]:
        return [each for each in DEPENDENCIES if each.part != "opencv" or self._has_opencv]

    @cached_property
    def tools(self) -> HostTools:
        """The system's compiler for nvcc. conda's route has its own."""
        if not self.nvcc or self.route.is_conda:
            return HostTools("g++", [], [])
        return host_tools(self.nvcc, self.environment, self.target, self.matrix, self.context)

    @property
    def _compiler(self) -> str:
        if self.route.is_conda:
            return f"{self.environment.prefix}/bin/g++"
        # Once it is installed it is known by its path, which must not count as another setting.
        folder, name = posixpath.split(self.tools.cxx_compiler)
        return name if folder in (*_SYSTEM_PROGRAMS, "/bin") else self.tools.cxx_compiler

    @property
    def _needs_all_of_opencv(self) -> bool:
        """CMake looks for the package file that only the whole has. BVLC's Makefile does with a few modules."""
        with suppress(Unknown):
            return self._has_opencv and (self._cmake is not None or includes_all_of_opencv(self._opencv_code))
        return False

    def _system_steps(self) -> list[Step]:
        names = [each.deb for each in self._dependencies if not self._has(each.path)]
        if numbers(self.route.libraries.boost) >= (1, 89):  # which has no such library
            names = [name for name in names if name != "libboost-system-dev"]
        if self._needs_all_of_opencv and not self._has("/usr/lib/*/pkgconfig/opencv*.pc"):
            names.append("libopencv-dev")
        if self._lacks_git:
            names += ["git", "ca-certificates"]
        if not self._can_make_venv:
            names.append(self.target.distro.venv_package)
        others = []
        for step in self.tools.steps:
            if isinstance(step.action, SystemPackages):  # python3-dev brings Python's headers
                names += [name for name in step.action.names if not name.startswith("python")]
            else:
                others.append(step)
        if not names:
            return others
        reason = "Caffe needs their headers and libraries."
        title = "Install what Caffe is built with"
        return [install_step(title, reason, list(dict.fromkeys(names)), self.target), *others]

    def _conda_steps(self) -> list[Step]:
        libraries = self.route.libraries
        versions = {"protobuf": libraries.protobuf, "opencv": libraries.opencv, "boost": libraries.boost}
        limit = self.matrix.compiler_limit(self.nvcc.cuda) if self.nvcc else ""
        specs = [f"gxx={min(_CONDA_GCC, limit or _CONDA_GCC, key=numbers)}", *PYTHON_PACKAGES]
        specs += ["git"] if self._lacks_git else []
        specs += [each.conda.format(**versions) for each in self._dependencies if each.conda]
        for step in self.nvcc.steps if self.nvcc else ():
            if isinstance(step.action, CondaPackages):
                specs += step.action.specs
        reason = (
            "conda-forge has the compiler and the libraries that Caffe is built with. The system's stay as they are."
        )
        if self.is_new_environment:
            return creation_steps(self.environment, specs, reason, self.target, self.matrix)
        missing = [spec for spec in specs if not has_conda_spec(spec, self.environment)]
        if not missing:
            return []
        return [conda_step("Install what Caffe is built with", reason, "install", missing, self.environment)]

    @property
    def _can_make_venv(self) -> bool:
        return not self.is_new_environment or self._has(f"/usr/lib/python{self.route.python}/ensurepip/__init__.py")

    def _venv_steps(self) -> list[Step]:
        if not self.is_new_environment:
            return []
        python, prefix = self.route.python, self.environment.prefix
        action = CreateVenv(prefix, (f"/usr/bin/python{python}",), is_base_coming=not self._can_make_venv)
        reason = "pycaffe goes there. This system's Boost.Python serves no other Python."
        steps = [Step(title=f"Create a Python {python} environment in {prefix}", reason=reason, action=action)]
        if not self.matrix.has_feature("python", "bundles-recent-pip", python):
            reason = "An older one cannot read current wheels' tags."
            steps.append(pip_step("Update pip", reason, "install", ["pip>=20.3"], self.environment))
        return steps

    def _pip_steps(self) -> list[Step]:
        needed = [*(() if self.route.is_conda else PYTHON_PACKAGES), protobuf_requirement(self.route.libraries)]
        needed += self.other_requirements
        missing = [line for line in needed if not is_satisfied(line, self.environment, self.target)]
        if not missing:
            return []
        reason = "pycaffe imports them, and is compiled against that NumPy."
        return [pip_step("Install pycaffe's packages", reason, "install", missing, self.environment)]

    # The build

    def _is_built(self) -> bool:
        if self._cmake:
            objects, settings = posixpath.dirname(self._cmake.path), self._configuration.cmake_definitions()
        else:
            objects, settings = f"{self.folder}/{make_folders(self._config).objects}", [self._config]
        is_finished = self._text(f"{objects}/{STAMP}") == stamp_text(settings, is_finished=True)
        return is_finished and all(map(self._is_file, (self._programs()["caffe"], f"{self.folder}/{PYCAFFE}")))

    def _programs(self) -> dict[str, str]:
        """Return the path of each program that goes on the environment's PATH."""
        if self._cmake:
            tools = f"{posixpath.dirname(self._cmake.path)}/tools"
        else:
            tools = f"{self.folder}/{make_folders(self._config).link}/tools"
        has_all = not self.tree or all(self._is_file(f"{self.folder}/tools/{name}.cpp") for name in _TOOLS)
        return {name: f"{tools}/{name}" for name in (_TOOLS if has_all else _TOOLS[:1])}

    def _link_steps(self) -> list[Step]:
        prefix, programs = self.environment.prefix, self._programs()
        action = LinkCaffe(prefix, self.environment.python, tuple(programs.items()), f"{self.folder}/python")
        is_linked = all(self._link_target(f"{prefix}/bin/{name}") == path for name, path in programs.items())
        if is_linked and self._text(action.path_file).strip() == action.package_folder:
            return []
        privilege = privilege_for(self.context, f"{prefix}/bin/caffe") if self.context else "user"
        reason = "Then `caffe` and `import caffe` work wherever it is active."
        return [Step(title=f"Add Caffe to {prefix}", reason=reason, action=action, privilege=privilege)]

    # The machine's files. What cannot be told counts as absent.

    @property
    def _privilege(self) -> Privilege:
        with suppress(Unknown):
            if self.context:
                return privilege_for(self.context, f"{self.folder}/Makefile")
        return "user"

    def _has(self, pattern: str) -> bool:
        return is_present(self.context, pattern)

    def _is_file(self, path: str) -> bool:
        return self._has(glob.escape(path))

    def _text(self, path: str) -> str:
        with suppress(Unknown):
            return self._source(path)
        return ""

    def _link_target(self, path: str) -> str:
        with suppress(Unknown):
            entry = self.context.files.lstat(path) if self.context else None
            return entry.target if entry else ""
        return ""


def _outdates_build(step: Step) -> bool:
    """Of the Python packages, only NumPy is compiled against."""
    return not isinstance(step.action, PythonPackages) or "numpy" in step.action.requirements
