"""What every test machine can do, whatever its operating system."""

import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path

from cudafix.model.request import Request
from cudafix.pipeline import planning
from cudafix.rules.engine import diagnose


class Machine(ABC):
    """A small system in a folder. Building one takes no privilege.

    Every path that its methods take is as the system itself sees it. Their `words` are a command's options, and
    their `asked` are the fields of a Request.
    """

    NEWLINE = "\n"

    def __init__(self, folder):
        self.root = Path(folder)
        self.variables = {}  # the environment variables of the terminal that cudafix runs in
        self.site = ""  # site-packages of the Python environment that was made last

    # -- files

    @abstractmethod
    def __truediv__(self, path):
        """Return where the system's `path` really is."""

    def folder(self, path):
        (self / path).mkdir(parents=True, exist_ok=True)

    def remove(self, *paths):
        for path in paths:
            found = self / path
            if found.is_dir() and not found.is_symlink():
                shutil.rmtree(found)
            else:
                found.unlink()

    def write(self, path, content):
        """Write text or bytes in place of whatever is at `path`, and return `path`."""
        self._vacated(path).write_bytes(os.fsencode(content))
        return path

    def append(self, path, text):
        former = (self / path).read_text() if (self / path).exists() else ""
        self.write(path, former + text)

    def place(self, path, built):
        """Copy in a file from outside the system."""
        shutil.copy(built, self._vacated(path))

    def _vacated(self, path):
        real = self / path
        real.parent.mkdir(parents=True, exist_ok=True)
        real.unlink(missing_ok=True)
        return real

    # -- the CUDA stack

    @abstractmethod
    def gpu(self, pci_id):
        """Plug in a GPU."""

    def gpus(self, *pci_ids):
        for pci_id in pci_ids:
            self.gpu(pci_id)
        return self

    @abstractmethod
    def driver(self, version):
        """Give the GPUs a working driver."""

    @abstractmethod
    def toolkit(self, version, cudnn):
        """Install a CUDA toolkit, and return the folder of its libraries."""

    @abstractmethod
    def venv(self, version):
        """Make a virtual environment, which cudafix is then asked about."""

    @abstractmethod
    def conda(self):
        """Make a conda environment, which cudafix is then asked about."""

    @abstractmethod
    def torch(self, version, cuda, cudnn, architectures):
        """Install PyTorch with the CUDA libraries that it brings. With no `cuda`, it is a CPU build."""

    @abstractmethod
    def tensorflow(self, version):
        """Install a TensorFlow that opens the system's CUDA at run time."""

    def wheel(self, name, version, files=None, requires=()):
        """Install a Python package. `files` maps a path to its content, or to a file that was built."""
        files = files or {}
        for path, content in files.items():
            if isinstance(content, Path):
                self.place(f"{self.site}/{path}", content)
            else:
                self.write(f"{self.site}/{path}", content)
        metadata = f"{self.site}/{name.replace('-', '_')}-{version}.dist-info"
        headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        self.write(f"{metadata}/METADATA", "".join(header + self.NEWLINE for header in headers))
        sizes = {path: content.stat().st_size for path, content in files.items() if isinstance(content, Path)}
        self.write(f"{metadata}/RECORD", "".join(f"{path},,{sizes.get(path, '')}{self.NEWLINE}" for path in files))

    # -- what the command line says of it

    @abstractmethod
    def run(self, command, *words):
        """Run one of cudafix's commands on this machine, and return its Result."""

    def findings(self, *words, info=False):
        """Return the errors and warnings of `check --json`, and with `info` its other findings too."""
        findings = self.run("check", "--json", *words).json["findings"]
        return [finding for finding in findings if info or finding["severity"] != "info"]

    def faults(self, *words, info=False):
        """Return the id and the severity of each finding, in order."""
        return [(finding["id"], finding["severity"]) for finding in self.findings(*words, info=info)]

    def fault_ids(self, *words):
        return [finding["id"] for finding in self.findings(*words)]

    def said(self, *words):
        """Return the text of every finding, as one string."""
        return text_of(*self.findings(*words, info=True))

    def steps(self, *words):
        return self.run("plan", "--json", *words).json["steps"]

    def commands(self, *words):
        """Return the plan's commands, one string each, as the system itself would run them."""
        lines = [" ".join(command) for step in self.steps(*words) for command in step["commands"]]
        return [line.removeprefix(f"chroot {self.root} ").replace(str(self.root), "") for line in lines]

    # -- the objects behind that, for tests that look into them or change them

    def request(self, **asked):
        """Return the Request that the command line would make."""
        return Request(**asked)

    @abstractmethod
    def context(self, **asked):
        """Inspect the machine, and return what the rules are given."""

    def plan(self, **asked):
        return planning.make_plan(self.request(**asked), self.context(**asked))

    def actions(self, **asked):
        """Return the name of each step's action, such as "WriteText"."""
        return [type(step.action).__name__ for step in self.plan(**asked).steps]


def text_of(*findings):
    """Join the summaries, evidence and advice of findings from `--json`."""
    parts = []
    for finding in findings:
        parts += [finding["summary"], *finding["evidence"], finding["advice"]]
    return " ".join(parts)


def judged(context):
    """Return the id and the severity of every finding that the rules make of a context."""
    return [(finding.id, finding.severity) for finding in diagnose(context).findings]
