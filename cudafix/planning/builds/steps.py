"""Write the steps that build packages in an environment: their tools first, and then each build."""

import ntpath
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.building import BuildPackage, BuiltFor
from cudafix.actions.packages import PythonPackages
from cudafix.actions.plan import Step
from cudafix.frameworks.names import COMPANIONS
from cudafix.model.requirements import PipOptions, name_of
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.planning.builds.host_tools import HostTools, git_steps, host_tools
from cudafix.planning.builds.recipes import architecture_variables, recipe_for
from cudafix.planning.builds.wanted import Wanted
from cudafix.planning.environments import is_satisfied, pip_step
from cudafix.planning.nvcc import ProvidedNvcc, provide_nvcc
from cudafix.planning.own_indexes import only_from
from cudafix.rules.context import CheckContext
from cudafix.solver.request import applies
from cudafix.solver.target import Environment, Target

_FIRST_TORCH_WITHOUT_PKG_RESOURCES = (2, 2)  # before it, cpp_extension imports what setuptools 70 dropped
_SETUPTOOLS_FOR_FOLDERS = "setuptools>=65.5"  # which builds editable wheels, and works outside the folder if told to


@dataclass
class BuildPlanner:
    """Plans builds against the PyTorch and CUDA in `built_for`, which the environment has or is about to get."""

    built_for: BuiltFor
    environment: Environment
    target: Target
    matrix: Matrix
    context: CheckContext | None
    options: PipOptions

    def steps(self, builds: Sequence[Wanted], reason: str = "") -> list[Step]:
        """Return the steps in their order. `reason` opens that of each build."""
        needs_git = any(wanted.source and wanted.source.address.startswith("git+") for wanted in builds)
        steps = [step for wanted in builds if wanted.is_wheel for step in self._plain_steps(wanted, ())]
        steps += git_steps(self.target, self.context) if needs_git else []
        steps += self._compiling_steps([wanted for wanted in builds if wanted.is_compiled], reason)
        # These come last, since a project's own package often requires its kernels.
        for wanted in builds:
            if not wanted.is_compiled and not wanted.is_wheel:
                steps += self._plain_steps(wanted, steps)
        return _after_their_tools(steps)

    def _compiling_steps(self, builds: Sequence[Wanted], reason: str) -> list[Step]:
        if not builds or self.target.os == "windows":
            return [self._windows_step(wanted, reason) for wanted in builds]
        titles = listing([wanted.title for wanted in builds])
        nvcc = provide_nvcc(
            self.built_for.cuda,
            self.environment,
            self.target,
            self.matrix,
            f"It compiles {titles}.",
            from_wheels=bool(self.built_for.torch),  # only PyTorch brings the wheels of the other libraries
        )
        tools = host_tools(nvcc, self.environment, self.target, self.matrix, self.context)
        steps = [*nvcc.steps, *tools.steps, *self._requirement_steps(builds, nvcc, titles), *tools.patches]
        return [*steps, *(self._build_step(wanted, self._settings(wanted, nvcc, tools), reason) for wanted in builds)]

    def _plain_steps(self, wanted: Wanted, earlier: Sequence[Step]) -> list[Step]:
        """Return the steps for a wheel, or for a source that is built without PyTorch."""
        assert wanted.source
        step, action = self._action(wanted, BuildSettings())
        action = replace(action, built_for=BuiltFor(), is_isolated=not action.editable)
        reason = f"{wanted.source.where} names it."
        if wanted.is_wheel:
            reason += " It is installed as it is."
        elif not wanted.system.is_read:
            reason += " Its files have not been read, so it is taken not to compile against PyTorch."
        if self.target.os == "windows":
            action = replace(action, is_by_hand=True)
        step = replace(step, title=f"Install {wanted.title}", reason=reason, action=action)
        if action.is_isolated:
            return [step]
        installs = [each.action for each in earlier if isinstance(each.action, PythonPackages)]
        planned = {line for install in installs for line in install.requirements}
        needed = [line for line in self._build_requirements(wanted) if line not in planned]
        missing = [line for line in needed if not is_satisfied(line, self.environment, self.target)]
        return [*self._tools_steps(missing, f"{wanted.title} is editable, and needs them to be installed."), step]

    def _requirement_steps(self, builds: Sequence[Wanted], nvcc: ProvidedNvcc, titles: str) -> list[Step]:
        """Install the build requirements into the environment, since an isolated build would get a torch of its own."""
        needed = ["setuptools", "wheel", "ninja", *nvcc.requirements]
        if self.built_for.torch and numbers(self.built_for.torch) < _FIRST_TORCH_WITHOUT_PKG_RESOURCES:
            needed.append("setuptools<70")
        for wanted in builds:
            needed += self._build_requirements(wanted)
        # The plan's other steps may replace CUDA's wheels, and an installer does not follow their extras then.
        is_torch_staying = has_torch(self.environment, self.built_for)
        missing = [line for line in needed if not is_satisfied(line, self.environment, self.target)]
        if not is_torch_staying:
            missing += nvcc.requirements
        reason = f"{titles} will be compiled in the environment itself, against the packages that it holds."
        return self._tools_steps(missing, reason)

    def _build_requirements(self, wanted: Wanted) -> list[str]:
        """Return what a package's build imports, apart from the PyTorch that the plan has chosen."""
        needed = []
        backend = wanted.system.backend.partition(".")[0]
        if wanted.source and wanted.source.folder and backend == "setuptools":
            is_recent = numbers(self.environment.python) >= (3, 7)
            needed += [_SETUPTOOLS_FOR_FOLDERS if is_recent else "setuptools", "wheel"]
        if wanted.source and wanted.source.editable and backend == "hatchling":
            needed.append("editables")  # which it asks for only once it runs
        for line in (*recipe_for(wanted.name).requires, *wanted.system.requires):
            requirement = Requirement(line)
            is_planned = name_of(line) in ("torch", *COMPANIONS)
            if not is_planned and applies(str(requirement.marker or ""), self.target, self.environment.python):
                requirement.marker = None
                needed.append(str(requirement))
        return needed

    def _tools_steps(self, missing: Sequence[str], reason: str) -> list[Step]:
        if not missing:
            return []
        step = pip_step("Install the build tools", reason, "install", missing, self.environment)
        assert isinstance(step.action, PythonPackages)
        options = replace(self._unhashed_options, no_deps=False)  # a lock does not list what these require
        return [replace(step, action=replace(step.action, options=options))]

    @property
    def _unhashed_options(self) -> PipOptions:
        """The options for what a lock file has no hash for: the build tools, a folder or a repository."""
        if not self.options.require_hashes:
            return self.options
        # A hash in a constraint would make hashes required again.
        return replace(self.options, require_hashes=False, locked=(), constraints=())

    def _settings(self, wanted: Wanted, nvcc: ProvidedNvcc, tools: HostTools) -> BuildSettings:
        recipe = recipe_for(wanted.name)
        variables = self._variables(wanted, nvcc.cuda)
        if nvcc.home == self.environment.prefix:  # only nvcc knows where conda keeps CUDA's headers
            processor = "sbsa" if self.target.processor == "aarch64" else self.target.processor
            variables["CPATH"] = f"{nvcc.home}/targets/{processor}-linux/include"
        if not recipe.needs_torch:  # no framework loads CUDA's libraries before it
            variables["LDFLAGS"] = f"-Wl,-rpath,{nvcc.home}/lib64 -Wl,-rpath,{nvcc.home}/lib"
        return BuildSettings(
            cuda_home=nvcc.home,
            is_from_wheels=nvcc.is_from_wheels,
            c_compiler=tools.c_compiler,
            cxx_compiler=tools.cxx_compiler,
            program_folders=(posixpath.dirname(self.environment.interpreter),),  # for ninja and cmake
            variables=tuple(variables.items()),
            job_mib=recipe.job_mib,
        )

    def _variables(self, wanted: Wanted, cuda: str) -> dict[str, str]:
        """Return the package's own variables. A GPU that is newer than nvcc gets the PTX of the nearest before it."""
        release = self.matrix.cuda_release(cuda)
        sms = set()
        for sm in self.built_for.sms:
            earlier = [known for known in release.sms if known <= sm] if release else []
            sms.add(max(earlier, default=sm))
        with_ptx = sms != set(self.built_for.sms)
        architectures = architecture_variables(wanted.name, wanted.version, sorted(sms), with_ptx=with_ptx)
        return dict(recipe_for(wanted.name).variables) | architectures

    def _action(self, wanted: Wanted, settings: BuildSettings) -> tuple[Step, BuildPackage]:
        """Return the pip step that the build stands for, and the build."""
        is_installed = bool(wanted.name and self.environment.package(wanted.name))
        step = pip_step("", "", "reinstall" if is_installed else "install", [wanted.requirement], self.environment)
        assert isinstance(step.action, PythonPackages)
        options = self._unhashed_options if wanted.source else self.options
        if wanted.index_url:
            options = only_from(wanted.index_url, options)
        install = replace(step.action, options=options).narrowed_to(step.action.requirements)
        action = BuildPackage(install=install, settings=settings, built_for=self.built_for, extras=wanted.extras)
        source = wanted.source
        if not source:
            return step, replace(action, name=wanted.name)
        action = replace(action, address=source.address, folder=source.folder)
        if source.editable and source.folder:
            action = replace(action, editable=True, backend=wanted.system.backend)
            action = replace(action, backend_path=wanted.system.backend_path)
        return step, action

    def _build_step(self, wanted: Wanted, settings: BuildSettings, reason: str) -> Step:
        step, action = self._action(wanted, settings)
        sentences = [reason, f"It is compiled {self._against(wanted)}, which can take long."]
        if action.editable:
            sentences.append("Its binaries go into that folder, where undo leaves them.")
        return replace(step, title=f"Build {wanted.title}", reason=" ".join(filter(None, sentences)), action=action)

    def _against(self, wanted: Wanted) -> str:
        against = f"against CUDA {self.built_for.cuda}"
        if recipe_for(wanted.name).needs_torch:
            against = f"against PyTorch {self.built_for.torch} and CUDA {self.built_for.cuda}"
        if self.built_for.sms:
            return f"{against}, for {listing([f'sm_{sm}' for sm in self.built_for.sms])}"
        return against

    def _windows_step(self, wanted: Wanted, reason: str) -> Step:
        """Leave the build to a person, since it needs the shell that Visual Studio sets up."""
        step, action = self._action(wanted, BuildSettings())
        variables = self._variables(wanted, self.built_for.cuda) | {"DISTUTILS_USE_SDK": "1"}
        reason += (
            f" It is compiled {self._against(wanted)}, in Visual Studio's x64 developer prompt. That needs setuptools,"
            f" wheel and ninja in {ntpath.basename(self.environment.prefix)}, and nvcc, which `cudafix install"
            f" cuda=={self.built_for.cuda}` supplies. First set {listing([f'{n}={v}' for n, v in variables.items()])}."
        )
        action = replace(action, is_by_hand=True)
        return replace(step, title=f"Build {wanted.title}", reason=reason.strip(), action=action)


def _after_their_tools(steps: Sequence[Step]) -> list[Step]:
    """Make each build wait for the steps before it. Otherwise a user's step runs before root's."""
    is_blocked = follows_root = False
    waiting = []
    for step in steps:
        if isinstance(step.action, BuildPackage):
            step = replace(step, blocked=is_blocked and step.action.executable, follows_root=follows_root)
        is_blocked = is_blocked or step.manual
        follows_root = follows_root or step.privilege == "root"
        waiting.append(step)
    return waiting


def has_torch(environment: Environment, built_for: BuiltFor) -> bool:
    """Tell whether the environment has the PyTorch that the builds are for, if they are for any."""
    installed = environment.frameworks.get("torch")
    if not built_for.torch:
        return True
    return installed is not None and (installed.version, installed.cuda) == (built_for.torch, built_for.cuda)
