"""Judges that say whether an environment works, with no help from cudafix: an import, `ldd -r` and cuobjdump."""

import re
from collections import Counter
from dataclasses import dataclass

from tests.support.lab import built
from tests.support.real_environment import RealEnvironment

# The newest PTX that each driver branch can compile, from the release history in NVIDIA's PTX ISA manual.
_NEWEST_PTX = {"535": (8, 2), "570": (8, 7), "580": (9, 0)}
_CAPABILITIES = {"V100": 70, "T4": 75, "A100": 80, "RTX 4090": 89, "H100": 90, "RTX 5090": 120}


@dataclass(frozen=True)
class Runs:
    """Python code must run to its end."""

    code: str

    def complaint(self, environment: RealEnvironment) -> str:
        done = environment.run("python", "-c", self.code)
        if done.status == 0:
            return ""
        return f"status {done.status}: {done.words}"


@dataclass(frozen=True)
class Links:
    """`ldd -r` must find every library and symbol that a binary in site-packages needs."""

    pattern: str

    def complaint(self, environment: RealEnvironment) -> str:
        listed = environment.run("ldd", "-r", environment.file(self.pattern))
        return "\n".join(re.findall(r".*(?:not found|undefined symbol).*", listed.out + listed.err))


@dataclass(frozen=True)
class HasKernels:
    """cuobjdump must list code that the GPU can run for at least half of the source files in a binary."""

    pattern: str

    def complaint(self, environment: RealEnvironment) -> str:
        binary = environment.file(self.pattern)
        capability = _CAPABILITIES[environment.gpu]
        compiled = self._architectures(environment, "--list-elf", binary)
        portable = self._architectures(environment, "--list-ptx", binary)
        half = max((compiled | portable).values()) / 2
        if sum(count for target, count in compiled.items() if _runs_on(target, capability)) >= half:
            return ""
        if sum(count for target, count in portable.items() if _compiles_for(target, capability)) < half:
            return f"no kernels for sm_{capability}: compiled {dict(compiled)}, PTX {dict(portable)}"

        line = environment.run("sh", "-c", '"$0" --dump-ptx "$1" | grep -m1 "^.version"', _cuobjdump(), binary).out
        version = tuple(map(int, re.findall(r"\d+", line)))
        assert version, "cuobjdump showed no PTX"
        if version > _NEWEST_PTX[environment.driver.partition(".")[0]]:
            return f"only PTX for sm_{capability}, and its {line.strip()} is newer than the driver"
        return ""

    @staticmethod
    def _architectures(environment: RealEnvironment, option: str, binary: str) -> Counter[str]:
        listed = environment.run(_cuobjdump(), option, binary).out
        return Counter(re.findall(r"\.sm_(\d+[af]?)\.(?:cubin|ptx)", listed))


Judge = Runs | Links | HasKernels


def _cuobjdump() -> str:
    return str(next(built("cuobjdump").rglob("bin/cuobjdump")))


def _runs_on(target: str, capability: int) -> bool:
    """Compiled code runs on later GPUs of its own generation, unless its target ends in `a`."""
    number = int(target.rstrip("af"))
    if target.endswith("a"):
        return number == capability
    return number // 10 == capability // 10 and number <= capability


def _compiles_for(target: str, capability: int) -> bool:
    """PTX compiles for any later GPU, unless its target has a suffix."""
    if target.isdigit():
        return int(target) <= capability
    return _runs_on(target, capability)
