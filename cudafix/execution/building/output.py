"""Read a build's output: how far it is, and which of its many errors is the cause."""

import re

from cudafix.execution.runner import Progress

# pip indents a build's lines, and uv puts DEBUG before them.
_PREFIX = re.compile(r"^\s*(DEBUG )?\s*")
_COUNTED = re.compile(r"\[(\d{1,9})/(\d{1,9})\] (.*)")  # ninja
_PERCENT = re.compile(r"\[ *(\d{1,3})%\] (.*)")  # CMake's makefiles
ANNOUNCED = re.compile(r"(CXX|NVCC|CXX/LD|LD) ")  # Caffe's Makefile, which counts nothing
_SOURCE_FILE = re.compile(r"[\s/]([^\s/]+\.(?:cu|cpp|cc|cxx|c))\b")
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|^Killed$|died due to signal 9|virtual memory exhausted|: out of memory"
)
# Likeliest cause first. What follows a compiler's error only says that ninja, setup.py and pip gave up in turn.
_CAUSES = (
    re.compile(
        r"^\S+[:(]\d+(:\d+|\))?: (fatal |catastrophic )?error\b|^(nvcc|ptxas|nvlink) +(fatal|error)|^ptxas .*; error"
        r"|\bld(\.\w+)?: (cannot find|error)|: undefined reference to|^[\w+.-]+: fatal error"
    ),
    re.compile(r"^CMake Error"),
    re.compile(r"^(?!subprocess\.CalledProcessError)[\w.]+(Error|Exception): "),
    re.compile(r"^(error|ERROR|fatal): |^make(\[\d+\])?: \*\*\*"),
)
_QUOTED_LINES = 4
_WIDEST = 400


class BuildOutput:
    """The runner's `OutputReader` for a build that runs `jobs` compilers at once.

    `total` is the number of its announced commands, if it does not count them itself.
    """

    def __init__(self, progress: Progress, jobs: int, total: int = 0) -> None:
        self._progress, self._jobs = progress, jobs
        self._total, self._announced = total, 0
        self._unfinished_line = ""
        self._is_counting = False

    def follow(self, output: str) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + output).split("\n")
        lines = [self._numbered(line) for line in map(_without_prefix, lines) if line]
        for line in reversed(lines):
            position = _position(line)
            if position:
                detail, percent = position
                self._is_counting = percent < 100
                self._progress("detail", detail)
                self._progress("percent", str(percent))
                return
        if lines and not self._is_counting:  # a warning must not take the place of the bar
            self._progress("detail", lines[-1])

    def _numbered(self, line: str) -> str:
        if not self._total or not ANNOUNCED.match(line):
            return line
        self._announced += 1
        return f"[{self._announced}/{self._total}] {line}"

    def describe_failure(self, problem: str, output: str) -> str:
        lines = [line[:_WIDEST] for line in map(_without_prefix, output.splitlines()) if line]
        killed = [line for line in lines if _OUT_OF_MEMORY.search(line)]
        if killed:
            advice = f"Set MAX_JOBS below {self._jobs}" if self._jobs > 1 else "Free some memory, or add swap"
            return f"a compiler was killed, most likely for lack of memory. {advice}, and try again.\n{killed[0]}"
        for cause in _CAUSES:
            for number, line in enumerate(lines):
                if cause.search(line):
                    return "\n".join(
                        [f"the build {problem}. Its first error:", *lines[number : number + _QUOTED_LINES]]
                    )
        return "\n".join([f"the build {problem}", *lines[-_QUOTED_LINES:]])


def _without_prefix(line: str) -> str:
    return _PREFIX.sub("", line).rstrip()


def _position(line: str) -> tuple[str, int] | None:
    """Return what to show for a line that tells how far the build is, and the percentage."""
    counted = _COUNTED.match(line)
    if counted and 0 < int(counted[1]) <= int(counted[2]):
        source = _SOURCE_FILE.search(counted[3])  # the whole command would not fit
        detail = f"[{counted[1]}/{counted[2]}] {source[1] if source else counted[3]}"
        return detail, 100 * int(counted[1]) // int(counted[2])
    percent = _PERCENT.match(line)
    if percent:
        return percent[2], min(int(percent[1]), 100)
    return None
