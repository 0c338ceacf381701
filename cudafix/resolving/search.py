"""Find a stack and a set of packages that agree: the solver knows the hardware, and uv the dependencies.

The two take turns. The GPU packages in uv's answer go to the solver as pins, and what the solver's plan then asks
for goes back to uv, until neither has more to add. A release that cannot work is ruled out, and uv starts again.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.actions.plan import Plan
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, PACKAGED, extensions_with, packages_of
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package
from cudafix.planning.stacks import new_environment_of
from cudafix.projects.installed import admits
from cudafix.projects.specs import Spec
from cudafix.resolving import steps
from cudafix.resolving.suitability import constraint_to, framework_of, implied_specs, misfits, suitable_builds
from cudafix.resolving.uv import Query, Resolution, Resolver, Unsolvable
from cudafix.solver.dependents import dependents_bounds
from cudafix.solver.request import StackRequest, request_for
from cudafix.solver.target import Environment, Target

_MOST_ROUNDS = 8

Planner = Callable[[Sequence[Spec]], Plan]


class Resolved(NamedTuple):
    plan: Plan  # the solver's, whose steps do not have the resolved versions yet
    packages: Resolution
    ruled_out: tuple[str, ...] = ()  # why a newer release was passed over, a sentence each


class Problem(NamedTuple):
    specs: Sequence[Spec]
    target: Target
    matrix: Matrix
    resolver: Resolver
    plan_for: Planner
    address_of: Callable[[str], str]  # gives the mirror of one of PyTorch's indexes
    wheels: Sequence[str] = ()  # those named by address, which steps of their own install
    conda_bounds: Sequence[str] = ()  # on what conda installs beside these packages


def versions_of(resolution: Resolution) -> dict[str, str]:
    return {name: pin.version for name, pin in resolution.items()}


class JointSearch:
    """The search for one Python."""

    def __init__(self, problem: Problem, python: str) -> None:
        self.problem, self.python = problem, python
        self.target, self.matrix = problem.target, problem.matrix
        self.specs = [*problem.specs, Spec("python", f"=={python}.*")]
        self.request: StackRequest = request_for(self.specs, self.target)
        self._builds: dict[str, list[Build]] = {}
        self._ruled_out: dict[str, str] = {}  # each constraint, with its reason

    def suitable(self, framework: str) -> list[Build]:
        if framework not in self._builds:
            self._builds[framework] = suitable_builds(framework, self.request, self.target, self.matrix)
        return self._builds[framework]

    @cached_property
    def environment(self) -> Environment | None:
        """The present environment, if a stack for this Python would go into it."""
        present = self.target.environment
        return present if present and present.kind != "system" and present.python == self.python else None

    def staying(self, plan: Plan | None) -> dict[str, Package]:
        """Return the installed packages that a plan leaves in place, unless a resolved version replaces them."""
        if self.environment is None or (plan and new_environment_of(plan)):
            return {}
        packages = {package.name: package for package in self.environment.packages[::-1] if package.manager == "pip"}
        if plan is None:
            return packages
        going = steps.removed_by(plan)
        torch = [line for line in steps.requirements_of(plan) if name_of(line) == "torch"]
        if "torch" in going or ("torch" in packages and not _are_met(torch, {"torch": packages["torch"].version})):
            going |= {"torch", *COMPANIONS, *extensions_with("on-index")}  # each is built for one torch
        return {name: package for name, package in packages.items() if name not in going}

    def named(self) -> list[str]:
        """Return the request as requirements. The frameworks come last, so that what pins them chooses them."""
        lines = [str(spec) for spec in self.request.other_packages]
        lines += [spec.name + spec.versions for spec in self.request.specs if spec.name in COMPANIONS]
        frameworks = [name for name in self.request.frameworks if name in PACKAGED]
        return lines + [self.suitable(name)[0].package for name in frameworks if self.suitable(name)]

    def open_query(self) -> Query:
        """Return the query that leaves the frameworks' versions to uv."""
        return self._query(self.named(), None)

    def query_for(self, plan: Plan, preferred: Mapping[str, str]) -> Query:
        """Return the query for a plan's own stack."""
        staying = self.staying(plan)
        lines = [*map(str, self.request.other_packages), *steps.requirements_of(plan)]
        # A framework that the plan keeps is in none of its steps.
        lines += [f"torch=={staying['torch'].version}"] if "torch" in plan.stack and "torch" in staying else []
        installed = {name: package.version for name, package in staying.items()}
        indexes = {}
        for name, address in steps.indexes_of(plan).items():
            if not _are_met([line for line in lines if name_of(line) == name], installed):
                indexes[name] = self.problem.address_of(address)
        query = self._query(lines, plan)
        return replace(query, indexes=indexes, preferred={**query.preferred, **preferred})

    def _query(self, requirements: Sequence[str], plan: Plan | None) -> Query:
        staying = self.staying(plan)
        names = set(map(name_of, requirements))
        # Two builds of one framework would unpack into one folder, as onnxruntime and onnxruntime-gpu do.
        frameworks = [name for name in PACKAGED if name in packages_of(name, "rival") and name not in names]
        without = [name for name in frameworks if name in self.request.frameworks or (plan and name in plan.stack)]
        return Query(
            python=self.python,
            requirements=tuple(dict.fromkeys([*requirements, *self.problem.wheels])),
            without=tuple(without),
            installed=tuple(staying.values()),
            preferred={name: package.version for name, package in staying.items()},
        )

    def ask(self, query: Query) -> Resolution:
        """Resolve within what suits the machine, and if possible within what the environment's other packages need.

        Where that is not possible, the installer's simulation names the package that would break, and stops.
        conda's packages count among those others.
        """
        frameworks = {"torch", *self._builds, *self.request.frameworks} & set(PACKAGED)
        suitable = filter(None, map(self.suitable, frameworks))
        limits = [constraint_to(builds, self.target, self.matrix) for builds in suitable]
        query = replace(query, constraints=(*query.constraints, *sorted(limits), *self._ruled_out))
        bounds = [*self.problem.conda_bounds, *(self._neighbours_bounds if query.installed else ())]
        if bounds:
            with suppress(Unsolvable):
                return self.problem.resolver.resolve(replace(query, constraints=(*query.constraints, *bounds)))
        return self.problem.resolver.resolve(query)

    @cached_property
    def _neighbours_bounds(self) -> list[str]:
        bounds = dependents_bounds(self.request, self.environment, self.target) if self.environment else ()
        return [bound.name + bound.versions for bound in bounds]

    def settle(self, query: Query, plan: Plan | None = None) -> Resolved:
        """Return the first stack that a query leads to and that works. `plan` is the one that it was made for."""
        for _ in range(_MOST_ROUNDS):
            try:
                resolution = self.ask(query)
            except Unsolvable as error:
                raise Unsolvable(" ".join([*self._ruled_out.values(), str(error)])) from None
            before = dict(self._ruled_out)
            resolved = self._agree(resolution, plan)
            if resolved:
                return resolved
            if self._ruled_out == before:
                break
        raise Unsolvable(" ".join(self._ruled_out.values()).removesuffix(".") or "The stack's versions do not settle")

    def _agree(self, resolution: Resolution, made_for: Plan | None) -> Resolved | None:
        """Plan for a set's GPU packages, and resolve for that plan, until they agree. Else rule a release out."""
        implied: dict[str, Spec] = {}
        for _ in range(_MOST_ROUNDS):
            versions = versions_of(resolution)
            implied |= implied_specs(versions, self.target, self.matrix)
            plan = self.problem.plan_for([*self.specs, *implied.values()])
            target = replace(self.target, driver=plan.stack.get("driver", self.target.driver))
            unfit = dict(misfits(versions, plan.stack, self.python, target, self.matrix))
            if unfit:
                self._ruled_out |= unfit
                return None
            if plan.conflicts:
                self._rule_out_a_pin(implied, versions, plan.conflicts[0])
                return None
            if self._is_answer_to(plan, resolution, made_for):
                return Resolved(plan, resolution, tuple(self._ruled_out.values()))
            try:
                resolution, made_for = self.ask(self.query_for(plan, versions)), plan
            except Unsolvable as error:
                self._rule_out_a_pin(implied, versions, f"{error}.")
                return None
        return None

    def _is_answer_to(self, plan: Plan, resolution: Resolution, made_for: Plan | None) -> bool:
        """Whether a set has all that a plan asks for, from the right places, so that uv need not be asked again."""
        asked_before = steps.requirements_of(made_for) if made_for else []
        new = [line for line in steps.requirements_of(plan) if line not in asked_before]
        if any("[" in line for line in new if line not in self.named()):  # no set tells whether it has an extra
            return False
        if steps.indexes_of(plan) != (steps.indexes_of(made_for) if made_for else {}):
            return False
        staying = self.staying(plan)
        if any(not pin.source and name not in staying for name, pin in resolution.items()):
            return False
        without = self.query_for(plan, {}).without
        return not set(without) & set(resolution) and _are_met(new, versions_of(resolution))

    def _rule_out_a_pin(self, implied: Mapping[str, Spec], versions: Mapping[str, str], reason: str) -> None:
        """Rule out the release that keeps the solver from a stack: one without which it finds one, or a framework."""
        pinned = [name for name, spec in implied.items() if spec.versions and name in versions]
        frameworks = [name for name in pinned if framework_of(name, self.target, self.matrix)]
        for name in frameworks:
            self.suitable(implied[name].name)  # from now on it is held to its builds, though nobody named it

        def is_in_the_way(name: str) -> bool:
            others = [spec for other, spec in implied.items() if other != name]
            return bool(frameworks) and not self.problem.plan_for([*self.specs, *others]).conflicts

        has_conflict = bool(self.problem.plan_for([*self.specs, *implied.values()]).conflicts)
        others = [name for name in pinned if name not in frameworks and has_conflict]
        culprit = next(filter(is_in_the_way, others), next(iter(frameworks[::-1] or pinned), ""))
        if not culprit:
            raise Unsolvable(reason.removesuffix("."))
        constraint = f"{culprit}!={versions[culprit].partition('+')[0]}"
        self._ruled_out[constraint] = "" if reason in self._ruled_out.values() else reason


def _are_met(requirements: Sequence[str], versions: Mapping[str, str]) -> bool:
    for line in requirements:
        name = name_of(line)
        if name not in versions or not admits(str(Requirement(line).specifier), versions[name]):
            return False
    return True
