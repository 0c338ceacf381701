"""A Windows machine in a folder: drive C: with real PE files, a registry, and Device Manager's codes."""

import ntpath
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import compat_matrix
from cudafix.execution.windows.changes import carry_out
from cudafix.host.windows.disk import WindowsDisk
from cudafix.host.windows.machine import WindowsHost
from cudafix.host.windows.registry import VARIABLES
from cudafix.loader.windows.names import dll_of
from cudafix.loader.windows.paths import expanded
from cudafix.model.windows import RegistryText
from cudafix.pipeline import inspection
from cudafix.snapshots import publishing
from tests.support.commands import cudafix
from tests.support.machines.base import Machine
from tests.support.machines.gpus import RTX_2060
from tests.support.pe_files import pe

MATRIX = compat_matrix.load([])
PCI = r"HKLM\SYSTEM\CurrentControlSet\Enum\PCI"
CLASSES = r"HKLM\SYSTEM\CurrentControlSet\Control\Class"
DISPLAY = "{4d36e968-e325-11ce-bfc1-08002be10318}"
TOOLKITS = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA"
HOME = r"C:\Users\Zoë Doe"
CUDNN_PARTS = {
    "8": [f"cudnn_{kind}_{use}64_8.dll" for kind in ("ops", "cnn", "adv") for use in ("infer", "train")],
    "9": [f"cudnn_{kind}64_9.dll" for kind in ("graph", "ops", "cnn")],
}

PROPS = """\
<?xml version="1.0" encoding="utf-8"?>
<Project ToolsVersion="4.0" xmlns="http://schemas.microsoft.com/developer/msbuild/2003">
    <PropertyGroup Label="UserMacros">
        <!-- Geändert: <CpuOnlyBuild>true</CpuOnlyBuild> goes without cuDNN -->
        <CpuOnlyBuild>false</CpuOnlyBuild>
        <UseCuDNN>{cudnn}</UseCuDNN>
        <CudaVersion>{cuda}</CudaVersion>
        <CudaArchitecture>{architecture}</CudaArchitecture>
        <CuDnnPath></CuDnnPath>
    </PropertyGroup>
    <PropertyGroup Condition="'$(CpuOnlyBuild)'=='false'">
        <CudaDependencies>cublas.lib;cuda.lib;curand.lib;cudart.lib</CudaDependencies>
    </PropertyGroup>
</Project>
"""


def release_of(version):
    """Return "12.4" for "12.4.131"."""
    return ".".join(version.split(".")[:2])


def device_keys(pci_id, driver, *, number=0, disabled=False, driver_class=DISPLAY):
    """The registry's keys for one GPU. With no driver it is in no class, as a laptop's second GPU is."""
    instance = f"VEN_10DE&DEV_{pci_id.upper()}&SUBSYS_04C61028&REV_A1\\4&2a7&0&000{number}"
    device = {"CompatibleIDs": ("PCI\\VEN_10DE&CC_030200", "PCI\\CC_0302"), "ConfigFlags": int(disabled)}
    keys = {f"{PCI}\\{instance}": device}
    if driver:
        device |= {"ClassGUID": DISPLAY, "Driver": f"{driver_class}\\001{number}", "Service": "nvlddmkm"}
        keys[f"{CLASSES}\\{driver_class}\\001{number}"] = {"ProviderName": "NVIDIA", "DriverVersion": driver}
    return instance, keys


class FolderDisk(WindowsDisk):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def native(self, path):
        at = self.folder
        for name in filter(None, ntpath.normpath(path).split("\\")):
            there = (child for child in (at.iterdir() if at.is_dir() else ()) if child.name.lower() == name.lower())
            at = next(there, at / name)
        return str(at)


class FakeRegistry:
    def __init__(self):
        self.keys, self.problems, self.read_only = {}, {}, set()

    def put(self, key, values):
        stored = self.keys.setdefault(key, {})
        stored |= {name.upper(): RegistryText(v) if isinstance(v, str) else v for name, v in values.items()}

    def subkeys(self, key):
        below = (other[len(key) + 1 :] for other in self.keys if other.startswith(f"{key}\\"))
        return list(dict.fromkeys(name.partition("\\")[0] for name in below))

    def values(self, key):
        return dict(self.keys.get(key, {}))

    def write(self, key, name, value):
        if key in self.read_only:
            raise PermissionError
        self.put(key, {name: value}) if value else self.keys[key].pop(name.upper())

    def device_problem(self, instance):
        return self.problems.get(instance.removeprefix("PCI\\"))


class WindowsMachine(Machine):
    NEWLINE = "\r\n"

    def __init__(self, folder):
        super().__init__(folder)
        self.root.mkdir()
        self.disk, self.registry = FolderDisk(self.root), FakeRegistry()
        self.undo_actions = []
        self.registry.put(f"{PCI}\\VEN_8086&DEV_0116\\3&11", {"ClassGUID": DISPLAY})
        self.store("machine", "PATH", r"%SystemRoot%\system32;%SystemRoot%", expands=True)
        for name in ("kernel32.dll", "msvcp140.dll", "msvcr120.dll"):
            self.write(rf"C:\Windows\System32\{name}", pe())

    # -- making it

    def __truediv__(self, path):
        return Path(self.disk.native(path))

    def store(self, scope, name, text, *, expands=False):
        self.registry.put(VARIABLES[scope], {name: RegistryText(text, expands)})

    def stored(self, scope, name):
        return self.registry.values(VARIABLES[scope]).get(name)

    def put_on_path(self, folder):
        """First on the machine's PATH, as NVIDIA's installer does."""
        self.store("machine", "PATH", f"{folder};{self.stored('machine', 'PATH').text}", expands=True)

    def gpu(self, pci_id=RTX_2060, *, problem=0, disabled=False):
        """Plug in a GPU. `problem` is its code in Device Manager."""
        self._newest_gpu = {"pci_id": pci_id, "number": len(self.registry.problems), "disabled": disabled}
        instance = self._register_newest_gpu(driver="")
        self.registry.problems[instance] = problem

    def driver(self, version="551.61"):
        """Install a driver for the GPU that was plugged in last: on Windows each device has its own."""
        digits = version.replace(".", "")
        self._register_newest_gpu(driver=f"31.0.1{digits[0]}.{digits[1:]}")  # as Device Manager writes it
        self.write(r"C:\Windows\System32\nvcuda.dll", pe(["nvcuda64.dll"]))

    def _register_newest_gpu(self, driver):
        instance, keys = device_keys(driver=driver, **self._newest_gpu)
        for key, values in keys.items():
            self.registry.put(key, values)
        return instance

    def toolkit(self, version="11.2", cudnn="", *, on_path=True, processor="x64"):
        cuda = release_of(version)
        home = f"{TOOLKITS}\\v{cuda}"
        folder = f"{home}\\bin" + "\\x64" * cuda.startswith("13")
        self.write(f"{home}\\bin\\nvcc.exe", pe(program=True))
        for soname in MATRIX.sonames(cuda).values():
            self.write(f"{folder}\\{dll_of(soname)}", pe(["KERNEL32.dll"], processor=processor))
        if cudnn:
            self.cudnn(home, cudnn)
        self.store("machine", "CUDA_PATH", home)
        if on_path:
            self.put_on_path(folder)
        return folder

    def cudnn(self, home, version, below="bin"):
        major, minor, patch = version.split(".")
        numbers = zip(("MAJOR", "MINOR", "PATCHLEVEL"), (major, minor, patch), strict=True)
        self.write(f"{home}\\include\\cudnn.h", "".join(f"#define CUDNN_{n} {v}\r\n" for n, v in numbers))
        self.write(f"{home}\\{below}\\cudnn64_{major}.dll", pe())
        for part in CUDNN_PARTS.get(major, ()):
            needs_zlib = "cnn_infer" in part and 3 <= int(minor) <= 8
            self.write(f"{home}\\{below}\\{part}", pe(delayed=["zlibwapi.dll"] * needs_zlib))
        return f"{home}\\{below}"

    def python(self, folder=r"C:\Python310", version="3.10", processor="x64"):
        self.write(f"{folder}\\python.exe", pe(program=True, processor=processor))
        self.write(f"{folder}\\python{version.replace('.', '')}.dll", pe(processor=processor))
        self.site = f"{folder}\\Lib\\site-packages"
        self.wheel("pip", "24.0")
        return folder

    def venv(self, version="3.10", base=""):
        base, prefix = base or self.python(rf"C:\Python{version.replace('.', '')}", version), rf"{HOME}\venv"
        self.write(f"{prefix}\\pyvenv.cfg", f"home = {base}\r\nversion = {version}.4\r\n")
        self.write(f"{prefix}\\Scripts\\python.exe", pe(program=True))
        self.site, self.variables["VIRTUAL_ENV"] = f"{prefix}\\Lib\\site-packages", prefix
        self.wheel("pip", "24.0")
        return prefix

    def conda(self):
        prefix = self.python(rf"{HOME}\miniconda3\envs\tf")
        self.write(f"{prefix}\\conda-meta\\history", "")
        self.write(rf"{HOME}\miniconda3\condabin\conda.bat", "")
        self.store("user", "PATH", rf"{HOME}\miniconda3\condabin")
        self.variables["CONDA_PREFIX"] = prefix
        return prefix

    def tensorflow(self, version="2.10.1", name="tensorflow"):
        facts = "('cuda_version', '64_112'), ('cudnn_dll_name', 'cudnn64_8.dll'), ('is_cuda_build', True)"
        facts = facts if version.startswith("2.10") else "('is_cuda_build', False)"
        imports = ["python310.dll", "MSVCP140.dll", "api-ms-win-crt-heap-l1-1-0.dll"]
        files = {
            "tensorflow/python/platform/build_info.py": f"build_info = collections.OrderedDict([{facts}])",
            "tensorflow/python/_pywrap_tensorflow_internal.pyd": pe(imports),
        }
        self.wheel(name, version, files)

    def torch(self, version="2.5.1", cuda="12.4", cudnn="", architectures="sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"):
        cuda = release_of(cuda)
        runtime = [dll_of(MATRIX.sonames(cuda)["cudart"])] if cuda else []
        label = f"{version}+cu{cuda.replace('.', '')}" if cuda else f"{version}+cpu"
        files = {
            "torch/version.py": f"__version__ = '{label}'\ncuda = {cuda or None!r}\n",
            "torch/lib/c10.dll": pe(["msvcp140.dll"]),
            "torch/lib/torch_python.dll": pe(["c10.dll", *runtime], note=architectures.encode()),
            **{f"torch/lib/{name}": pe() for name in runtime},
        }
        if cuda and cudnn:
            major = cudnn.partition(".")[0]
            for name in [f"cudnn64_{major}.dll", *CUDNN_PARTS[major]]:
                files[f"torch/lib/{name}"] = pe()
        self.wheel("torch", label if cuda else version, files)

    def caffe(self, cuda="7.5", *, cudnn=False, architecture="compute_20,sm_21"):
        """Microsoft's fork, built for the GPU. Returns its CommonSettings.props."""
        self.write(r"C:\Program Files (x86)\Microsoft Visual Studio 12.0\VC\bin\cl.exe", pe(program=True))
        names = [dll_of(MATRIX.sonames(cuda)[part]) for part in ("cudart", "cublas", "curand")]
        self.write(r"C:\caffe\Build\x64\Release\caffe.exe", pe([*names, "MSVCR120.dll"], program=True))
        self.variables["CAFFE_ROOT"] = r"C:\caffe"
        text = PROPS.format(cuda=cuda, cudnn=str(cudnn).lower(), architecture=architecture).replace("\n", "\r\n")
        return self.write(r"C:\caffe\windows\CommonSettings.props", text.encode("cp1252"))

    # -- judging it

    def new_terminal(self):
        usual = {"SYSTEMROOT": r"C:\Windows", "USERPROFILE": HOME, "LOCALAPPDATA": rf"{HOME}\AppData\Local"}
        machine, user = (
            {n: expanded(v, usual) for n, v in self.registry.values(k).items()} for k in VARIABLES.values()
        )
        return usual | machine | user | {"PATH": f"{machine['PATH']};{user.get('PATH', '')}"}

    @contextmanager
    def in_one_terminal(self):
        """What is stored meanwhile does not reach it."""
        former, self.variables = self.variables, self.new_terminal() | self.variables
        yield
        self.variables = former

    def host(self):
        return WindowsHost(self.disk, self.registry, self.new_terminal() | self.variables, HOME, live=False)

    @contextmanager
    def as_this_machine(self):
        """Make cudafix read this machine in place of the one that it runs on."""

        def host_at(*_):
            return self.host()

        with (
            patch.object(inspection, "host_at", host_at),
            patch.object(publishing, "host_at", host_at),
            patch("cudafix.pipeline.survey.host_at", host_at),
        ):
            yield

    def run(self, command, *words):
        """Run a command that only reads. Any other would work on the real machine: use repair() and undo()."""
        assert command in ("check", "plan", "env", "why", "snapshot")
        with self.as_this_machine():
            return cudafix(command, *words)

    def context(self, **asked):
        with self.as_this_machine():
            return inspection.inspect_machine(self.request(**asked))

    # -- changing it: this is the Executor

    def on_undo(self, title, action):
        self.undo_actions.append(action)

    def transact(self, action):
        carry_out(action, self, self.host())

    def repair(self, **asked):
        plan = self.plan(**asked)
        for step in plan.automatic:
            step.action.apply(self)
        return plan

    def undo(self):
        actions, self.undo_actions = self.undo_actions, []
        for action in reversed(actions):
            action.apply(self)
