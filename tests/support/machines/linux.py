"""Ubuntu 24.04 in a folder, with real ELF files, to be judged with --root."""

import lzma
import os
import shutil
import stat
import subprocess
from pathlib import Path

from cudafix.model.request import Request
from cudafix.pipeline.inspection import inspect_machine
from tests.support.commands import cudafix
from tests.support.compiling import program, shared_object
from tests.support.machines.base import Machine
from tests.support.machines.gpus import T4
from tests.support.machines.kernel_modules import module_file, signed

SYSTEM_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
LOADER = "/lib64/ld-linux-x86-64.so.2"
LDCONFIG = shutil.which("ldconfig", path="/usr/sbin:/sbin")
KERNEL, NEWER_KERNEL = "6.8.0-45-generic", "6.8.0-101-generic"
DRIVER = "550.107.02"
EFIVARS = "/sys/firmware/efi/efivars"

_LIBRARIES = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cublasLt", "nvJitLink")
_SUFFIXES = {
    10: "10.0 " * 6,
    11: "11.0 11 10 10 11 11 11",
    12: "12 12 11 10 11 12 12 12",
    13: "13 13 12 10 12 12 13 13",
}
SONAMES = {major: dict(zip(_LIBRARIES, row.split(), strict=False)) for major, row in _SUFFIXES.items()}
CUDNN_PARTS = {7: [], 8: ["_ops_infer", "_cnn_infer"], 9: ["_graph", "_ops", "_cnn"]}


def first_number(version):
    return int(version.split(".")[0])


class LinuxMachine(Machine):
    def __init__(self, folder):
        super().__init__(folder)
        self.flags = []  # options with their values, for every command: ["--python", "/srv/env"]
        self.slots = []
        self.gpu_slots = []
        for name in ("bin", "lib", "lib64", "sbin"):
            self.folder(f"/usr/{name}")
            self.link(f"/{name}", f"usr/{name}")
        for path in (LOADER, f"{SYSTEM_LIBRARIES}/libc.so.6"):
            self.place(path, Path(path))
        self.write("/etc/os-release", 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n')
        self.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
        self.write("/etc/ld.so.conf.d/system.conf", f"{SYSTEM_LIBRARIES}\n")
        self.write("/proc/sys/kernel/osrelease", f"{KERNEL}\n")
        self.write("/var/lib/dpkg/status", "")
        self.folder("/var/cache/ldconfig")
        self.pci_device("8086", "1237", "060000")

    # -- files

    def __truediv__(self, path):
        return self.root / path.lstrip("/")

    def link(self, path, target):
        self._vacated(path).symlink_to(target)

    def flatten(self, path):
        self.place(path, (self / path).resolve())

    def library(self, folder, soname, version, **options):
        """The file and its two links. Returns the soname's path."""
        name = soname.partition(".so")[0]
        self.place(f"{folder}/{name}.so.{version}", shared_object(soname, note=version, **options))
        self.link(f"{folder}/{soname}", f"{name}.so.{version}")
        self.link(f"{folder}/{name}.so", soname)
        return f"{folder}/{soname}"

    def deb(self, name, version, *paths):
        self.append("/var/lib/dpkg/status", f"Package: {name}\nStatus: install ok installed\nVersion: {version}\n\n")
        self.write(f"/var/lib/dpkg/info/{name}.list", "\n".join(paths))

    # -- hardware

    def pci_device(self, vendor, device, kind):
        slot = f"0000:{len(self.slots):02x}:00.0"
        self.slots.append(slot)
        for name, value in (("vendor", vendor), ("device", device), ("class", kind)):
            self.write(f"/sys/bus/pci/devices/{slot}/{name}", f"0x{value}\n")
        return slot

    def gpu(self, pci_id=T4):
        """Plug in a GPU, and return its PCI slot."""
        self.gpu_slots.append(self.pci_device("10de", pci_id, "030200"))
        return self.gpu_slots[-1]

    def driver(self, version=DRIVER, folder=SYSTEM_LIBRARIES):
        """Add the least of a working driver: its libraries, and the version of its loaded module."""
        self.driver_libraries(version, folder)
        self.write("/sys/module/nvidia/version", f"{version}\n")

    def toolkit(self, version="11.2.152", cudnn="", home="", configured=True):
        """Return its library folder. If it is `configured`, ld.so.conf and /usr/local/cuda lead to it."""
        home = home or f"/usr/local/cuda-{version.rpartition('.')[0]}"
        folder = f"{home}/lib64"
        for name, suffix in SONAMES[first_number(version)].items():
            full = version if first_number(suffix) == first_number(version) else f"{suffix}.3.0.1"
            self.library(folder, f"lib{name}.so.{suffix}", full)
        self.place(f"{folder}/stubs/libcuda.so", shared_object("libcuda.so.1", note="stub"))
        self.write(f"{home}/version.json", f'{{"cuda": {{"version": "{version}"}}}}')
        self.write(f"{home}/nvvm/libdevice/libdevice.10.bc", "BC")
        for tool in ("nvcc", "ptxas"):
            self.place(f"{home}/bin/{tool}", program())
        for part in ["", *CUDNN_PARTS[first_number(cudnn)]] if cudnn else []:
            self.library(folder, f"libcudnn{part}.so.{first_number(cudnn)}", cudnn)
        if configured:
            self.append("/etc/ld.so.conf.d/cuda.conf", f"{folder}\n")
            self.link("/usr/local/cuda", home)
        return folder

    # -- the kernel's side of the driver

    def boot(self):
        """Add what a running kernel shows. Without this, cudafix cannot see modules or device nodes."""
        self.write("/proc/modules", "")
        self.write("/dev/null", "")
        self.write("/sys/module/kernel/uevent", "")
        self.write("/usr/sbin/update-initramfs", "")
        self.kernel(KERNEL)
        return self

    def kernel(self, release, headers=False):
        self.write(f"/boot/vmlinuz-{release}", "")
        self.write(f"/lib/modules/{release}/modules.dep", "")
        if headers:
            self.write(f"/lib/modules/{release}/build/Makefile", "")

    def module(self, version=DRIVER, kernel=KERNEL, licence="NVIDIA", signer="", suffix=""):
        content = module_file(version, licence)
        content = signed(content, signer) if signer else content
        names = [f"updates/dkms/nvidia{part}.ko{suffix}" for part in ("", "-uvm")]
        for name in names:
            self.write(f"/lib/modules/{kernel}/{name}", lzma.compress(content) if suffix else content)
        self.write(f"/lib/modules/{kernel}/modules.dep", "".join(f"{name}:\n" for name in names))
        self.write(f"/lib/modules/{kernel}/build/Makefile", "")

    def driver_libraries(self, version=DRIVER, folder=SYSTEM_LIBRARIES):
        for soname in ("libcuda.so.1", "libnvidia-ml.so.1"):
            self.library(folder, soname, version)

    def install_driver(self, version=DRIVER, **module):
        """Ubuntu's packages, with the module built by DKMS."""
        self.driver_libraries(version)
        self.module(version, **module)
        for name in ("nvidia-driver", "nvidia-dkms", "libnvidia-compute"):
            self.deb(f"{name}-{version[:3]}", f"{version}-0ubuntu0.24.04.1")
        self.write(f"/var/lib/dkms/nvidia/{version}/source/dkms.conf", "")
        return self

    def bind(self, driver, slots=None):
        for slot in slots or self.gpu_slots:
            self.link(f"/sys/bus/pci/devices/{slot}/driver", f"../../drivers/{driver}")

    def load_driver(self, version=DRIVER, kind="x86_64 Kernel Module"):
        self.bind("nvidia")
        self.write("/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 1 nvidia_uvm, Live 0x0\n")
        self.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {kind}  {version}  Wed Jul 24 2024\n")
        for name in ("ctl", "-uvm", *range(len(self.gpu_slots))):
            self.node(f"/dev/nvidia{name}")
        return self

    def node(self, path, mode=0o666):
        self.write(path, "")
        (self / path).chmod(mode)

    def log(self, *lines):
        self.write("/var/log/kern.log", "".join(f"Dec  3 06:25:01 lab-7 kernel: [ 12.5] {line}\n" for line in lines))

    def secure_boot(self):
        self.write(f"{EFIVARS}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", b"\x06\0\0\0\x01")

    def job(self, pid, program):
        self.write(f"/proc/{pid}/comm", f"{program}\n")
        self.link(f"/proc/{pid}/fd/7", "/dev/nvidia0")

    def wsl(self, kernel="5.15.153.1-microsoft-standard-WSL2"):
        self.write("/proc/sys/kernel/osrelease", f"{kernel}\n")
        self.node("/dev/dxg")
        self.library("/usr/lib/wsl/lib", "libcuda.so.1", "1.1")
        self.write("/etc/ld.so.conf.d/zz-wsl.conf", "/usr/lib/wsl/lib\n")
        return self

    # -- Python

    def venv(self, version="3.10", prefix="/srv/env"):
        self.place(f"/usr/bin/python{version}", program())
        self.link(f"{prefix}/bin/python", f"/usr/bin/python{version}")
        self.write(f"{prefix}/pyvenv.cfg", f"home = /usr/bin\nversion = {version}.1\n")
        self.write(f"{prefix}/bin/activate", f"deactivate () {{\n    unset VIRTUAL_ENV\n}}\nVIRTUAL_ENV={prefix}\n")
        self._use(prefix, version)

    def conda(self, version="3.10", prefix="/srv/conda"):
        self.place(f"{prefix}/bin/python{version}", program(rpath="$ORIGIN/../lib"))
        self.link(f"{prefix}/bin/python", f"python{version}")
        self.write(f"{prefix}/conda-meta/history", "# cmd: /usr/bin/micromamba create\n")
        self._use(prefix, version)

    def _use(self, prefix, version):
        self.site = f"{prefix}/lib/python{version}/site-packages"
        self.flags = ["--python", prefix]
        self.python_tag = f"cpython-{version.replace('.', '')}"
        self.wheel("pip", "24.0", {})

    def nvidia_wheels(self, cuda="12.6.77", cudnn="9.5.1.17"):
        """Returns their folders, from site-packages, and the sonames that a framework links to."""
        major, wheels = first_number(cuda), {}
        for name, suffix in SONAMES[major].items():
            part = {"cudart": "cuda_runtime", "cublasLt": "cublas"}.get(name, name.lower())
            needs = [f"libnvJitLink.so.{major}"] if name == "cusparse" and major > 11 else []
            built = shared_object(
                f"lib{name}.so.{suffix}", needs, runpath="$ORIGIN:$ORIGIN/../../nvjitlink/lib", note=cuda
            )
            wheels.setdefault((part, cuda), {})[f"nvidia/{part}/lib/lib{name}.so.{suffix}"] = built
        names = [f"libcudnn{part}.so.{first_number(cudnn)}" for part in ["", *CUDNN_PARTS[first_number(cudnn)]]]
        wheels["cudnn", cudnn] = {f"nvidia/cudnn/lib/{n}": shared_object(n, rpath="$ORIGIN", note=cudnn) for n in names}
        for (part, version), files in wheels.items():
            self.wheel(f"nvidia-{part.replace('_', '-')}-cu{major}", version, files)
        linked = [f"lib{name}.so.{suffix}" for name, suffix in SONAMES[major].items() if name != "nvJitLink"]
        return [f"nvidia/{part}/lib" for part, _ in wheels], [*linked, names[0]]

    def torch(
        self,
        version="2.7.1",
        cuda="12.6.77",
        cudnn="9.5.1.17",
        architectures="sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
        init="",
    ):
        folders, sonames = self.nvidia_wheels(cuda, cudnn) if cuda else ([], [])
        release = cuda.rpartition(".")[0]
        version += f"+cu{release.replace('.', '')}" if cuda else "+cpu"
        rpath = ":".join(["$ORIGIN", *(f"$ORIGIN/../../{folder}" for folder in folders)])
        files = {
            "torch/__init__.py": init,
            "torch/version.py": f"__version__ = {version!r}\ncuda: Optional[str] = {release or None!r}\n",
            "torch/lib/libtorch_global_deps.so": shared_object("libtorch_global_deps.so", sonames[:1], rpath=rpath),
            "torch/lib/libtorch_python.so": shared_object(
                "libtorch_python.so", sonames, rpath=rpath, note=architectures
            ),
            f"torch/_C.{self.python_tag}-x86_64-linux-gnu.so": shared_object(
                "_C.so", ["libtorch_python.so"], rpath="$ORIGIN/lib"
            ),
        }
        self.wheel("torch", version, files, [f"nvidia-cudnn-cu{first_number(cuda)}=={cudnn}"] if cuda else [])

    def with_torch(self):
        self.venv()
        self.torch(architectures="sm_35 sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90 sm_120")
        return self

    def tensorflow(self, version="2.10.1", cuda="11.2", cudnn="8", architectures="35, 50, 60, 70, 75, 80", runpath=""):
        macros = {"CUDA": cuda, "CUDNN": cudnn} | {n.upper(): s for n, s in SONAMES[first_number(cuda)].items()}
        header = "".join(f'#define TF_{name}_VERSION "{value}"\n' for name, value in macros.items())
        header += f"#define TF_CUDA_COMPUTE_CAPABILITIES {architectures}\n"
        core, search = "libtensorflow_framework.so.2", {"runpath": runpath} if runpath else {"rpath": "$ORIGIN"}
        files = {
            "tensorflow/include/third_party/gpus/cuda/cuda_config.h": header,
            "tensorflow/python/platform/build_info.py": "build_info = {'is_cuda_build': True}\n",
            "tensorflow/python/_pywrap_tensorflow_internal.so": shared_object("_pywrap.so", [core], rpath="$ORIGIN/.."),
            f"tensorflow/{core}": shared_object(core, **search),
        }
        self.wheel("tensorflow", version, files)

    # -- the real tools, and the product

    def ldconfig(self, *options):
        """By default the cache alone is written. Returns ldconfig's warnings."""
        command = [LDCONFIG, *(options or ["-X"]), "-r", self.root]
        return subprocess.run(command, capture_output=True, text=True, check=True, env={"LC_ALL": "C"}).stderr

    def _write_missing_cache(self):
        if not (self / "/etc/ld.so.cache").exists():
            self.ldconfig()

    def arguments(self):
        return [
            "--root",
            str(self.root),
            *self.flags,
            *(f"--env={name}={value}" for name, value in self.variables.items()),
        ]

    def run(self, command, *words):
        self._write_missing_cache()
        about = ["--root", str(self.root)] if command in ("undo", "history", "apply") else self.arguments()
        return cudafix(command, *words, *about)

    def request(self, **asked):
        options = zip(self.flags[::2], self.flags[1::2], strict=True)
        fields = {option.removeprefix("--"): value for option, value in options}
        return Request(root=str(self.root), variables=self.variables, **(fields | asked))

    def context(self, **asked):
        self._write_missing_cache()
        return inspect_machine(self.request(**asked))

    def state(self):
        """The type, mode, owner and content of everything but the journal and ldconfig's private notes."""
        found = {}
        for parent, folders, files in os.walk(self.root):
            for path in (Path(parent, name) for name in folders + files):
                name, info = str(path)[len(str(self.root)) :], path.lstat()
                if not name.startswith(("/var/lib/cudafix", "/var/cache/ldconfig")):
                    content = (
                        path.read_bytes()
                        if stat.S_ISREG(info.st_mode)
                        else os.readlink(path)
                        if path.is_symlink()
                        else None
                    )
                    found[name] = (info.st_mode, info.st_uid, info.st_gid, content and hash(content))
        return found
