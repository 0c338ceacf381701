"""Plan what removes the obstacles to a Caffe tree's build, and then that build."""

from collections.abc import Sequence

from msgspec.structs import replace

from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.plan import Step
from cudafix.distros.development import development_packages
from cudafix.model.caffe_inputs import CaffeInputs
from cudafix.model.findings import Finding
from cudafix.model.wording import listing
from cudafix.planning.caffe_building import build_step, edit_steps
from cudafix.planning.caffe_config import Options, Tree
from cudafix.planning.repositories import install_step
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import by_hand
from cudafix.rules.caffe.obstacles import PYTHON, Obstacle, obstacles
from cudafix.rules.context import CheckContext


class Mending:
    """The steps for one tree. A rebuild meets every obstacle, also those that were no fault while it was not needed."""

    def __init__(self, context: CheckContext, finding: Finding, tree: Tree, inputs: CaffeInputs, cuda: str) -> None:
        self._finding, self._tree, self._inputs = finding, tree, inputs
        self._target = target_for(context)
        self._obstacles = obstacles(context, cuda)
        self._with_python = inputs.python_use != "off"
        python = next((each for each in self._obstacles if each.fault == PYTHON), None)
        if python and inputs.python_use in ("unasked", "built") and not self._is_curable(python):
            self._obstacles = [each for each in self._obstacles if each is not python]
            self._with_python = False

    def steps(self, options: Options, reason: str) -> list[Step]:
        """Return the steps that install, configure with these options too, change the source, and build."""
        settings = dict(pair for obstacle in self._obstacles for pair in obstacle.settings)
        additions = [pair for obstacle in self._obstacles for pair in obstacle.additions]
        options = replace(options, settings=tuple(settings.items()), additions=tuple(additions))
        return [*self._install(), *self._tree.configure(options, reason), *self._edit(), *self._by_hand()]

    def build(self) -> Step:
        folders = tuple(obstacle.program_folder for obstacle in self._obstacles if obstacle.program_folder)
        caffe, settings = self._tree.caffe, BuildSettings(program_folders=folders)
        return build_step(caffe.folder, caffe.config, settings, self._tree.privilege, with_python=self._with_python)

    def _is_curable(self, obstacle: Obstacle) -> bool:
        distro = self._target.distro
        return obstacle.has_cure and all(development_packages(distro, name) for name in obstacle.to_install)

    def _install(self) -> list[Step]:
        wanting = [each for each in self._obstacles if each.to_install and self._is_curable(each)]
        names = [name for obstacle in wanting for name in obstacle.to_install]
        packages = [package for name in names for package in development_packages(self._target.distro, name)]
        if not packages:
            return []
        reason = f"The build needs the headers and libraries for {_titles(wanting)}."
        return [install_step("Install what Caffe is built with", reason, list(dict.fromkeys(packages)), self._target)]

    def _edit(self) -> list[Step]:
        edits = [edit for obstacle in self._obstacles for edit in obstacle.edits]
        return edit_steps(self._inputs.sources, edits, self._tree.privilege)

    def _by_hand(self) -> list[Step]:
        """Return what is left to the user, for which the build waits."""
        steps = []
        for obstacle in self._obstacles:
            if not self._is_curable(obstacle):
                reason = f"{obstacle.evidence} cudafix knows no package or setting for that here.".strip()
                steps.append(by_hand(self._finding, f"Give the build what it needs for {obstacle.title}", reason))
        unforeseen = [each for each in self._obstacles if not each.is_whole_cure and self._is_curable(each)]
        if unforeseen:
            reason = f"What else to change for {_titles(unforeseen)} shows only once the packages are installed."
            steps.append(by_hand(self._finding, "Run the same `cudafix repair` again", reason))
        return steps


def _titles(found: Sequence[Obstacle]) -> str:
    return listing(obstacle.title for obstacle in found)
