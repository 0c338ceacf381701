"""Ask NVML, as a script in a child process: a failing GPU can hang or crash whoever asks about it.

The argument is the folder that holds pynvml. The first line of output describes the driver and its GPUs. After that,
each line of input is answered with every GPU's readings. All output is JSON, one object a line.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

_THERMAL, _POWER_CAP, _SLOWDOWN, _POWER_BRAKE = 0x20 | 0x40, 0x04, 0x08, 0x80
_MIB = 1 << 20
_NO_INSTANCE = 0xFFFFFFFF
_VGPU = 2  # a virtualisation mode


class Device:
    """One GPU. A call that fails gives None, so that one lost card does not hide the others."""

    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self.index = index
        self.handle = None
        self.error_code = 0  # why there is no handle
        self._error = ""
        self._since = 0
        try:
            self.handle = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            self.error_code = error.value
            self._error = str(error)
        self.name = self._ask("Name") or "unknown GPU"

    def describe(self) -> dict[str, object]:
        """Return what identifies the card. Raises NVMLError if it cannot even give its name."""
        nvml, handle = self._nvml, self.handle
        with suppress(UnicodeDecodeError):
            nvml.nvmlDeviceGetName(handle)
        gpu: dict[str, object] = {"name": self.name}
        with suppress(nvml.NVMLError):  # the name alone is still worth having
            major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
            gpu["sm"] = major * 10 + minor
            pci = nvml.nvmlDeviceGetPciInfo(handle)
            gpu["pci_id"] = f"{pci.pciDeviceId >> 16:04x}"
            gpu["slot"] = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            gpu["memory_mib"] = memory.total // _MIB
            gpu["free_mib"] = memory.free // _MIB
        gpu["mig_instances"] = self._mig_instances()
        gpu["lacks_licence"] = self._lacks_licence()
        return gpu

    def _mig_instances(self) -> int | None:
        """Count the MIG instances in reach. Return None if MIG is off, or if they may not be listed."""
        mode, most = self._ask("MigMode"), self._ask("MaxMigDeviceCount")
        if not mode or not mode[0] or most is None:  # the second mode is the one after the next reset
            return None
        found = 0
        for index in range(most):
            try:
                self._nvml.nvmlDeviceGetMigDeviceHandleByIndex(self.handle, index)
                found += 1
            except self._nvml.NVMLError as error:
                if error.value != self._nvml.NVML_ERROR_NOT_FOUND:
                    return None
        return found

    def _lacks_licence(self) -> bool:
        if self._ask("VirtualizationMode") != _VGPU:
            return False
        answer = self._ask("GridLicensableFeatures")
        if not answer or not answer.isGridLicenseSupported:
            return False
        features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
        return bool(features) and not any(feature.featureState for feature in features)

    def pids(self) -> list[int]:
        return [process.pid for process in (*(self._running("Compute") or ()), *(self._running("Graphics") or ()))]

    @cached_property
    def _has_nvlink_to_host(self) -> bool:
        """Grace Hopper reaches the host over NVLink, and its PCIe link of one lane carries none of the work."""
        return bool(getattr(self._ask("C2cModeInfoV"), "isC2cEnabled", False))

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return {
            "power_limit_default": _scaled(self._ask("PowerManagementDefaultLimit"), 1000),
            "clock_max": self._ask("MaxClockInfo", self._nvml.NVML_CLOCK_SM),
            "link_generation_max": self._ask("MaxPcieLinkGeneration") or None,
            "link_width_max": self._ask("MaxPcieLinkWidth") or None,
        }

    def read(self) -> dict[str, object]:
        """Return the readings of this moment."""
        if self.handle is not None:
            self._error = ""
        rates = self._ask("UtilizationRates")
        # The older call counts the driver's own reserve as used, which nvidia-smi does not.
        memory = self._ask("MemoryInfo", self._nvml.nvmlMemory_v2) or self._ask("MemoryInfo")
        if rates is None and memory is None and self._error:
            return {"index": self.index, "error": self._error}
        reading = {
            "index": self.index,
            "load": rates and rates.gpu,
            "memory_load": rates and rates.memory,
            "memory": memory and memory.used / _MIB,
            "memory_total": memory and memory.total / _MIB,
            "temperature": self._first(["Temperature", "TemperatureV"], self._nvml.NVML_TEMPERATURE_GPU),
            "power": _scaled(self._ask("PowerUsage"), 1000),
            "power_limit": _scaled(self._ask("EnforcedPowerLimit"), 1000),
            "clock": self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM),
            "link_generation": self._ask("CurrPcieLinkGeneration") or None,
            "link_width": self._ask("CurrPcieLinkWidth") or None,
            "processes": self._processes(),
            **self._constants,
            **self._throttling(),
        }
        # A GPU with no memory of its own, as in a Jetson or a DGX Spark, has a link in name only.
        if self._has_nvlink_to_host or (memory is None and rates is not None):
            reading |= {"link_generation": None, "link_width": None}
        # The driver spends 20 ms counting each direction, so it is asked only where the answer can matter.
        if reading["load"] and _is_link_reduced(reading):
            directions = (self._nvml.NVML_PCIE_UTIL_TX_BYTES, self._nvml.NVML_PCIE_UTIL_RX_BYTES)
            counts = [self._ask("PcieThroughput", direction) for direction in directions]
            reading["link_traffic"] = None if None in counts else max(counts) / 1024
        return reading

    def _throttling(self) -> dict[str, float]:
        reasons = self._first(["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"])
        if reasons is None:
            return {}
        braked = reasons & _POWER_BRAKE or (reasons & _SLOWDOWN and not reasons & _THERMAL)
        flags = {"too_hot": reasons & _THERMAL, "power_capped": reasons & _POWER_CAP, "braked": braked}
        return {name: 100 if flag else 0 for name, flag in flags.items()}

    def _processes(self) -> list[dict[str, object]] | None:
        computing = self._running("Compute")
        if computing is None:
            return None
        drawing = self._running("Graphics") or []
        loads = self._loads() if computing and len(computing) + len(drawing) > 1 else None
        # Windows lists every program with a window as computing too, and gives none of them a size.
        drawers = {p.pid for p in drawing} - {p.pid for p in computing if p.usedGpuMemory is not None}
        return [
            {
                "pid": pid,
                "memory": _scaled(process.usedGpuMemory, _MIB),
                "load": loads and loads(pid),
                "draws": pid in drawers,
                "instance": None if process.gpuInstanceId == _NO_INSTANCE else process.gpuInstanceId,
            }
            for pid, process in {p.pid: p for p in (*drawing, *computing)}.items()
        ]

    def _running(self, kind: str) -> Any:
        return self._first([f"{kind}RunningProcesses", f"{kind}RunningProcesses_v2"])

    def _loads(self) -> Callable[[int], float] | None:
        """The driver lists only the processes that ran something since the given time."""
        now = int(time.time() * 1e6)
        samples = self._ask("ProcessUtilization", self._since or now - 1_000_000)
        self._since = now
        if not samples:
            return None

        def load(pid: int) -> float:
            own = [sample.smUtil for sample in samples if sample.pid == pid and sample.smUtil <= 100]
            return sum(own) / len(own) if own else 0

        return load

    def _first(self, names: list[str], *arguments: int) -> Any:
        """Return the first answer to several calls, which were renamed between drivers."""
        for name in names:
            answer = self._ask(name, *arguments)
            if answer is not None:
                return answer
        return None

    def _ask(self, name: str, *arguments: int) -> Any:
        call = getattr(self._nvml, f"nvmlDeviceGet{name}", None)
        if self.handle is None or call is None:
            return None
        try:
            return call(self.handle, *arguments)
        except UnicodeDecodeError:  # some drivers garble the name under WSL
            return None
        except self._nvml.NVMLError as error:
            lacking = (self._nvml.NVML_ERROR_NOT_SUPPORTED, self._nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
            if error.value not in (*lacking, self._nvml.NVML_ERROR_NO_PERMISSION):
                self._error = str(error)
            return None


def _scaled(value: float | None, unit: int) -> float | None:
    return None if value is None else value / unit


def _is_link_reduced(reading: dict[str, Any]) -> bool:
    for name in ("link_generation", "link_width"):
        now, most = reading[name], reading[f"{name}_max"]
        if now and most and now < most:
            return True
    return False


def _start(nvml: Any) -> tuple[list[Device], dict[str, object]]:
    """Return the devices, and the first line of output."""
    devices: list[Device] = []
    found: dict[str, object] = {}
    problem = ""
    try:
        nvml.nvmlInit()
        with suppress(nvml.NVMLError):  # the cards may answer even so
            found["driver"] = nvml.nvmlSystemGetDriverVersion()
        devices = [Device(nvml, index) for index in range(nvml.nvmlDeviceGetCount())]
        for device in devices:
            if device.error_code:
                found["error"] = device.error_code
        reachable = [device for device in devices if not device.error_code]
        found["gpus"] = [device.describe() for device in reachable]
        found["pids"] = [pid for device in reachable for pid in device.pids()]
        cuda = nvml.nvmlSystemGetCudaDriverVersion()
        found["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
    except nvml.NVMLError as error:
        problem = str(error)
        if error.value != nvml.NVML_ERROR_FUNCTION_NOT_FOUND:  # an old driver lacks the newer calls
            found["error"] = error.value
    cards = [{"index": device.index, "name": device.name} for device in devices]
    return devices, {"nvml": found, "cards": cards, "error": problem}


def serve(nvml: Any) -> None:
    """Answer until the input ends."""
    # NVIDIA's stub library prints a banner to stdout, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    devices, description = _start(nvml)
    print(json.dumps(description), file=answers)
    for _ in sys.stdin:
        print(json.dumps({"gpus": [device.read() for device in devices]}), file=answers)


if __name__ == "__main__":
    for key in ("SIGINT", "SIGBREAK"):  # a Windows console gives these to every process on it
        if hasattr(signal, key):
            signal.signal(getattr(signal, key), signal.SIG_IGN)
    sys.path.append(sys.argv[1])
    import pynvml

    serve(pynvml)
