"""An environment of real wheels to break and repair, on a throwaway machine with a stand-in driver.

Its files are hard links to a lab part's and to uv's cache, so it costs seconds and little disk. The folder that holds
both is the only one that the sandbox shares with this machine. Replace a file there; never write into one.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.commands import COMMAND, Result
from tests.support.lab import LAB, built
from tests.support.machines.linux import SYSTEM_LIBRARIES
from tests.support.sandbox import Sandbox
from tests.support.stand_ins import libcuda_of

UV = (sys.executable, "-m", "uv")

# Repairs set variables in the activation scripts, so every command runs after them, as a user's would.
_ACTIVATED = """
if [ -d "$ENV/conda-meta" ]; then
  export CONDA_PREFIX=$ENV PATH=$ENV/bin:$PATH
  for script in "$ENV"/etc/conda/activate.d/*.sh; do [ ! -e "$script" ] || . "$script"; done
else
  . "$ENV/bin/activate"
fi
exec "$@"
"""


class RealEnvironment:
    def __init__(self, sandbox: Sandbox, prefix: Path, gpu: str, driver: str, mirror: str) -> None:
        """`mirror` is the address that stands for NVIDIA's and PyTorch's servers."""
        self.sandbox, self.prefix, self.gpu, self.driver = sandbox, prefix, gpu, driver
        self.variables = {
            "ENV": str(prefix),
            "PATH": f"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:{prefix.parent}/tools",
            "LD_LIBRARY_PATH": "",
            "CUDA_HOME": "",
            "CUDA_PATH": "",
            "VIRTUAL_ENV": "",
            "MAMBA_ROOT_PREFIX": str(LAB / "mamba"),
            "CUDAFIX_TORCH_MIRROR": mirror,
            "CUDAFIX_NVIDIA_MIRROR": mirror,
            "CUDAFIX_RETRY_SECONDS": "0",
            "TRITON_HOME": "/tmp",
        }
        (prefix.parent / "tools").mkdir()
        (prefix.parent / "tools/uv").symlink_to(Path(sys.executable).with_name("uv"))
        assert sandbox.beside("mount", "--bind", LAB.parent, f"{sandbox.root}{LAB.parent}").status == 0

    @property
    def site(self) -> Path:
        return next(self.prefix.glob("lib/python3.??/site-packages"))

    def set_up_machine(self, *, has_toolkit: bool, has_ffmpeg: bool) -> None:
        header = built("torch") / "lib/python3.11/site-packages/nvidia/cu13/include/cuda.h"
        stand_in = libcuda_of(re.findall(r"\bcu[A-Z]\w+", header.read_text()))
        shutil.copy(stand_in, self.sandbox / f"{SYSTEM_LIBRARIES}/libcuda.so.{self.driver}")
        self.sandbox.sh(f"ln -s libcuda.so.1 {SYSTEM_LIBRARIES}/libcuda.so")  # as NVIDIA's driver has, for -lcuda
        self.sandbox.sh("rm -rf /var/lib/cudafix")  # this machine's own runs
        if not has_toolkit:
            self.sandbox.sh("rm -rf /usr/local/cuda* /usr/local/bin/nvcc /etc/ld.so.conf.d/*cuda*")
        if has_ffmpeg:
            libraries = f"{built('ffmpeg')}/files{SYSTEM_LIBRARIES}"
            self.sandbox.sh(f"cp -a {libraries}/. {SYSTEM_LIBRARIES}")
            # Debian links these two through its alternatives, which unpacking does not run.
            self.sandbox.sh(f"cd {SYSTEM_LIBRARIES}; for name in blas lapack; do ln -sf $name/lib$name.so.3; done")
        self.sandbox.sh("ldconfig")

    def create(self, python: str) -> None:
        subprocess.run([*UV, "venv", "--quiet", "--python", python, self.prefix], check=True)

    def link_packages(self, part: str, pattern: str) -> None:
        """Add the entries of a part's site-packages that match. Without pip, cudafix uses uv and its cache."""
        entries = built(part).glob(f"lib/python3.11/site-packages/{pattern}")
        wanted = [path for path in entries if not path.match("pip") and not path.match("pip-*")]
        subprocess.run(["cp", "-al", "--remove-destination", *wanted, self.site], check=True)

    def clone_conda(self, part: str) -> None:
        subprocess.run(["cp", "-al", built(part), self.prefix], check=True)
        # conda appends to its history, and scripts name the interpreter of the part.
        shutil.rmtree(self.prefix / "conda-meta")
        shutil.copytree(built(part) / "conda-meta", self.prefix / "conda-meta")
        for script in self.prefix.glob("bin/pip*"):
            script.unlink()

    def uv_pip(self, command: str, *words: str) -> None:
        subprocess.run([*UV, "pip", command, "--quiet", "--python", self.prefix / "bin/python", *words], check=True)

    def shell(self, scripts: Sequence[str]) -> None:
        """Run scripts in the sandbox, with $ENV and $SITE."""
        for script in scripts:
            done = self.sandbox.run("sh", "-ec", script, variables=self.variables | {"SITE": str(self.site)})
            assert done.status == 0, done.words

    def export(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            self.variables[name] = value.replace("$SITE", str(self.site))

    def file(self, pattern: str) -> str:
        """The path of the one file in site-packages that matches."""
        (path,) = self.site.glob(pattern)
        return os.fspath(path)

    def run(self, *command: str) -> Result:
        return self.sandbox.run("bash", "-c", _ACTIVATED, "bash", *command, variables=self.variables)

    def cudafix(self, *words: str) -> Result:
        return self.run(*COMMAND, *words, "--gpu", self.gpu, "--driver", self.driver)
