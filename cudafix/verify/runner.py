"""Run verify's stages, from the driver to the frameworks, and stop at the first that fails."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from compat_matrix import coverage
from cudafix.loader.process import ProcessModel
from cudafix.model.errors import Unknown
from cudafix.model.libraries import DRIVER_API
from cudafix.model.snapshot import DlopenCall, Workload
from cudafix.model.wording import count
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import capabilities
from cudafix.verify import bandwidth, busy, frameworks, libraries
from cudafix.verify.caffe import run_caffe
from cudafix.verify.driver_child import COUNT
from cudafix.verify.results import Device, Results, run_child, script
from cudafix.verify.stages import Attempt, Stage, fault_of

DRIVER_SECONDS = 60.0
FRAMEWORK_SECONDS = 300.0  # a first import from a network disk takes minutes
COMPILING_SECONDS = 1800.0  # TensorFlow warns that compiling its PTX for a newer GPU may take this long


@dataclass
class Runner:
    context: CheckContext
    variables: Mapping[str, str]
    workloads: Sequence[Workload]
    were_named: bool = False
    seconds: float | None = None  # for each child, in place of the usual limits
    _free_mib: dict[int, int | None] = field(default_factory=dict)

    def run(self) -> Iterator[Attempt]:
        """Yield each attempt as it ends. A stage is tried on every GPU, or framework, even if one of them fails."""
        driver = self._driver()
        yield driver
        if driver.fault:
            return
        devices = driver.results.devices
        for run_stage in (self._copy, self._kernel):
            available = []
            has_failed = False
            for device in devices:
                attempt = run_stage(device)
                yield attempt
                if attempt.fault:
                    has_failed = True
                if not attempt.is_busy:
                    available.append(device)
            if has_failed or not available:
                return
            devices = available
        yield from self._frameworks(devices, len(driver.results.devices))

    def _frameworks(self, devices: Sequence[Device], total: int) -> Iterator[Attempt]:
        """Try each framework. A GPU that is nearly full is hidden, so that it does not stop the test on the others."""
        with_room = [device for device in devices if self._has_room(device)]
        indices = [device.index for device in with_room or devices]
        variables = self.variables
        if len(indices) < total:
            variables = busy.showing_only(indices, variables)
        for workload in self.workloads:
            yield self._framework(workload, indices, variables)

    def _has_room(self, device: Device) -> bool:
        free_mib = self._free_mib[device.index]
        return not free_mib or free_mib >= busy.ROOM_MIB  # the driver may not have said

    def _driver(self) -> Attempt:
        attempt = self._through_the_driver("driver", "Driver", "list")
        results = attempt.results
        if not attempt.fault:
            attempt.summary = count(len(results.devices), "GPU") + (
                f", CUDA up to {results.cuda}" if results.cuda else ""
            )
        attempt.remarks += libraries.difference_findings("The driver test", attempt.libraries)
        return attempt

    def _copy(self, device: Device) -> Attempt:
        attempt = self._through_the_driver("copy", "Copy", "copy", device)
        self._free_mib[device.index] = attempt.results.free_mib
        if not attempt.fault and (transfer := attempt.results.transfer):
            attempt.summary = bandwidth.describe(device, transfer)
            attempt.remarks += bandwidth.bandwidth_findings(device, transfer)
        return attempt

    def _kernel(self, device: Device) -> Attempt:
        attempt = self._through_the_driver("kernel", "Kernel", "kernel", device)
        attempt.summary = attempt.summary or f"compiled from PTX, and right in all {COUNT:,} values"
        return attempt

    def _through_the_driver(self, stage: Stage, title: str, task: str, device: Device | None = None) -> Attempt:
        words = [task, str(device.index)] if device else [task]
        variables = {name: value for name, value in self.variables.items() if name != "CUDA_DISABLE_PTX_JIT"}
        results = run_child(
            lambda path: [sys.executable, "-I", "-S", "-B", script("driver_child.py"), path, *words],
            # A kernel from the cache would not prove the compiler.
            {**variables, "CUDA_CACHE_DISABLE": "1"},
            self.seconds or DRIVER_SECONDS,
        )
        model = None
        if self.context.snapshot.system.loader.is_glibc:
            with suppress(Unknown):
                model = ProcessModel(self.context.searcher, sys.executable)
                model.open(DlopenCall(DRIVER_API))
        attempt = Attempt(
            stage=stage,
            title=title,
            subject=f"GPU {device.index}" if device else "",
            summary=results.problem,
            fault=fault_of(results),
            results=results,
            libraries=libraries.compare(self.context, model, results.mapped),
        )
        if device and (reason := busy.why_busy(device, results)):
            busy.mark_busy(attempt, reason)
        return attempt

    def _framework(self, workload: Workload, indices: Sequence[int], variables: Mapping[str, str]) -> Attempt:
        attempt = Attempt(stage="framework", title=workload.title, subject=workload.name)
        if workload.cuda.is_absent:
            attempt.summary = "this build is for the CPU only"
            # Beside a GPU build, a CPU build is usually some other package's dependency.
            if not self.were_named and any(not other.cuda.is_absent for other in self.workloads):
                attempt.is_skipped = True
                attempt.remarks.append(frameworks.left_on_the_cpu(workload))
            else:
                attempt.fault = "cpu-build"
            return attempt
        attempt.results = self._run_workload(workload, len(indices), variables)
        attempt.fault, attempt.summary = frameworks.judge(attempt.results)
        free = {index: self._free_mib[index] for index in indices}
        if attempt.fault in ("error", "cpu") and (reason := busy.why_no_room(attempt.results, free)):
            busy.mark_busy(attempt, reason)
        if attempt.status == "passed" and len(attempt.results.seen) < len(self._free_mib):
            attempt.remarks.append(
                frameworks.on_some_gpus(workload, attempt.results, len(indices), len(self._free_mib))
            )
        model = None
        with suppress(Unknown):
            model = next((process for judged, process in self.context.processes if judged is workload), None)
        attempt.libraries = libraries.compare(self.context, model, attempt.results.mapped)
        attempt.remarks += libraries.difference_findings(workload.title, attempt.libraries)
        return attempt

    def _run_workload(self, workload: Workload, gpus: int, variables: Mapping[str, str]) -> Results:
        seconds, python = self.seconds or framework_seconds(self.context, workload), self.context.snapshot.python.value
        if workload.name != "caffe":
            assert python, "a framework's package lies in an environment"
            windows = self.context.snapshot.windows
            if windows and windows.python and windows.python.activated:  # as `check` judges a conda environment
                variables = {**variables, "PATH": ";".join([*windows.python.activated, variables.get("PATH", "")])}
            return frameworks.run_framework(python.interpreter, workload.name, gpus, variables, seconds)
        if not workload.program:
            return Results(error="its `caffe` program is not built; `make tools` builds it")
        return run_caffe(workload.program, range(gpus), variables, seconds)


def framework_seconds(context: CheckContext, workload: Workload) -> float:
    """Return how long a framework may take, which is far longer where the driver must first compile all its kernels."""
    coverages = [coverage(workload.architectures.value or (), sm) for sm in capabilities(context)]
    return COMPILING_SECONDS if "ptx" in coverages else FRAMEWORK_SECONDS
