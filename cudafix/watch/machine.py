"""Measure the whole machine: its cores, memory, swap and disks."""

import mmap
from contextlib import suppress

import psutil

from cudafix.host import procfs
from cudafix.watch.samples import MIB, MachineReading

# The kernel counts each of these within another figure too.
_COUNTED_TWICE = ("guest", "guest_nice", "interrupt", "dpc")
_PAGING_UNITS = {"pgpgin": 1024, "pgpgout": 1024, "pswpin": mmap.PAGESIZE, "pswpout": mmap.PAGESIZE}


class MachineMeter:
    def __init__(self) -> None:
        self._times = psutil.cpu_times(percpu=True)
        self._traffic = _traffic()
        # gVisor spreads the time evenly over the cores, so one that is busy never shows.
        self._tells_cores_apart = not procfs.is_gvisor(procfs.read(procfs.proc("version")))

    def read(self, span: float) -> MachineReading:
        """Return the machine's load since the last call, which was `span` seconds ago."""
        times, traffic = psutil.cpu_times(percpu=True), _traffic()
        cores, waits = [], []
        for before, now in zip(self._times, times, strict=False):  # a core may go offline
            # The kernel's iowait can run backwards.
            spent = {name: max(getattr(now, name) - getattr(before, name), 0) for name in now._fields}
            whole = sum(seconds for name, seconds in spent.items() if name not in _COUNTED_TWICE)
            iowait = spent.get("iowait", 0)
            busy = whole - spent["idle"] - iowait
            cores.append(100 * busy / whole if whole else 0)
            waits.append(100 * iowait / whole if whole else 0)

        def rate(name: str) -> float | None:
            if name not in traffic or name not in self._traffic:
                return None
            return max(traffic[name] - self._traffic[name], 0) / MIB / span

        memory = psutil.virtual_memory()
        reading = MachineReading(
            cores=tuple(cores),
            cpu=sum(cores) / len(cores),
            busiest_core=max(cores) if self._tells_cores_apart else None,
            disk_wait=sum(waits) if procfs.IS_LINUX else None,
            disk_read=rate("pgpgin"),
            disk_written=rate("pgpgout"),
            memory=(memory.total - memory.available) / MIB,
            memory_total=memory.total / MIB,
            swap_in=rate("pswpin"),
            swap_out=rate("pswpout"),
        )
        self._times, self._traffic = times, traffic
        return reading


def _traffic() -> dict[str, int]:
    """Return the total bytes to and from the disks and swap, under the names that /proc/vmstat uses."""
    if procfs.IS_LINUX:
        counts = procfs.counters(procfs.proc("vmstat"))
        return {name: counts[name] * unit for name, unit in _PAGING_UNITS.items() if name in counts}
    with suppress(OSError, RuntimeError):
        disks = psutil.disk_io_counters()
        if disks:
            return {"pgpgin": disks.read_bytes, "pgpgout": disks.write_bytes}
    return {}


def power_saving(system: str = "/sys") -> str:
    """Describe the setting that keeps every core slow, or return an empty string.

    Under intel_pstate and amd-pstate-epp, "powersave" is the usual governor and reaches full speed. Under the other
    drivers it pins the lowest frequency.
    """
    folder = f"{system}/devices/system/cpu/cpufreq"
    settings = set()
    for policy in procfs.names(folder):
        if not policy.startswith("policy"):
            continue
        driver = procfs.read(f"{folder}/{policy}/scaling_driver").strip()
        governor = procfs.read(f"{folder}/{policy}/scaling_governor").strip()
        if driver in ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp"):
            preference = procfs.read(f"{folder}/{policy}/energy_performance_preference").strip()
            if preference != "power":
                return ""
            settings.add(f"{driver}'s energy preference is `power`")
        elif driver and governor == "powersave":
            settings.add(f"the governor is `powersave`, under {driver}")
        elif governor:
            return ""
    return settings.pop() if len(settings) == 1 else ""
