"""Identify the platform: bare metal, a virtual machine, WSL, a container, a Slurm node or a Jetson.

The same symptom has a different fix on each.
"""

import re
from collections.abc import Sequence

from compat_matrix.architectures import TEGRA_SMS
from cudafix.host import procfs
from cudafix.host.machine import Host
from cudafix.model.hardware import ContainerHost, ContainerKind, Gpu, GraphicsSwitch, Platform, SlurmRole
from cudafix.probes.hardware.cdi import probe_cdi
from cudafix.probes.hardware.reading import system_program

_HYPERVISORS = {
    "QEMU": "QEMU",
    "KVM": "KVM",
    "VMware": "VMware",
    "VirtualBox": "VirtualBox",
    "Xen": "Xen",
    "Virtual Machine": "Hyper-V",
    "Parallels": "Parallels",
    "OpenStack": "OpenStack",
    "Amazon EC2": "Amazon EC2",
    "Google Compute Engine": "Google Compute Engine",
}
_SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS")
_SLURM_SETTINGS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_BATCH_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_SLOT", "FLUX_JOB_ID")
_OTHER_CONTAINERS = ("ENROOT_PID", "CH_RUNNING", "SHIFTER_RUNTIME")
# Where NVIDIA's GPU Operator, and GKE's installer, keep a node's driver.
_FOR_PODS = ("/run/nvidia/driver/usr/bin/nvidia-smi", "/home/kubernetes/bin/nvidia/bin/nvidia-smi")
_IMAGE_ROOT = re.compile(r"^(?:\S+ ){4}/ .* - overlay .*/(?:docker|containerd|buildkit|containers)/", re.M)
_CONTAINER_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NCCL_SHM_DISABLE")


def probe_platform(host: Host, kernel: str, gpus: Sequence[Gpu]) -> Platform:
    is_gvisor = procfs.is_gvisor(host.text("/proc/version"))
    platform = Platform(
        container=_container(host) or ("other" if is_gvisor else ""),
        is_gvisor=is_gvisor,
        slurm=_slurm(host, bool(gpus)),
        is_batch_job=any(name in host.variables for name in _BATCH_JOBS),
        is_remote=host.live and "SSH_CONNECTION" in host.variables,
    )
    _identify_machine(host, kernel, gpus, platform)
    if platform.container:
        for name in _CONTAINER_VARIABLES:
            if name in host.variables:
                platform.container_variables[name] = re.sub(r"(GPU|MIG)-[\w/-]+", r"\1-...", host.variables[name])
        if "KAGGLE_KERNEL_RUN_TYPE" in host.variables:  # its image is built on Colab's, and has those marks too
            platform.notebook = "Kaggle"
        elif "COLAB_RELEASE_TAG" in host.variables or host.exists("/usr/lib64-nvidia"):
            platform.notebook = "Colab"
        platform.shared_memory_kib = _shared_memory_kib(host)
        return platform
    platform.switch = _graphics_switch(host)
    platform.hosts = _container_host(host)
    if any(map(host.exists, _FOR_PODS)) and not system_program(host, "nvidia-smi"):
        platform.serves = "pods"
    elif host.exists("/sys/module/nvidia_vgpu_vfio") or system_program(host, "nvidia-vgpu-mgr"):
        platform.serves = "guests"
    return platform


def _identify_machine(host: Host, kernel: str, gpus: Sequence[Gpu], platform: Platform) -> None:
    """Set the platform's kind and model."""
    if "microsoft" in kernel.lower() or host.exists("/dev/dxg"):
        platform.kind = "wsl1" if kernel.endswith("-Microsoft") else "wsl2"
    elif _is_jetson(host, gpus):
        platform.kind = "jetson"
        l4t = re.match(r"# (R\d+).*?REVISION: ([\d.]+)", host.text("/etc/nv_tegra_release"))
        platform.model = f"L4T {l4t[1]}.{l4t[2]}" if l4t else ""
    elif kernel:
        firmware = " ".join(host.text(f"/sys/class/dmi/id/{name}") for name in ("sys_vendor", "product_name"))
        hypervisor = next((name for mark, name in _HYPERVISORS.items() if mark in firmware), "")
        if (hypervisor and ".metal" not in firmware) or " hypervisor" in host.text("/proc/cpuinfo", 1 << 13):
            platform.kind, platform.model = "vm", hypervisor
        else:
            platform.kind = "metal"


def _is_jetson(host: Host, gpus: Sequence[Gpu]) -> bool:
    """Whether this is a Tegra system without a discrete card, which would take the usual driver."""
    is_tegra = host.exists("/etc/nv_tegra_release") or "nvidia,tegra" in host.text("/proc/device-tree/compatible")
    return is_tegra and not any(gpu.sm and gpu.sm not in TEGRA_SMS for gpu in gpus)


def _container(host: Host) -> ContainerKind:
    """Return the kind of container that this is, or nothing outside one."""
    variables = host.variables
    if host.exists("/.singularity.d") or "APPTAINER_CONTAINER" in variables or "SINGULARITY_CONTAINER" in variables:
        return "apptainer"
    # A node that was provisioned from an image keeps the image's marks. No container has both of these.
    if host.text("/proc/2/comm") == "kthreadd\n" and host.exists("/run/systemd/system"):
        return ""
    groups = host.text("/proc/1/cgroup")
    if "KUBERNETES_SERVICE_HOST" in variables or "/kubepods" in groups or host.exists("/run/secrets/kubernetes.io"):
        return "kubernetes"
    if host.exists("/run/.containerenv"):
        return "podman"
    # A WSL distribution that was imported from an image keeps the mark, and a container never has WSL's own /init.
    if (host.exists("/.dockerenv") and not host.exists("/run/WSL")) or "/docker/" in groups:
        return "docker"
    return _less_common_container(host)


def _less_common_container(host: Host) -> ContainerKind:
    named = host.text("/run/systemd/container").strip() or host.variables.get("container", "")
    if named.startswith("lxc"):
        return "lxc"
    if named not in ("", "wsl") or any(name in host.variables for name in _OTHER_CONTAINERS):
        return "other"
    # containerd, and BuildKit during an image's build, leave no mark but the root's mount.
    if _IMAGE_ROOT.search(host.text("/proc/1/mountinfo")):
        return "other"
    return ""


def _shared_memory_kib(host: Host) -> int | None:
    """Return the size that /dev/shm was mounted with. Without one it may take half of the memory."""
    mounts = host.text("/proc/self/mountinfo") or host.text("/proc/1/mountinfo")
    stacked = re.findall(r"^(?:\S+ ){4}/dev/shm .*", mounts, re.M)
    size = re.search(r" - tmpfs .*\bsize=([1-9]\d{0,15})k", stacked[-1]) if stacked else None
    return int(size[1]) if size else None


def _slurm(host: Host, has_gpu: bool) -> SlurmRole:
    if "SLURM_JOB_ID" in host.variables:
        return "gpu-job" if any(host.variables.get(name) for name in _SLURM_GPUS) else "job"
    if any(map(host.exists, _SLURM_SETTINGS)) or "SLURM_CONF" in host.variables or system_program(host, "sbatch"):
        return "node" if has_gpu else "login"
    return ""


def _graphics_switch(host: Host) -> GraphicsSwitch | None:
    """Return the laptop tool that has switched the NVIDIA GPU off, if one has."""
    for folder in ("/etc/modprobe.d", "/lib/modprobe.d"):
        path = f"{folder}/blacklist-nvidia.conf"
        text = host.text(path).lower()
        if "envycontrol" in text:
            return GraphicsSwitch(tool="envycontrol", path=path)
        if re.search(r"generated by (nvidia-prime|prime-select)", text):
            return GraphicsSwitch(tool="prime-select", path=path)
    for folder in ("/etc/udev/rules.d", "/lib/udev/rules.d"):
        path = f"{folder}/50-remove-nvidia.rules"
        if "envycontrol" in host.text(path).lower():
            return GraphicsSwitch(tool="envycontrol", path=path)
    path = "/etc/supergfxd.conf"
    if re.search(r'"(gfx_)?mode"\s*:\s*"integrated"', host.text(path), re.I):
        return GraphicsSwitch(tool="supergfxctl", path=path)
    path = "/etc/modprobe.d/system76-power.conf"
    if re.search(r"^alias nvidia off", host.text(path), re.M):
        return GraphicsSwitch(tool="system76-power", path=path)
    path = "/sys/devices/platform/asus-nb-wmi/dgpu_disable"
    if host.text(path).strip() == "1":
        return GraphicsSwitch(tool="asus-wmi", path=path)
    path = "/etc/prime-discrete"
    if host.text(path).strip() in ("off", "intel"):
        return GraphicsSwitch(tool="prime-select", path=path, is_leftover=not system_program(host, "prime-select"))
    return None


def _container_host(host: Host) -> ContainerHost | None:
    """Describe how Docker or Podman is set up for GPUs, if either is installed."""
    is_snap, settings = host.exists("/snap/docker/current"), host.text("/etc/docker/daemon.json")
    has_docker = is_snap or bool(system_program(host, "dockerd") or (settings and system_program(host, "docker")))
    if not has_docker and not system_program(host, "podman"):
        return None
    tools = ("nvidia-ctk", "nvidia-container-runtime-hook", "nvidia-container-runtime")
    hosts = ContainerHost(
        engine="docker" if has_docker else "podman",
        is_snap=is_snap,
        has_toolkit=any(system_program(host, tool) for tool in tools) or host.exists("/usr/local/nvidia/toolkit"),
        names_runtime="nvidia-container-runtime" in settings,
    )
    probe_cdi(host, hosts)
    return hosts
