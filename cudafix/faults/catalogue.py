"""Every fault that `check` and `explain` report, with the words for it.

This is Python rather than a data file, so that loading it adds nothing to the start-up of `check`.
Run scripts/write-fault-docs after a change.
"""

from typing import NamedTuple


class Fault(NamedTuple):
    """One kind of fault.

    `summaries` and `exact_advice` are templates, the most exact first. The first whose values are all known is used,
    and otherwise `title` or `advice`.
    """

    id: str
    title: str
    advice: str
    found: str  # for the manual: when it is reported
    fix: str  # for the manual: what puts it right
    summaries: tuple[str, ...] = ()
    exact_advice: tuple[str, ...] = ()
    # Of the manual step that carries a finding's advice, so it must suit any advice that a rule gives.
    # A fault that only a text can show is never planned, and has none.
    step_title: str = ""


GPU = (
    Fault(
        id="gpu.absent",
        title="The machine has no NVIDIA GPU",
        step_title="Get access to an NVIDIA GPU",
        advice="Use the CPU, or a machine with a GPU. On a cluster, ask for a GPU node. A driver would not help.",
        found=(
            "No NVIDIA GPU is on the bus, or WSL has none. A warning if a CUDA build or a driver is installed, "
            "otherwise info"
        ),
        fix="Another machine, passthrough, a GPU node or WSL 2. Never a driver",
    ),
    Fault(
        id="gpu.switched-off",
        title="The NVIDIA GPU is switched off to save power",
        step_title="Switch the GPU on",
        advice="Switch to hybrid graphics with the tool that set it, such as prime-select, and reboot.",
        exact_advice=("Switch to hybrid graphics with {tool}, and reboot. The driver needs no reinstalling.",),
        found="A hybrid laptop is set to integrated graphics",
        fix="Switch with the tool that set it, and reboot",
    ),
    Fault(
        id="gpu.passed-through",
        title="The GPU is set aside for a virtual machine",
        step_title="Decide whether the host or a guest gets the GPU",
        advice="If no guest needs the card, take it out of vfio-pci's settings, rebuild the initramfs and reboot.",
        found="Info: vfio-pci keeps a card for virtual machines",
        fix="Nothing",
    ),
    Fault(
        id="gpu.fell-off-bus",
        title="The GPU has fallen off the PCI bus",
        step_title="Power the machine off and on",
        summaries=("The {gpu} at {slot} has fallen off the PCI bus",),
        advice=(
            "Power the machine off and on; a warm reboot may not do. If it happens again, check the card's power "
            "cables, cooling, seating and firmware. No reinstall helps."
        ),
        found="Xid 79, or NVML has lost the card",
        fix="Power off and on; check power, heat and seating",
    ),
    Fault(
        id="gpu.device-problem",
        title="Device Manager reports that the GPU does not work",
        step_title="Clear the problem that Device Manager reports",
        advice="Open the card in Device Manager, and act on the problem code that it shows.",
        found="Windows: Device Manager reports that the card does not work",
        fix="By its problem code",
    ),
    Fault(
        id="gpu.xid",
        title="The GPU reported a hardware fault",
        step_title="Recover from the GPU's hardware fault",
        summaries=("The GPU reported a fault (Xid {xid})",),
        advice=(
            "Power the machine off and on. If it recurs, try another driver branch, and then have the card tested."
        ),
        found="The card reported a memory, NVLink or firmware error",
        fix="Reboot; if it recurs, the vendor",
    ),
    Fault(
        id="gpu.not-driven",
        title="The driver runs some cards, and has not taken this one",
        step_title="Find out why the driver has left the card",
        advice="`sudo dmesg | grep NVRM | cudafix explain` names the cause.",
        found="No driver is bound to one card, or NVML lists only the others",
        fix="Offer the card to the driver again, or read the kernel's log",
    ),
    Fault(
        id="gpu.mig-unconfigured",
        title="MIG is on and has no instance",
        step_title="Create a MIG instance, or turn MIG off",
        advice="Create an instance with `nvidia-smi mig`, or turn MIG off.",
        found="NVML shows MIG mode, and no instance that is in reach",
        fix="Create an instance, give the container or job one, or turn MIG off",
    ),
    Fault(
        id="gpu.unlicensed",
        title="The virtual GPU has no licence",
        step_title="License the virtual GPU",
        advice="Ask whoever runs the hypervisor for a licence token. `nvidia-smi -q` shows the licence's status.",
        found="NVML shows a vGPU with no licensed feature",
        fix="Install the provider's licence token",
    ),
    Fault(
        id="gpu.hidden",
        title="CUDA_VISIBLE_DEVICES hides the GPU",
        step_title="Make the GPU visible",
        advice="Unset or correct it where it is set, unless that is meant. Under a scheduler, ask for a GPU instead.",
        found="`CUDA_VISIBLE_DEVICES` leaves no GPU, or a scheduler gave this job or session none",
        fix="Correct it where it is set, unless it is deliberate",
    ),
    Fault(
        id="gpu.out-of-memory",
        title="The GPU ran out of memory",
        step_title="Free GPU memory",
        advice=(
            "Use a smaller batch or model, or wait for the other jobs that nvidia-smi shows. The CUDA stack needs no "
            "reinstalling."
        ),
        found="Info: under 5% of a card's memory is free. In a paste, an error: an allocation failed",
        fix="A smaller job, or waiting",
    ),
    Fault(
        id="gpu.arch-unsupported",
        title="This build has no kernels for your GPU",
        step_title="Use a build that supports the GPU",
        summaries=(
            "This build has no kernels for the {gpu} (sm_{sm})",
            "This build has no kernels for your GPU (sm_{sm})",
        ),
        advice=(
            "Install a build that supports the GPU: a newer one for a new card, an older one for an old card. "
            "Another driver will not help."
        ),
        exact_advice=(
            "Install a build that includes sm_{sm}; CUDA {targets} can target it. Another driver will not help.",
        ),
        found="A build has no code for this GPU",
        fix="A build that has, which for an old card is an older one",
    ),
)

DRIVER = (
    Fault(
        id="driver.missing",
        title="NVIDIA's driver is not installed",
        step_title="Get the driver that this platform needs",
        advice="Install a driver branch that supports this GPU from your system's own packages, then reboot.",
        exact_advice=(
            (
                "See in Device Manager on {windows} that the card is there and enabled, then install NVIDIA's driver "
                "for it."
            ),
        ),
        found="There is a GPU and no kernel module for any kernel",
        fix="A branch that supports the GPU; under WSL, in Windows",
    ),
    Fault(
        id="driver.gpu-unsupported",
        title="The installed driver does not support this GPU",
        step_title="Install a driver that supports the GPU",
        summaries=(
            "Driver {driver} does not support the {gpu}",
            "Driver {driver} does not support this GPU",
        ),
        advice="Install a driver branch that lists this GPU, and hold the packages at that branch.",
        found=(
            "The branch dropped the GPU or predates it, turns down a vGPU, or the open modules meet a card before "
            "Turing. Info for an old console card beside newer GPUs"
        ),
        fix="The right branch or the closed modules, with a pin",
    ),
    Fault(
        id="driver.open-module-required",
        title="Only the open kernel modules support this GPU",
        step_title="Install the open kernel modules",
        summaries=("Only the open kernel modules support the {gpu}",),
        advice="Install the -open package of the same driver branch in place of the closed one, then reboot.",
        found="Blackwell or Grace Hopper has the closed modules",
        fix="The open ones of the same branch",
    ),
    Fault(
        id="driver.module-not-built",
        title="NVIDIA's kernel module is not built for the running kernel",
        step_title="Build the kernel module",
        summaries=("NVIDIA's kernel module is not built for kernel {kernel}",),
        advice=(
            "Install the running kernel's headers, then run `sudo dkms autoinstall`. If the driver is too old to "
            "build for this kernel, boot the previous one."
        ),
        found="The running kernel has no module",
        fix="Its headers and a build, or its ready-made module",
    ),
    Fault(
        id="driver.version-mismatch",
        title="Driver/library version mismatch: the kernel module and its libraries differ",
        step_title="Bring the kernel module and its libraries to one version",
        summaries=("The loaded kernel module is {module_version}, and the driver's libraries are {library_version}",),
        advice=(
            "Reboot, once running jobs have finished. If it stays, finish the driver's installation and rebuild the "
            "initramfs. There is no need to purge anything."
        ),
        found="The module and the libraries differ in version",
        fix="A reboot, an initramfs, a build or the library search path",
    ),
    Fault(
        id="driver.secure-boot",
        title="Secure Boot rejects NVIDIA's kernel module",
        step_title="Get a signed kernel module",
        advice=(
            "Install your distribution's signed modules, or enrol this machine's key with `mokutil --import`, which "
            "needs someone at the console during the next boot."
        ),
        found="The module is unsigned, or its key is not enrolled",
        fix="Sign it, and enrol the key at the console",
    ),
    Fault(
        id="driver.nouveau",
        title="nouveau holds the GPU, so NVIDIA's module cannot",
        step_title="Free the GPU for NVIDIA's driver",
        advice="Once NVIDIA's module is installed, blacklist nouveau, rebuild the initramfs, and reboot.",
        found="nouveau holds the card, or vfio-pci holds every card that an installed driver or build could use",
        fix="Blacklist nouveau, rebuild the initramfs, reboot. Passthrough is left to you",
    ),
    Fault(
        id="driver.init-failed",
        title="The driver loaded, but could not start the GPU",
        step_title="Get the driver to start the GPU",
        advice=(
            "Power off fully and start again. If it stays, go back to the last driver that worked, check Above 4G "
            "Decoding and Resizable BAR in the firmware's setup, and then suspect the card. Reinstalling CUDA will "
            "not help."
        ),
        found="The driver could not start the card, or NVML cannot reach it",
        fix="By the kernel's message: a cold boot, firmware files, Above 4G Decoding",
    ),
    Fault(
        id="driver.not-loaded",
        title="NVIDIA's kernel module is not loaded",
        step_title="Load the kernel module",
        advice="Run `sudo modprobe nvidia`, and act on what it says. After an installation, reboot.",
        found="The module is built and not loaded",
        fix="Lift any block, and load it",
    ),
    Fault(
        id="driver.next-boot",
        title="The GPU will not work after the next boot",
        step_title="Prepare the driver for the next boot",
        advice="Build and sign NVIDIA's module for the next kernel before you reboot.",
        found="The GPU will not work after the next boot. Also judged on a mounted system",
        fix="Build or sign the next kernel's module now",
    ),
    Fault(
        id="driver.mixed-install",
        title="The driver was installed from two sources",
        step_title="Keep the driver from one source",
        summaries=("The driver was installed by both {sources}",),
        advice="Keep one source's packages.",
        found="A runfile and packages, or two repositories, both installed a driver",
        fix="Keep one",
    ),
    Fault(
        id="driver.desktop-on-jetson",
        title="A Linux desktop driver is installed on a Jetson",
        step_title="Remove the desktop driver",
        advice="Remove it. The driver comes from JetPack; only the toolkit and frameworks are installed here.",
        found="A desktop driver's packages are on a Jetson",
        fix="Remove them",
    ),
    Fault(
        id="driver.not-for-host",
        title="CUDA runs only in this host's pods or guests",
        step_title="Run GPU work in a pod or a guest",
        summaries=("CUDA runs only in this host's {guests}",),
        advice="Run GPU work in a pod or a guest. Install no second driver here.",
        exact_advice=("Run GPU work in {place}. Install no second driver here.",),
        found="The driver serves only pods or vGPU guests. Info, unless a CUDA build is on the host",
        fix="Run the work in a pod or a guest",
    ),
    Fault(
        id="driver.uvm-unavailable",
        title="The nvidia_uvm module is not working",
        step_title="Get nvidia_uvm working",
        advice=(
            "Run `sudo nvidia-modprobe -u -c=0`. After a suspend, stop what uses the GPU, then run `sudo rmmod "
            "nvidia_uvm && sudo modprobe nvidia_uvm`."
        ),
        found="`nvidia_uvm` or its node is absent, and nothing would make it",
        fix="Load it, and install `nvidia-modprobe`",
    ),
    Fault(
        id="driver.device-permissions",
        title="This user may not open the GPU's device files",
        step_title="Give this user access to the GPU's device files",
        advice=(
            "Join the group that `ls -l /dev/nvidia*` shows, and log in again. Rootless Podman needs --group-add "
            "keep-groups, and under SELinux --security-opt label=disable."
        ),
        found="You, or everyone but root, may not open `/dev/nvidia*`",
        fix="Join the group, or correct the setting",
    ),
    Fault(
        id="driver.fabric-manager",
        title="The NVSwitches need NVIDIA's Fabric Manager",
        step_title="Get Fabric Manager running",
        advice="Install the nvidia-fabricmanager of exactly the driver's version, and enable its service.",
        exact_advice=("Install nvidia-fabricmanager {driver}, exactly the driver's version, and enable its service.",),
        found="NVSwitches have no running Fabric Manager of the driver's version",
        fix="Install that exact version, and start it",
    ),
    Fault(
        id="driver.compat-misused",
        title="A forward-compatibility libcuda is loaded where it cannot work",
        step_title="Stop the forward-compatibility libcuda from loading",
        advice="Take the compat folder off the library path, or else update the host's driver or use an older image.",
        found="A forward-compatibility libcuda loads on a GeForce, on WSL, or over a driver that it is not for",
        fix="Take its folder off the path",
    ),
    Fault(
        id="driver.stub-loaded",
        title="The toolkit's link-time stub is loaded in place of the driver's library",
        step_title="Stop the stub from loading",
        advice=(
            "Take the stubs folder out of LD_LIBRARY_PATH and ld.so.conf, and remove any libcuda.so.1 that leads "
            "into it."
        ),
        found="The toolkit's link-time stub loads in place of the driver",
        fix="Take it off the run-time path",
    ),
    Fault(
        id="driver.too-old",
        title="The driver is too old for this build's CUDA",
        step_title="Use a newer driver, or a build for an older CUDA",
        summaries=(
            "The driver is too old for {title}",
            "Driver {driver} is too old for CUDA {cuda}",
            "The driver runs CUDA up to {runs}, and this build needs a later one",
            "The driver is too old for CUDA {cuda}",
        ),
        advice="Use a build for an older CUDA, which leaves the driver alone; or else update the driver.",
        exact_advice=(
            "Use a build for CUDA {runs} or older, which leaves the driver alone; or else update the driver.",
        ),
        found="The driver cannot run the CUDA release of a build",
        fix="Another build; failing that, a newer driver",
    ),
    Fault(
        id="driver.minor-compatibility",
        title="The build runs by minor-version compatibility",
        step_title="Update the driver if PTX fails to compile",
        summaries=("{title} runs by minor-version compatibility",),
        advice="Nothing, unless you meet error 222.",
        found="Info: a build runs on an older driver of its CUDA major",
        fix="Nothing, unless it compiles PTX",
    ),
    Fault(
        id="repo.broken",
        title="The package sources for the driver or CUDA disagree",
        step_title="Get the package manager working again",
        advice=(
            "Take the driver and CUDA from one source only, and try the change with `apt-get -s` first. Do not force "
            "overwrites or purge by wildcard."
        ),
        found="NVIDIA's apt repository is listed with two keys or a dead one, or dpkg stopped halfway",
        fix="Keep one entry with the current key; let dpkg finish",
    ),
)

CONTAINERS = (
    Fault(
        id="container.gpu-not-passed",
        title="The container was not given the GPU",
        step_title="Give the container the GPU",
        advice=(
            "Start it with --gpus all; the host needs NVIDIA's container toolkit for that. Never install a driver in "
            "the container."
        ),
        found=(
            "The container lacks the devices or libcuda. On a host: no container toolkit, or a CDI file that names "
            "a mount, a hook or a device node which is gone"
        ),
        fix="`--gpus all` or its like; on the host, the toolkit",
    ),
    Fault(
        id="container.gpu-access-lost",
        title="The running container has lost its GPU",
        step_title="Recreate the container",
        advice=(
            "Recreate the container. To keep it from happening again, pass the GPU through CDI, or name each "
            "/dev/nvidia* node with --device. The driver needs no reinstalling."
        ),
        found="The devices are there and the cgroup denies them",
        fix="Recreate the container",
    ),
    Fault(
        id="container.driver-in-image",
        title="The image has driver libraries of its own",
        step_title="Rebuild the image without the driver's libraries",
        advice=(
            "Build the image again without driver packages or their empty placeholders. Leave the host's libraries "
            "alone."
        ),
        found="The image has driver libraries of its own, or empty placeholders for them",
        fix="Rebuild it without them",
    ),
    Fault(
        id="container.shm-too-small",
        title="The container's /dev/shm is too small for NCCL",
        step_title="Give the container more shared memory",
        advice=(
            "Start the container again with 1 GB or more of /dev/shm: `--shm-size=1g` or `--ipc=host` for Docker, "
            "`shm_size` under Compose, an emptyDir with `medium: Memory` under Kubernetes."
        ),
        found="A warning: NCCL has several GPUs, and /dev/shm has the default 64 MB or less",
        fix="`--shm-size`, Compose's `shm_size`, or an emptyDir in memory",
    ),
    Fault(
        id="wsl.linux-driver-installed",
        title="A Linux driver does not belong inside WSL",
        step_title="Remove the Linux driver from WSL",
        advice=(
            "WSL takes its driver from Windows. Remove the Linux driver's packages, update the driver in Windows, "
            "and install only cuda-toolkit-X-Y here."
        ),
        found="A Linux driver is installed inside WSL",
        fix="Remove it",
    ),
)

LIBRARIES = (
    Fault(
        id="link.not-symlink",
        title="A library is a copy where a symlink belongs",
        step_title="Repair the copied library",
        summaries=(
            "{libraries} are copies where symlinks belong",
            "{library} is a copy where a symlink belongs",
        ),
        advice=(
            "Replace each copy with a symlink to its versioned file. `cudafix repair` does that, and keeps the "
            "originals."
        ),
        found="A soname is a regular file beside the versioned one",
        fix="Make it a symlink, and keep the copy in the journal",
    ),
    Fault(
        id="link.dangling",
        title="A symlink leads nowhere",
        step_title="Repair the dangling symlink",
        summaries=("A symlink to {library} leads nowhere",),
        advice="Point it at the file with the same soname, or remove the leftover. `cudafix repair` does that.",
        found="A symlink leads nowhere, or in a loop",
        fix="Point it at the file with that SONAME, or remove it",
    ),
    Fault(
        id="link.missing",
        title="The library is there, but a symlink to it is not",
        step_title="Restore the missing symlink",
        summaries=("The symlink {library} is missing",),
        advice=(
            "Link that name to the same library's versioned name, never to another major. `cudafix repair` does that."
        ),
        found="The file is there and the name that is asked for is not",
        fix="Create the symlink",
    ),
    Fault(
        id="link.wrong-target",
        title="A library's name is linked to another version",
        step_title="Correct the symlink",
        summaries=("{library} is a symlink to another version",),
        advice=(
            "Remove the symlink, and install the version that is really wanted. One major cannot stand in for another."
        ),
        found="A symlink leads to another soname, or to another driver's library",
        fix="Point it at the right file, or remove it",
    ),
    Fault(
        id="library.corrupt",
        title="A library is empty or damaged",
        step_title="Remove or replace the damaged library",
        summaries=(
            "{libraries} are empty or damaged",
            "{library} is empty or damaged",
        ),
        advice=(
            "Reinstall the package that owns the file. In an image, remove the empty placeholders of driver libraries."
        ),
        found="A library is empty, truncated or not ELF",
        fix="Reinstall the package that owns it",
    ),
    Fault(
        id="library.cache-stale",
        title="The loader's cache is out of date",
        step_title="Rebuild the loader's cache",
        advice="Run `sudo ldconfig`.",
        found="`ld.so.cache` is behind its folders",
        fix="Rebuild it, if no other program's library changes",
    ),
    Fault(
        id="library.not-on-path",
        title="The library is installed where the loader does not look",
        step_title="Get the library onto the search path",
        summaries=(
            "{libraries} are installed where the loader does not look",
            "{library} is installed where the loader does not look",
        ),
        advice="Add its folder to LD_LIBRARY_PATH (on Windows, PATH), for this environment only.",
        exact_advice=("Add {folder} to LD_LIBRARY_PATH, for this environment only.",),
        found="A library is installed where the loader does not look",
        fix="Add its folder to LD_LIBRARY_PATH or ld.so.conf; on Windows, to PATH",
    ),
    Fault(
        id="library.missing",
        title="A CUDA library is missing",
        step_title="Install the missing library",
        summaries=(
            "{libraries} are missing",
            "{library} is missing",
        ),
        advice="Install the CUDA libraries that this build was made for. Never link another version to their names.",
        exact_advice=(
            (
                "Install {release}'s libraries beside what you have, or use a build for the release that is "
                "installed. Never rename another version to {dll}, or take it from a DLL site."
            ),
            (
                "Install {release}'s libraries beside what you have, or use a build for the release that is "
                "installed. Never link another version to this name."
            ),
        ),
        found="A library is not installed",
        fix="Add it beside what is there; for libcuda, the driver's own package",
    ),
    Fault(
        id="caffe.not-rebuilt",
        title="Caffe has not been built since its settings changed",
        step_title="Rebuild Caffe",
        advice="Build it from clean.",
        found="A build by cudafix did not finish. Windows: `caffe.exe` is older than its settings",
        fix="Carry the build on. Windows, by hand: build it from clean",
    ),
    Fault(
        id="library.wrong-architecture",
        title="A DLL is built for another processor than the program",
        step_title="Use a program and DLLs of one architecture",
        advice="Use a program and DLLs that are built for one processor. NVIDIA's libraries are for x64.",
        found="Windows: the only DLL of that name is built for another processor",
        fix="A program and a DLL of one architecture",
    ),
    Fault(
        id="library.unreadable",
        title="This user may not read the library",
        step_title="Make the library readable",
        summaries=("This user may not read {library}",),
        advice="Make the file and its folders readable by everyone, with `chmod a+rX`.",
        found="You may not read a library",
        fix="Its owner makes it readable",
    ),
    Fault(
        id="library.shadowed",
        title="Another copy of a CUDA library loads before the environment's own",
        step_title="Make the right copy of the library load first",
        advice=(
            "Take the system's CUDA and cuDNN folders out of LD_LIBRARY_PATH for this environment. To try it, start "
            "the program with `env -u LD_LIBRARY_PATH`."
        ),
        found="A copy from outside the environment wins over its own",
        fix="Let the environment's come first",
    ),
    Fault(
        id="library.symbol-missing",
        title="A binary needs a symbol that no loaded library defines",
        step_title="Match the binary and its libraries",
        advice="Reinstall the package, or rebuild the binary against the libraries that are installed.",
        found=(
            "Nothing that is loaded defines a symbol, and no narrower cause is known. A warning if a program looks it "
            "up only at the first call"
        ),
        fix="Reinstall a package whose library was altered; otherwise a build that matches",
    ),
    Fault(
        id="library.version-too-old",
        title="The copy of a library that loads lacks a symbol version",
        step_title="Match the binary and the library's version",
        advice=(
            "For GLIBCXX or CXXABI, use a newer libstdc++: in a conda environment, conda-forge's libstdcxx-ng. For "
            "GLIBC, use a build made for this system, or a newer distribution. Never replace the system's glibc."
        ),
        found="A binary needs a version such as `GLIBC_2.32` or `GLIBCXX_3.4.30`, and the copy that loads is older",
        fix="A newer libstdc++ from conda, or the old copy off the search path. For glibc, another build",
    ),
    Fault(
        id="library.mapped",
        title="A process runs on other libraries than it would load now",
        step_title="Restart the process",
        summaries=("{process} runs on other libraries than it would load now",),
        advice="Restart it when its work allows. Until then it keeps the files that it has.",
        found="A running process holds other libraries than it would load now",
        fix="Restart it",
    ),
)

FRAMEWORKS = (
    Fault(
        id="framework.cpu-only",
        title="The framework is a CPU build",
        step_title="Install a GPU build",
        summaries=(
            "{framework} {build} is a CPU build",
            "{framework} is a CPU build",
        ),
        advice=(
            "Uninstall it and install its GPU build, with the very Python that runs the program. A CUDA toolkit or "
            "another driver will not help."
        ),
        exact_advice=(
            (
                "Install a GPU build of {framework} in its place, in the environment that runs the program. A CUDA "
                "toolkit or another driver will not help."
            ),
        ),
        found="A CPU build is on a machine with a GPU",
        fix="The CUDA build that suits the driver and the GPU",
    ),
    Fault(
        id="framework.package-conflict",
        title="Packages that must be built for each other are not",
        step_title="Resolve the package conflict",
        advice="Uninstall the packages that clash, then install matching releases of them in a single command.",
        found="Packages share a folder, or were built for different releases",
        fix="Remove the set, and install one that matches",
    ),
    Fault(
        id="framework.known-bad",
        title="These releases are known to fail together",
        step_title="Move to a release that has the fix",
        advice="Upgrade the package to a release that has the fix. The driver can stay.",
        found="A package's release is known to fail with this driver, or beside another package",
        fix="The first release with the fix",
    ),
    Fault(
        id="framework.platform-unsupported",
        title="This needs packages that are not built for this platform",
        step_title="Use packages and a platform that go together",
        advice=(
            "On Windows, use WSL2 or leave out the Linux-only requirements; TensorFlow 2.10 was the last with GPU "
            "support there. On macOS, leave out the CUDA extras. Reinstalling CUDA will not help."
        ),
        found="That release has no GPU support on this platform",
        fix="A release or a platform that has",
    ),
    Fault(
        id="cudnn.version-mismatch",
        title="The cuDNN that loads is not the one that the build needs",
        step_title="Use the cuDNN that the build needs",
        summaries=("cuDNN {found} is loaded, and the build needs {wanted}",),
        advice=(
            "Install the cuDNN major that the build was made for, in this environment. Never link one major to another."
        ),
        exact_advice=("Install cuDNN {wanted}, or a later minor release of the same major, in this environment.",),
        found="The cuDNN that loads does not suit the build",
        fix="The build's major, from its minor up",
    ),
    Fault(
        id="toolkit.missing",
        title="The build cannot find a CUDA toolkit",
        step_title="Give the build a CUDA toolkit",
        advice=(
            "Use a prebuilt wheel or a -devel image, or install the toolkit alone (cuda-toolkit-X-Y) and point "
            "CUDA_HOME at it. The package named cuda would also replace the driver."
        ),
        found="Something needs nvcc and there is none",
        fix="A toolkit for the framework's CUDA, without a driver",
    ),
    Fault(
        id="toolkit.version-mismatch",
        title="The build uses a CUDA toolkit of the wrong release",
        step_title="Build with the matching CUDA toolkit",
        summaries=("nvcc is of CUDA {toolkit}, and PyTorch is built for {cuda}",),
        advice=(
            "Point CUDA_HOME, and the front of PATH, at a toolkit of the release that is needed. The driver stays as "
            "it is."
        ),
        exact_advice=(
            (
                "Point CUDA_HOME at a CUDA {cuda} toolkit, or install the PyTorch for CUDA {toolkit}. The driver "
                "stays as it is."
            ),
        ),
        found="nvcc is of another major than the framework",
        fix="A toolkit of the same major",
    ),
    Fault(
        id="toolkit.compiler-unsupported",
        title="The host compiler is too new for this nvcc",
        step_title="Use a host compiler that nvcc accepts",
        summaries=("gcc is newer than {limit}, the last that this nvcc accepts",),
        advice=(
            "Install an older compiler beside the default, and pass it with -ccbin or CUDAHOSTCXX; or use a newer "
            "toolkit. Do not edit host_config.h."
        ),
        exact_advice=(
            "Install g++-{limit} beside the default, and pass it with -ccbin or CUDAHOSTCXX; or use a newer toolkit.",
        ),
        found="nvcc rejects the host compiler",
        fix="An older compiler beside the system's",
    ),
    Fault(
        id="toolkit.glibc-unsupported",
        title="The toolkit's headers clash with this glibc's",
        step_title="Use a toolkit whose headers suit this glibc",
        summaries=("CUDA {toolkit}'s headers clash with those of glibc {glibc}",),
        advice=(
            "Use a newer toolkit, or conda-forge's nvcc and compiler, which bring an older glibc's headers. Otherwise "
            "add noexcept(true) to the clashing declarations in crt/math_functions.h. Another gcc will not help."
        ),
        found="nvcc and glibc declare `cospi` or `rsqrt` differently, so nothing compiles",
        fix="A newer toolkit, or conda-forge's with its own glibc headers",
    ),
    Fault(
        id="toolkit.headers-missing",
        title="Code is compiled at run time, and a compiler or a header is missing",
        step_title="Install what compiling at run time needs",
        advice=(
            "Install gcc, g++ and the headers of this Python, such as python3-dev or python3-devel. In a conda "
            "environment, install c-compiler and cxx-compiler. Reinstalling CUDA will not help."
        ),
        found="Triton or another package compiles at run time, without a C compiler or a header such as `Python.h`",
        fix="The system's package, or conda's compiler",
    ),
    Fault(
        id="toolkit.libdevice-missing",
        title="XLA cannot find libdevice or ptxas",
        step_title="Make libdevice available to XLA",
        advice=(
            "Install the nvcc package in this environment, and set XLA_FLAGS=--xla_gpu_cuda_data_dir to the folder "
            "that holds nvvm. XLA does not read CUDA_DIR."
        ),
        found="XLA cannot find libdevice",
        fix="The nvcc wheel, or `XLA_FLAGS`",
    ),
    Fault(
        id="caffe.gpu-build-without-gpu",
        title="Caffe is built for a GPU, and finds none that works",
        step_title="Build Caffe with CPU_ONLY",
        advice=(
            "A GPU build needs a working device even in CPU mode. Build it from clean with CPU_ONLY (on Windows, "
            "CpuOnlyBuild in CommonSettings.props), and set solver_mode to CPU in the solver."
        ),
        found="Caffe is built for a GPU and there is none",
        fix="`CPU_ONLY`, and a rebuild",
    ),
    Fault(
        id="caffe.dependency-missing",
        title="Something that Caffe is built with is not installed",
        step_title="Install what Caffe is built with",
        summaries=("Caffe's build lacks {libraries}",),
        advice="Install the development packages, and build again.",
        found="Caffe's build needs a header, a library or a program that is not installed",
        fix="Install its package, and build",
    ),
    Fault(
        id="caffe.misconfigured",
        title="Caffe's configuration does not suit this system's libraries",
        step_title="Change Caffe's configuration",
        summaries=("Caffe is not configured for this system's {libraries}",),
        advice="Change those settings, and build from clean.",
        found="Caffe's build misses a folder, a library's name or an option that this system needs",
        fix="Change the setting, and build",
    ),
    Fault(
        id="caffe.source-outdated",
        title="Caffe's source is too old for a library",
        step_title="Change Caffe's source",
        summaries=("Caffe's source does not compile with {libraries}",),
        advice="Change those lines, and build again. The library can stay.",
        found="Caffe's source uses what protobuf, OpenCV, Boost or CUDA has dropped",
        fix="Change those lines, and build",
    ),
    Fault(
        id="caffe.python-unfit",
        title="pycaffe cannot be built with the configured Python",
        step_title="Configure Caffe for an installed Python",
        advice="Name an installed Python, with its NumPy and its Boost.Python, in the configuration.",
        found="pycaffe's build finds no headers of Python or NumPy, or no Boost.Python",
        fix="Configure a Python that has them, and build",
    ),
)

TEXT_ONLY = (
    Fault(
        id="gpu.busy",
        title="Another process has the GPU to itself",
        advice="Wait for it, or choose another GPU. In exclusive compute mode, only one process can use each.",
        found="Another process holds the GPU in exclusive mode",
        fix="Wait, or choose another GPU",
    ),
    Fault(
        id="message.harmless",
        title="This notice is harmless",
        advice="Nothing.",
        found="Nothing: machines that work print this too",
        fix="None",
    ),
    Fault(
        id="message.program-error",
        title="This is an error in the program, not in the CUDA stack",
        advice="Nothing.",
        found="The program made an error on a GPU that works, such as an index out of range",
        fix="Correct the program",
    ),
    Fault(
        id="message.unrelated",
        title="This failure is outside the CUDA stack",
        summaries=("{library} is not part of the CUDA stack",),
        advice="Nothing.",
        found="The failure is of a library or a module outside the GPU stack",
        fix="The package that provides it",
    ),
    Fault(
        id="message.gpu-in-use",
        title="TensorFlow can use the GPU",
        advice="Nothing. To see how hard each GPU works, run `cudafix watch` beside the job.",
        found="No fault: TensorFlow lists these GPUs",
        fix="None",
    ),
    Fault(
        id="message.gpu-load",
        title="One reading does not show how the GPU is used over time",
        advice="Run `cudafix watch` beside the job, or start the job with `cudafix watch -- COMMAND`.",
        found="The GPU's load is low, or the text asks about speed or for graphs",
        fix="`cudafix watch`",
    ),
    Fault(
        id="message.unrecognised",
        title="Nothing in the text was recognised",
        advice="Give cudafix the whole output with that of nvidia-smi, or run `cudafix check` on the machine.",
        found="The text holds no known message, which does not show that the machine is healthy",
        fix="`cudafix check` on the machine",
    ),
)

RUNS = (
    Fault(
        id="run.unfinished",
        title="A run of cudafix has not finished",
        step_title="Deal with the unfinished run",
        summaries=(
            "Run {run} of cudafix has left {environment} half changed",
            "Run {run} of cudafix has not finished",
        ),
        advice=(
            "If it is still at work, wait for it. Otherwise run the same command again, which first rolls back what "
            "is half done, or take the run back with `cudafix undo`."
        ),
        found=(
            "A `repair`, `install`, `apply` or `undo` is at work or was killed. An error if it has half changed the "
            "environment that is judged, otherwise a warning"
        ),
        fix="The next `repair`, `install`, `apply` or `undo` rolls back what is half done",
    ),
)

# The sections of docs/faults.md.
GROUPS = {
    "The GPU": GPU,
    "The driver": DRIVER,
    "Containers and WSL": CONTAINERS,
    "Symlinks and libraries": LIBRARIES,
    "Frameworks and toolkits": FRAMEWORKS,
    "cudafix's own runs": RUNS,
    "Only from a text": TEXT_ONLY,
}
