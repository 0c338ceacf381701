# Messages that name a fault of a framework, a library or a compiler, causes first. See message_specs.py.

platform-unsupported:
  causes: [framework.platform-unsupported]
tensorflow-on-windows:
  causes: [framework.platform-unsupported]
  summary: TensorFlow {build} cannot use a GPU on native Windows
  advice: Use WSL 2, or TensorFlow 2.10 with CUDA 11.2 and cuDNN 8.1. Reinstalling CUDA will not help.
  needs: [no-gpu-in-framework, smi-table, toolkit-version, cpu-build]
  unless: [gpu-works]
rival-packages:
  causes: [framework.package-conflict]
  summary: Several builds of one framework are installed together
  advice: Uninstall all of them, then install one. Removing only one would delete files of the other.
provider-overwritten:
  causes: [framework.package-conflict]
  summary: onnxruntime and onnxruntime-gpu are installed together
  says: They share one folder, and the CPU build's files are the ones there now.
  advice: Run `pip uninstall onnxruntime onnxruntime-gpu`, then install onnxruntime-gpu alone.
cuda-on-macos:
  causes: [framework.cpu-only]
  summary: The program asks for CUDA, and a Mac has none
  advice: Choose the device "mps" or "cpu" in place of "cuda". There is no CUDA build to install.
  versions_help: false
cpu-jax:
  causes: [framework.cpu-only]
  summary: JAX is installed without its CUDA plugin
  advice: Run `pip install -U "jax[cuda12]"` with the Python that runs the program. On Windows, that needs WSL 2.
  follows: [framework.*]
  # Only a GPU build gets as far as these. It then prints the same words as a CPU build.
  unless: &gpu-build-failed
    - insufficient-driver
    - unknown-at-start
    - no-device
    - driver-combination
    - compat-unsupported
    - system-not-ready
    - stub-loaded
    - toolkit-library-not-found
    - jax-old-library
    - jax-lacks-cusparse
    - cudnn-mismatch
no-offload:
  causes: [framework.cpu-only]
  unless: *gpu-build-failed
cpu-build:
  causes: [framework.cpu-only]
  follows: [framework.*]
provider-absent:
  causes: [framework.cpu-only, framework.package-conflict]
  summary: ONNX Runtime is a CPU build
  advice: Uninstall onnxruntime, then install onnxruntime-gpu.
  test: pip list | grep onnxruntime
  reading: With both listed, they overwrote each other; remove both, and install onnxruntime-gpu alone.
torch-symbol:
  causes: [framework.package-conflict]
  summary: ["{package} was built for another PyTorch", An extension was built for another PyTorch]
  says: The symbol is PyTorch's own, so neither CUDA nor the library path is at fault.
  advice:
    - Install the wheel of {package} for this torch version, CUDA release and C++ ABI, or build it again.
    - Install the extension's wheel for this torch version, CUDA release and C++ ABI, or build it again.
  follows: [library.symbol-missing]
torchvision-mismatch: &torchvision
  causes: [framework.package-conflict]
  summary: torchvision was not built for this torch
  advice: Run `pip uninstall torch torchvision`, then install both in one command, from one index.
companion-mismatch:
  causes: [framework.package-conflict]
  advice: Uninstall the two packages that the message is about, then install both in one command, from one index.
torch-library-not-found:
  causes: [framework.package-conflict, framework.cpu-only]
  summary: An extension was built for another PyTorch
  says: "{library} belongs to PyTorch's CUDA builds, and not to every release of them."
  test: &torch python -c "import torch; print(torch.__version__, torch.version.cuda)"
  reading: None means a CPU build. Otherwise, install the extension for the versions that it prints.
extension-load-failed:
  causes: [framework.package-conflict, library.missing]
  summary: An extension was built for another PyTorch or CUDA
  advice: Install the extension's wheel for this torch version and CUDA release, or build it again.
  follows: [framework.*]
  test: *torch
  reading: The extension's wheel must be for those two. If it is, a DLL that it needs is missing.
no-bfloat16:
  is_checked: false
  causes: [gpu.arch-unsupported]
  summary: The GPU has no bfloat16
  says: That came with compute capability 8.0. It is a limit of the card, so no build or driver changes it.
  advice: Run the model in float16 or float32.
  versions_help: false
feature-needs-newer-gpu:
  is_checked: false
  causes: [gpu.arch-unsupported]
  summary: This feature needs a newer GPU
  advice: Switch that feature off, or use a card of the capability that the message asks for. A driver will not help.
  versions_help: false
capability-unsupported: &capability
  causes: [gpu.arch-unsupported]
capability-unlisted: *capability
no-kernel-image: *capability
libraries-predate-gpu:
  causes: [gpu.arch-unsupported]
  needs: [cudnn-handle-failed, cublas-failed, cudnn-rejects-call, cublas-unsupported, invalid-image]
  unless: [program-fault, out-of-memory]
  says: It loaded {name}, of a CUDA release that has no kernels for this GPU.
compiler-too-new:
  causes: [toolkit.compiler-unsupported]
toolkit-mismatch:
  causes: [toolkit.version-mismatch]
  says: This matters only for compiling. What is built already still runs.
toolkit-of-other-major:
  causes: [toolkit.version-mismatch]
  needs: [build-failed]
  says: A build failed, and an extension must be compiled with a toolkit of PyTorch's CUDA major.
nvcc-arch:
  is_checked: false
  causes: [gpu.arch-unsupported, toolkit.version-mismatch]
  summary: ["This CUDA toolkit cannot compile for sm_{sm}", This CUDA toolkit cannot compile for that GPU]
  says: CUDA {targets} can.
  advice: >-
    If that is your GPU, use a toolkit that targets it. If not, take it out of the build's list of architectures.
    Another driver will not help.
  test: which -a nvcc; nvcc --version
  reading: If a suitable nvcc is listed after the first, the build picks the wrong toolkit.
  versions_help: false
nvcc-arch-dropped:
  is_checked: false
  causes: [gpu.arch-unsupported, toolkit.version-mismatch]
  summary: The build asks for sm_{sm}, which this CUDA toolkit has dropped
  advice: >-
    Delete compute_{sm} and sm_{sm} from the build's list of architectures. Only if your GPU is that old, use CUDA
    {targets} instead.
  test: nvidia-smi --query-gpu=name,compute_cap --format=csv
  reading: If it shows a higher capability, the build does not need that one.
  versions_help: false
compiler-headers-too-new:
  causes: [toolkit.compiler-unsupported]
  summary: The system's C or C++ headers are too new for this nvcc
host-compiler-missing:
  causes: [toolkit.compiler-unsupported]
  summary: nvcc cannot find Visual Studio's compiler
  advice: Install Visual Studio's C++ build tools, and build from its x64 Native Tools prompt.
cc1plus-missing:
  causes: [toolkit.compiler-unsupported]
  summary: The gcc that nvcc uses has no C++ compiler beside it
  advice: Install the g++ of the same version as that gcc.
  needs: [names-nvcc]
torch-other-cudnn:
  causes: [library.shadowed, cudnn.version-mismatch]
  summary: ["cuDNN {found} loads in place of PyTorch's own {wanted}", Another cuDNN loads in place of PyTorch's own]
  test: env -u LD_LIBRARY_PATH python -c "import torch; print(torch.backends.cudnn.version())"
  reading: If that works, the path shadowed it. If not, the environment's own cuDNN is the wrong one.
cudnn-mismatch:
  causes: [cudnn.version-mismatch]
  follows: [library.shadowed]
cuda-symbol: &symbol
  causes: [library.shadowed, framework.package-conflict]
  follows: [library.symbol-missing]
  says: One CUDA library was loaded beside an older copy of another.
  test: env -u LD_LIBRARY_PATH python -c "import torch"
  reading: If that works, the path shadowed it. If not, the nvidia-* wheels are not the set that the framework pins.
cudnn-symbol:
  <<: *symbol
  causes: [library.shadowed, cudnn.version-mismatch]
  says: Parts of two cuDNN releases were loaded together.
jax-old-library:
  <<: *symbol
  follows: [cudnn.version-mismatch]
  test: env -u LD_LIBRARY_PATH python -c "import jax; print(jax.devices())"
  says: JAX loaded a CUDA library that is older than the one that it was built with.
dll-procedure-missing:
  causes: [library.shadowed, framework.package-conflict]
  summary: Another release of a DLL that {library} needs was loaded first
  advice: Take other CUDA and cuDNN folders off PATH for this environment, and import torch before other GPU packages.
  test: where.exe cudnn*.dll cublas*.dll
  reading: A copy outside the environment shadows its own. With none, two packages bring different copies.
driver-symbol:
  causes: [driver.too-old]
  says: That function came with a later driver.
  follows: [driver.stub-loaded, driver.version-mismatch]
link-across-majors:
  causes: [link.wrong-target]
  summary: "{library} is a symlink to {target}"
link-to-other-driver:
  causes: [link.wrong-target]
  summary: "{library} leads to {target}, and the driver is {driver}"
  advice: Point it at the installed driver's file. `cudafix repair` does that.
  follows: [driver.version-mismatch, driver.compat-misused]
version-not-found:
  causes: [link.wrong-target]
  says: The file under that name is of another release, as after a symlink or a copy across versions.
driver-library-damaged:
  causes: [library.corrupt, container.driver-in-image]
  says: An image that was saved from a running GPU container keeps empty files where the driver was mounted.
  test: ls -l /.dockerenv /run/.containerenv
  reading: If either exists, this is a container, and its image holds the empty files.
library-damaged: &damaged
  causes: [library.corrupt]
dll-damaged: *damaged
library-empty:
  <<: *damaged
  severity: warning
  follows: [container.driver-in-image]
  unless: [smi-table, gpu-works]
link-loop: &dangling
  causes: [link.dangling]
link-broken: *dangling
link-leads-nowhere: *dangling
library-unreadable:
  causes: [library.unreadable]
wrong-class:
  causes: [link.wrong-target]
  summary: "{library} is built for another word size"
  advice: Install the 64-bit library, and take the 32-bit folder off the library path.
libdevice-missing:
  causes: [toolkit.libdevice-missing]
ptxas-absent:
  causes: [toolkit.libdevice-missing]
  unless: [ptx-left-to-driver]
not-on-path:
  causes: [library.not-on-path]
  follows: [library.cache-stale]
packaged-off-path:
  causes: [library.not-on-path, library.missing]
  advice: >-
    Add the package's lib folder to LD_LIBRARY_PATH, for this environment only. A wheel's is under site-packages/nvidia.
  test: python -c "import sys; print(sys.prefix)"; find / -name '{library}' 2>/dev/null
  reading: If the file is not under that prefix, the package is in another environment than the program.
soname-link-missing:
  causes: [link.missing]
other-cudnn-major:
  causes: [cudnn.version-mismatch]
  summary: The build needs {release}, and another major is installed
  advice: Install {release} in this environment, or a build for the cuDNN that you have. Never link one to the other.
other-major:
  causes: [library.missing]
libcuda-link-missing:
  causes: [link.missing, library.not-on-path, driver.missing]
  summary: The symlink libcuda.so is missing
  says: Programs load libcuda.so.1. Linkers, Triton and a few others ask for the name without the number.
  advice: >-
    Link libcuda.so to libcuda.so.1 in a folder of your own, and name that folder in LIBRARY_PATH (for Triton,
    TRITON_LIBCUDA_PATH). Never run with the toolkit's stub.
  follows: [driver.*, container.*]
  test: ldconfig -p | grep libcuda.so
  reading: With only libcuda.so.1, the symlink is missing. With nothing, the driver is.
nvcc-missing:
  causes: [toolkit.missing]
  says: ["There is a toolkit, CUDA {toolkit}, but not where this build looks.", ""]
  follows: [toolkit.compiler-unsupported]
linker-cannot-find:
  is_checked: false
  causes: [library.not-on-path, link.missing, library.missing]
  summary: The linker is not told where the CUDA library is
  advice: Pass its folder with -L, or add that to LIBRARY_PATH. The linker does not read LD_LIBRARY_PATH.
  follows: [toolkit.missing]
  test: find /usr /opt $CONDA_PREFIX -name 'libcu*.so*' 2>/dev/null
  reading: If only names with a version are listed, the symlink is missing; if none, the library is.
out-of-memory: &memory
  is_checked: false
  causes: [gpu.out-of-memory]
allocator-exhausted: *memory
# A program goes on after these, so whatever stopped it comes first.
xformers-mismatch:
  causes: [framework.package-conflict]
  summary: xFormers was not built for this torch
  advice: Install xformers again from the index that torch came from, naming your torch version in the same command.
image-extension-mismatch: *torchvision
libdevice-directory-absent:
  causes: [toolkit.libdevice-missing]
pin-unmet:
  causes: [framework.package-conflict]
