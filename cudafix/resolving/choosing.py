"""Choose the Python, the date and the stack for which a request is resolved, and say what came of it."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement

from cudafix.actions.plan import Plan
from cudafix.frameworks.names import PACKAGED
from cudafix.model.notes import Note
from cudafix.model.requirements import name_of
from cudafix.model.versions import numbers
from cudafix.planning.stacks import new_environment_of
from cudafix.planning.targets import PlanTarget
from cudafix.projects.installed import admits
from cudafix.resolving import steps
from cudafix.resolving.dates import date_of_pins
from cudafix.resolving.search import JointSearch, Problem, Resolved, versions_of
from cudafix.resolving.suitability import framework_of, oldest_series
from cudafix.resolving.uv import Query, Resolution, Unsolvable
from cudafix.solver.request import USUAL_PYTHON, request_for

_PYTHONS = (USUAL_PYTHON, "3.11", "3.10", "3.9", "3.8", "3.13", "3.14")
_TURN_OFF = "`--as-of today` takes the newest instead."


class Found(NamedTuple):
    search: JointSearch
    resolved: Resolved
    notes: tuple[str, ...] = ()


def _series(version: str) -> tuple[int, ...]:
    """Return the numbers that tell a feature release. xformers, at 0.0.35, counts its own in the third."""
    parts = numbers(version)
    return parts[:3] if parts[:2] == (0, 0) else parts[:2]


class Chooser:
    def __init__(self, problem: Problem, offline: Plan | None, pins: Mapping[str, str], as_of: str) -> None:
        """`offline` is the solver's own plan, if it knows a GPU package in the request. `pins` are the files'."""
        self.problem, self.offline, self.pins, self.as_of = problem, offline, pins, as_of
        target = problem.target
        self.request = request_for(problem.specs, target)
        first = offline.stack["python"] if offline else target.default_python
        self.pythons = [each for each in dict.fromkeys((first, *_PYTHONS)) if each and self.request.admits_python(each)]
        self._surveys: dict[str, Resolution | None] = {}

    def plan(self) -> Plan:
        """Return the plan with its resolved set. Raises Unsolvable if there is none."""
        pythons = self._pythons_to_try()
        date = self._date(pythons[0])
        found = self._dated(pythons, date) if date else self._first_of(pythons)
        search, (plan, packages, ruled_out), notes = found
        staying = {name: package.version for name, package in search.staying(plan).items()}
        asked = set(map(name_of, steps.requirements_of(plan)))
        left_out = {spec.name for spec in search.request.other_packages} - asked
        left_out.update(map(name_of, self.problem.wheels))
        notes += tuple(self._notes(found, staying, ruled_out))
        target = self.problem.target
        if asked and isinstance(target, PlanTarget) and target.manifest and not new_environment_of(plan):
            plan = steps.for_locking(plan, packages, staying)
        elif asked:
            plan = steps.with_resolution(plan, packages, staying, left_out)
        return replace(plan, notes=(*map(Note, notes), *plan.notes))

    def _survey(self, python: str) -> Resolution | None:
        """Return the newest release of each named package that the request allows, whatever the others need."""
        if python not in self._surveys:
            lines = [spec.name + spec.versions for spec in self.request.other_packages]
            lines += [f"{name}=={version}" for name, version in self.pins.items()]
            query = Query(python=python, requirements=tuple(lines), is_shallow=True)
            try:
                self._surveys[python] = self.problem.resolver.resolve(query) if lines else {}
            except Unsolvable:
                self._surveys[python] = None
        return self._surveys[python]

    def _pythons_to_try(self) -> list[str]:
        """Put first the Python for which the most pins have wheels. The present environment's is tried alone."""
        if not self.pythons:
            raise Unsolvable("The request allows no Python that cudafix knows")
        bounded = [spec.name for spec in self.request.other_packages if set(spec.versions) & set("=<")]

        def lacking_wheels(python: str) -> int:
            survey = self._survey(python)
            if survey is None:
                return len(bounded) + 1
            return sum(not survey[name].has_wheel for name in bounded if name in survey)

        with_wheels = (python for python in self.pythons if not bounded or not lacking_wheels(python))
        best = next(with_wheels, "") or min(self.pythons, key=lacking_wheels)
        is_present = JointSearch(self.problem, best).environment is not None
        if is_present and not (self.offline and new_environment_of(self.offline)):
            return [best]
        return [best, *(python for python in self.pythons if python != best)]

    def _date(self, python: str) -> str:
        if self.as_of:
            return "" if self.as_of == "today" else self.as_of
        return date_of_pins(self.pins, self._survey(python) or {}, datetime.date.today()) if self.pins else ""

    def _first_of(self, pythons: Sequence[str]) -> Found:
        errors = []
        for python in pythons:
            try:
                return self._newest(JointSearch(self.problem, python))
            except Unsolvable as error:
                errors.append(error)
        raise errors[0]

    def _newest(self, search: JointSearch) -> Found:
        """Take the solver's own stack, unless that fails or holds a named package back."""
        candidates, errors = [], []
        if self.offline and self.offline.stack["python"] == search.python:
            try:
                candidates.append(search.settle(search.query_for(self.offline, {}), self.offline))
            except Unsolvable as error:
                errors.append(error)
            search = JointSearch(self.problem, search.python)  # what failed with that stack may work with another
        if not candidates:
            try:
                candidates.append(search.settle(search.open_query()))
            except Unsolvable as error:
                raise (errors[0] if errors else error) from None
        floors = self._floors(search, candidates[0])
        if floors:
            with suppress(Unsolvable):
                fresh = JointSearch(self.problem, search.python)
                candidates.append(fresh.settle(replace(fresh.open_query(), constraints=floors)))
        return Found(search, min(candidates, key=lambda resolved: len(self._behind(search.python, resolved))))

    def _floors(self, search: JointSearch, resolved: Resolved) -> tuple[str, ...]:
        """Return bounds that bring named packages up to date. NumPy and the like give way to a framework."""
        if self.problem.conda_bounds:  # a newer release would outrank those, and replace conda's packages
            return ()
        bounded = set()
        for framework in PACKAGED:
            if framework in resolved.plan.stack:
                bounded |= {name_of(bound) for build in search.suitable(framework) for bound in build.bounds}
        behind = self._behind(search.python, resolved)
        newest = self._survey(search.python) or {}
        raised = [name for name in behind if name in newest and name not in bounded]
        raised = [name for name in raised if newest[name].version != resolved.packages[name].version]
        # The solver has weighed the releases that it knows, and could not judge a later one.
        chosen = self.offline.stack if self.offline else {}
        raised = [name for name in raised if chosen.get(name) != resolved.packages[name].version]
        return tuple(f"{name}>={newest[name].version}" for name in raised)

    def _behind(self, python: str, resolved: Resolved) -> dict[str, str]:
        """Return the named packages that would come in an older series than their newest, with that newest version."""
        unpinned = [spec.name for spec in self.request.other_packages if "==" not in spec.versions]
        coming = {name: resolved.packages[name] for name in unpinned if name in resolved.packages}
        if not any(pin.source for pin in coming.values()):
            return {}
        # An old Python hides the releases that have dropped it.
        newest = self._survey(max(python, USUAL_PYTHON, key=numbers)) or self._survey(python) or {}
        return {
            name: newest[name].version
            for name, pin in coming.items()
            if pin.source and name in newest and _series(pin.version) < _series(newest[name].version)
        }

    def _dated(self, pythons: Sequence[str], date: str) -> Found:
        """Resolve as of a date. Where the hardware needs a later framework, move that and what it needs, no more."""
        said = f"Resolved as of {date}"
        if not self.as_of:
            said = f"The pins are all over a year old, so the rest is resolved as of {date}, the date of the latest"
        errors = []
        for is_exact in (True, False):
            for python in pythons:
                search = JointSearch(self.problem, python)
                query = replace(search.open_query(), date=date, undated=tuple(self.pins))
                try:
                    resolved = search.settle(query) if is_exact else self._nearest_to(search, query)
                except Unsolvable as error:
                    errors.append(error)
                    continue
                but = "" if is_exact else ", but for what this GPU and driver need newer"
                return Found(search, resolved, (f"{said}{but}. {_TURN_OFF}",))
        if self.as_of:
            raise Unsolvable(f"As of {date}: {errors[0]}")
        note = f"The pins are all over a year old, but nothing resolves as of {date}, so the rest is today's."
        return self._first_of(pythons)._replace(notes=(note,))

    def _nearest_to(self, search: JointSearch, dated: Query) -> Resolved:
        """Keep the versions of a date where they fit beside the oldest frameworks that suit the machine."""
        target, matrix = self.problem.target, self.problem.matrix
        # --relax may have moved a pin past the date.
        moved = {spec.name for spec in self.request.specs if "==" in spec.versions} - set(self.pins)
        lines = tuple(name_of(line) if name_of(line) in moved else line for line in dated.requirements)
        then = versions_of(self.problem.resolver.resolve(replace(dated, requirements=lines)))
        frameworks = filter(None, (framework_of(name, target, matrix) for name in then))
        oldest = [oldest_series(builds) for builds in map(search.suitable, frameworks) if builds]
        query = replace(search.open_query(), preferred={**then, **dated.preferred})
        with suppress(Unsolvable):
            return JointSearch(self.problem, search.python).settle(replace(query, constraints=tuple(oldest)))
        return search.settle(query)

    def _notes(self, found: Found, staying: Mapping[str, str], ruled_out: Sequence[str]) -> Iterator[str]:
        python, packages = found.search.python, found.resolved.packages
        if python != self.pythons[0]:
            yield f"Python {python} is taken, since these packages are not to be had for Python {self.pythons[0]}."
        behind = self._behind(python, found.resolved)
        for name in [name for name in behind if name in found.resolved.plan.stack]:
            if self.problem.matrix.package_release(name, behind[name], self.problem.target.platform) is None:
                newest = behind.pop(name)
                yield (
                    f"{name} {packages[name].version} is taken, as the matrix cannot tell whether {newest} suits this "
                    f"machine. To take it anyway, ask for {name}=={newest}."
                )
        if behind:
            listed = ", ".join(f"{name} {packages[name].version} (newest: {newest})" for name, newest in behind.items())
            yield f"Older than the newest release, to fit this machine and the rest: {listed}."
        yield from filter(None, ruled_out)
        for bound in map(Requirement, self.problem.conda_bounds):
            pin = packages.get(name_of(bound.name))
            if pin and not admits(str(bound.specifier), pin.version):
                yield f"pip replaces conda's {bound} with {pin.version}, to suit the pip packages."
        built = [name for name, pin in packages.items() if not pin.has_wheel and pin.version != staying.get(name)]
        if built:
            yield f"Built from source once you agree, as there is no wheel: {', '.join(built)}."
