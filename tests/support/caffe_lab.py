"""A fresh Debian 12 root in which a plain user runs cudafix, with Caffe's source on a loopback git server."""

import os
import shlex
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

from uv import find_uv_bin

from tests.support.lab import LAB, built
from tests.support.sandbox import Sandbox

PROJECT = Path(__file__).parents[2]
HOME = "/home/ada"

_CACHING = """#!/bin/sh
export CCACHE_DIR=/var/cache/ccache CCACHE_UMASK=000 CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content LANG=C.UTF-8
unset LC_ALL LC_CTYPE
"""
# Caffe's Makefile puts its -O2 after CXXFLAGS, so only a wrapper can turn optimisation off.
_COMPILER = _CACHING + 'exec ccache /usr/bin/g++ "$@" -O0\n'
# If the path were spelt out, cudafix would take this for a wrapper of another toolkit.
_NVCC = _CACHING + 'toolkit=/opt/toolkit\nexec ccache "$toolkit/bin/nvcc" "$@"\n'
_SET_UP = """
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends python3 sudo ccache procps
useradd --create-home --groups sudo ada
echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada
python3 -m venv --without-pip /opt/cudafix
printf '#!/bin/sh\\nexec /opt/cudafix/bin/python -m cudafix "$@"\\n' >/usr/local/bin/cudafix
chmod +x /usr/local/bin/cudafix /usr/local/bin/g++
"""


class CaffeRoot(Sandbox):
    """It has Python and sudo, and nothing that Caffe is built with. Compiled files are cached in $CCACHE_DIR."""

    def __init__(self, folder, lower=None):
        super().__init__(folder, lower or built("bookworm"))
        self._source = built("caffe-source")

    def __enter__(self):
        super().__enter__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--listen=127.0.0.1", f"--port={port}", "--export-all", f"--base-path={self._source}"]
        daemon = Path(subprocess.check_output(["git", "--exec-path"], text=True).strip()) / "git-daemon"
        self._server = subprocess.Popen([daemon, *options], stderr=subprocess.DEVNULL)
        self.mirror = f"git://127.0.0.1:{port}/caffe"
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._server.terminate()
        self._server.wait()
        super().__exit__()

    def _set_up(self):
        cache = Path(os.environ.get("CCACHE_DIR") or LAB / "ccache")
        cache.mkdir(exist_ok=True)
        cache.chmod(0o777)
        self.bind(cache, "/var/cache/ccache", "rw")
        (self / "/usr/local/bin/g++").write_text(_COMPILER)
        self._share_network_settings()
        self.sh(_SET_UP)
        site = self.root / "opt/cudafix/lib/python3.11/site-packages"
        options = ["--quiet", "--python-version=3.11", "--link-mode=copy", f"--target={site}"]
        installed = self.beside(find_uv_bin(), "pip", "install", *options, "-r", PROJECT / "pyproject.toml")
        assert installed.status == 0, installed.words
        assert self.beside("cp", "-r", PROJECT / "cudafix", PROJECT / "compat_matrix", site).status == 0
        self.sh("python3 -m compileall -q /opt/cudafix/lib/python3.11/site-packages/cudafix")

    def _share_network_settings(self):
        """Let pip and micromamba reach their servers as they do on this machine."""
        for name in ("/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf"):
            if os.path.exists(name):
                shutil.copyfile(name, self / name)
        shutil.copyfile(ssl.get_default_verify_paths().cafile, self / "/etc/lab-certificates.pem")
        names = ("PIP_CERT", "SSL_CERT_FILE", "MAMBA_SSL_VERIFY")
        (self / "/etc/environment").write_text("".join(f"{name}=/etc/lab-certificates.pem\n" for name in names))

    def bind(self, outer, inner, mode="ro"):
        (self / inner).mkdir(parents=True, exist_ok=True)
        assert self.beside("mount", "--bind", "-o", mode, outer, f"{self.root}{inner}").status == 0

    def add_toolkit(self):
        """Add CUDA 13.0. The Makefile calls nvcc by its path, so ccache has to take that place."""
        for folder in ("/opt/toolkit", "/usr/local/cuda-13.0"):
            self.bind(built("caffe-toolkit") / "cuda", folder)
        (self / "/opt/nvcc").write_text(_NVCC)
        self.sh("chmod +x /opt/nvcc; mount --bind /opt/nvcc /usr/local/cuda-13.0/bin/nvcc")

    def as_user(self, script, user="ada"):
        """Run shell code in a login shell of a plain user."""
        mirrors = f"CUDAFIX_CAFFE_MIRROR={self.mirror} CUDAFIX_NVIDIA_MIRROR=http://127.0.0.1:9"  # none is needed
        return self.run("su", "--login", user, "-c", f"set -e; export {mirrors}; {script}")

    def said(self, script, user="ada"):
        """The output of shell code that must succeed."""
        result = self.as_user(script, user)
        assert result.status == 0, result.out[-3000:] + result.err[-3000:]
        return result.out + result.err

    def python(self, environment, code, user="ada"):
        return self.said(f"{environment}/bin/python -c {shlex.quote(code)}", user)
