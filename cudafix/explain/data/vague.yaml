# Messages that many faults end in. They lead only where nothing more specific is in the text.

driver-library-not-found: &no-driver
  causes: [driver.missing, container.gpu-not-passed, gpu.absent, library.not-on-path, caffe.gpu-build-without-gpu]
  says: "{library} comes with the driver, never with the toolkit or a wheel."
  follows: [driver.*, wsl.*, container.*, gpu.switched-off, link.missing, link.dangling, library.corrupt]
  test: "lspci -d 10de:; ls /.dockerenv /dev/nvidiactl"
  reading: With no card listed, there is no GPU. With .dockerenv and no nvidiactl, the container was not given it.
fell-back-to-nouveau:
  causes: [driver.module-not-built, driver.secure-boot]
  follows: [driver.*]
  test: sudo modprobe nvidia
  reading: '"not found" means that it is not built; "Key was rejected", Secure Boot.'
smi-cannot-reach-driver: &not-loaded
  causes:
    - driver.not-loaded
    - driver.module-not-built
    - driver.secure-boot
    - driver.missing
    - driver.nouveau
    - wsl.linux-driver-installed
  follows: &any-driver-fault
    [driver.*, wsl.*, container.*, gpu.absent, gpu.switched-off, gpu.fell-off-bus, gpu.xid, gpu.device-problem,
    gpu.mig-unconfigured]
  test: sudo modprobe nvidia
  reading: >-
    "not found" means that it is not built or not installed; "Key was rejected", Secure Boot; "No such device", nouveau.
    With no message, it is loaded now.
container-hook-finds-no-gpu:
  causes: [driver.not-loaded, driver.missing, gpu.absent]
  follows: *any-driver-fault
  test: nvidia-smi
  reading: On the host; under WSL, in Windows. It must work there before it can in a container.
driver-not-running:
  <<: *not-loaded
  causes: [driver.not-loaded, driver.missing, container.gpu-not-passed, gpu.absent, driver.module-not-built]
  test: "lspci -d 10de:; sudo modprobe nvidia"
  reading: With no card listed, there is no GPU. Otherwise modprobe says what stops the module. Run it on the host.
uvm-missing:
  causes: [driver.uvm-unavailable]
  follows: *any-driver-fault
blocked-by-os:
  causes: [container.gpu-not-passed, driver.device-permissions, wsl.linux-driver-installed]
  follows: *any-driver-fault
  test: nvidia-smi
  reading: Outside the container, or under WSL in Windows. If it works there, access is withheld from this side.
smi-no-devices:
  causes: [driver.init-failed, driver.open-module-required, gpu.fell-off-bus, container.gpu-not-passed]
  says: The module is loaded, or nvidia-smi would say otherwise, but no card came up under it.
  follows: *any-driver-fault
  test: sudo dmesg | grep NVRM
  reading: The kernel's log names the reason. Give it to `cudafix explain`.
smi-lacks-nvml:
  causes: [library.not-on-path, link.missing, library.missing, container.gpu-not-passed, driver.missing]
  summary: nvidia-smi is installed, and the loader does not find its library
  follows: [driver.*, wsl.*, container.*, gpu.absent, gpu.switched-off, link.dangling, library.corrupt]
  test: find /usr -name 'libnvidia-ml.so*'
  reading: With libnvidia-ml.so.1 listed, it is off the path; with only a longer name, the symlink is missing.
no-driver:
  <<: *no-driver
  causes: [driver.missing, container.gpu-not-passed, gpu.absent, driver.not-loaded, library.not-on-path]
  says: The program could not load the driver's library.
driver-library-unseen:
  causes: [library.not-on-path, container.gpu-not-passed, link.missing, library.missing]
  says: The driver itself answers, so it is this one library of it that the program cannot see.
  follows: *any-driver-fault
  test: ldconfig -p | grep {library}
  reading: Where the program runs. If it is not listed, find the file with `find /usr -name '{library}*'`.
driver-part-not-found:
  causes: [library.not-on-path, driver.version-mismatch, link.dangling]
  says: A library of the driver asks for this one, of exactly its own version.
  follows: *any-driver-fault
  test: find /usr -name '{library}'
  reading: If that lists it, it is off the path. If not, a library of an earlier driver was left behind.
not-found-without-driver:
  causes: [library.missing]  # with library.not-on-path, that would pass for the cause that it shares with libcuda
  follows: *any-driver-fault
  says: "{library} is part of {release}."
not-found: &not-found
  causes: [library.missing, library.not-on-path]
  follows: &library-faults [library.*, link.missing, link.dangling, link.wrong-target, cudnn.*, driver.missing]
  says: "{library} is part of {release}."
  test:
    - where.exe /r "C:\Program Files" {dll}
    - find /usr /opt ~ -name '{library}*' 2>/dev/null
    - find /usr /opt ~ -name 'libcu*.so.*' 2>/dev/null
  reading:
    - If that lists {dll}, it is only off PATH. If not, it is missing, unless you unpacked it elsewhere.
    - If that lists it, it is only off the library search path. If not, it is missing.
system-library:
  causes: [library.missing, library.not-on-path]
  summary: ["{package} needs {library}, which is not installed", "{library} is not installed"]
  says: It is a library of the system, and no part of CUDA or of the driver.
  advice: Install the system package that has it. `cudafix repair --dry-run` on that machine names the package.
  test: find /usr /opt ~ -name '{library}*' 2>/dev/null
  reading: If that lists it, it is only off the library search path. If not, it is missing.
  versions_help: false
torch-not-loaded:
  causes: [library.not-on-path, library.missing]
  summary: "{library} was needed before PyTorch had loaded it"
  advice: Import torch before the extension. If `import torch` itself fails, install torch again.
  test: python -c "import torch"
  reading: If that works, only the order of the imports is wrong.
  is_checked: false
  versions_help: false
ggml-library-not-found:
  causes: [library.not-on-path, library.missing]
  summary: The program does not find its own {library}
  advice: Keep the program beside the libraries that it was built with, or add their folder to LD_LIBRARY_PATH.
  test: find /usr /opt ~ -name '{library}*' 2>/dev/null
  reading: If that lists it, it is only off the library search path. If not, install the program again.
  versions_help: false
dll-dependency-missing:
  <<: *not-found
  follows: *library-faults
  summary: "{library}, or a DLL that it needs, is missing"
  says: Windows does not say which. cuDNN 8 also needs zlibwapi.dll, and all need the Visual C++ runtime.
toolkit-library-not-found:
  <<: *not-found
  follows: [library.*, link.*, cudnn.*, toolkit.missing, driver.*, framework.cpu-only]
cudnn-part-missing:
  <<: *not-found
  causes: [library.missing, library.not-on-path, cudnn.version-mismatch]
  follows: *library-faults
  says: cuDNN is a set of libraries that open each other, and one of them did not load.
  test: find /usr /opt ~ -name 'libcudnn*.so.*' 2>/dev/null
  reading: All parts must be of one release, in one folder that the loader searches.
insufficient-driver:
  causes:
    - driver.too-old
    - driver.missing
    - container.gpu-not-passed
    - gpu.absent
    - caffe.gpu-build-without-gpu
    - driver.stub-loaded
  says: CUDA says this both of an old driver and of none at all.
  follows: *any-driver-fault
  test: nvidia-smi
  reading: If it prints its table, the driver is too old. If it fails, there is no working driver or no GPU.
unknown-at-start:
  causes: [driver.uvm-unavailable, driver.not-loaded]
  says: It is typical after a suspend. CUDA_VISIBLE_DEVICES, which PyTorch's wording mentions, is rarely the cause.
  follows: [driver.*, wsl.*, container.*, gpu.*]
  test: nvidia-smi
  reading: If it works while CUDA does not, it is nvidia_uvm.
no-device:
  causes:
    - driver.not-loaded
    - driver.missing
    - gpu.hidden
    - container.gpu-not-passed
    - gpu.absent
    - caffe.gpu-build-without-gpu
  follows: *any-driver-fault
  test: nvidia-smi -L; printenv CUDA_VISIBLE_DEVICES
  reading: If a GPU is listed, CUDA_VISIBLE_DEVICES hides it. If nvidia-smi fails, give its message to `cudafix explain`.
driver-init-error: &init-error
  causes: [driver.uvm-unavailable, driver.not-loaded, driver.version-mismatch, driver.too-old]
  unless: [program-fault, forked]
  says: A process that forks after it has used CUDA gets the same error in its children.
  follows: *any-driver-fault
  test: nvidia-smi
  reading: If it fails, give its message to `cudafix explain`. If it works, try nvidia_uvm.
initialization-error:
  <<: *init-error
  unless: [program-fault, forked, in-worker]
invalid-device-function:
  causes: [gpu.arch-unsupported, toolkit.version-mismatch]
  test: nvidia-smi --query-gpu=name,compute_cap --format=csv
  reading: If the build lists that capability, it was compiled with another CUDA than the one that it runs on.
invalid-image:
  causes: [gpu.arch-unsupported, driver.too-old]
  test: nvidia-smi
  reading: If its CUDA version is below the build's, the driver is too old to load these kernels.
cublas-unsupported:
  unless: [program-fault]
  causes: [gpu.arch-unsupported, driver.too-old]
  says: CUDA's own libraries fail this way on a card that their release does not support.
  follows: [gpu.*, driver.*]
  test: nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv
  reading: "`cudafix matrix GPU-NAME` then shows the CUDA releases and drivers that serve that card."
tensorflow-compiles-ptx:
  causes: [gpu.arch-unsupported]
  severity: warning
  says: The driver compiles its PTX at each start, which is slow and may fail.
invalid-ordinal:
  is_checked: false
  causes: [gpu.hidden]
  summary: The program asked for a GPU that it cannot see
  advice: Count from 0 among the GPUs that CUDA_VISIBLE_DEVICES leaves, and start no more processes than there are GPUs.
  follows: *any-driver-fault
device-busy:
  causes: [gpu.busy, gpu.out-of-memory, driver.uvm-unavailable]
  follows: *any-driver-fault
  test: nvidia-smi
  reading: '"E. Process" is exclusive mode. Otherwise, see whether the memory is full.'
cudnn-handle-failed:
  is_checked: false
  causes: [gpu.out-of-memory, cudnn.version-mismatch]
  summary: The GPU had too little free memory to start cuDNN or cuBLAS
  advice:
    - Set TF_FORCE_GPU_ALLOW_GROWTH=true, so that {tensorflow} leaves them some, and close what else holds memory.
    - Use a smaller batch, and close what else holds memory.
  unless: [program-fault, driver-suspected]  # after a program's fault, every later call fails
  follows: &any-fault [driver.*, wsl.*, container.*, gpu.*, library.*, cudnn.*, framework.*, toolkit.*, link.dangling, link.missing, link.wrong-target]
  test: nvidia-smi --query-gpu=memory.used,memory.total --format=csv -l 1
  reading: Watch it while the program starts. If memory stays free, look at cuDNN's version.
driver-suspected:
  causes: [driver.too-old, gpu.out-of-memory, cudnn.version-mismatch]
  says: TensorFlow guesses this whenever cuDNN does not start.
  follows: *any-fault
  test: nvidia-smi
  reading: If its CUDA version is below the build's, it is the driver. Otherwise, see whether the memory is full.
cudnn-not-initialized:
  unless: [program-fault]
  causes: [cudnn.version-mismatch, gpu.out-of-memory, driver.too-old, library.missing]
  follows: *any-fault
  test: &check cudafix check
  reading: &check-reading On that machine, in that environment. It finds what would really load.
cudnn-rejects-call: &rejects
  causes: [cudnn.version-mismatch, gpu.arch-unsupported, gpu.out-of-memory]
  severity: warning
  says: A wrong shape or index in the program itself gives this error too.
  unless: [program-fault]
  follows: *any-fault
  test: *check
  reading: *check-reading
cublas-failed:
  <<: *rejects
  causes: [gpu.arch-unsupported, gpu.out-of-memory, library.shadowed]
provider-failed:
  causes: [library.missing, library.not-on-path, cudnn.version-mismatch]
  says: ONNX Runtime's CUDA provider needs the very CUDA and cuDNN majors that it was built for.
  follows: *any-fault
  test: *check
  reading: *check-reading
torchcodec-failed:
  causes: [library.missing, framework.package-conflict]
  summary: torchcodec does not load, most often for want of FFmpeg's shared libraries
  advice: Install FFmpeg with its shared libraries, and the torchcodec that goes with this torch.
  follows: *any-fault
  test: *check
  reading: *check-reading
  versions_help: false
extension-library-failed:
  causes: [framework.package-conflict, library.missing]
  summary: ["{package}'s library does not load", An extension's library does not load]
  says: The loader's own reason is not in the text. Most often, the extension was built for another PyTorch or CUDA.
  advice: Install the extension's wheel for this torch version and CUDA release.
  unless: [not-found, undefined-symbol, symbol-version]
  follows: *any-fault
  test: *check
  reading: *check-reading
ggml-backend-failed:
  causes: [library.missing, library.not-on-path, driver.missing]
  summary: The program's CUDA back end does not load
  says: It then runs on the CPU.
  advice: Install the program again, whole, so that the back end has the CUDA libraries that it was built for.
  unless: [ggml-cuda-backend]
  follows: *any-fault
  test: &check-program cudafix check --app PROGRAM
  reading: &check-program-reading On that machine. It finds the back ends, and what each would load.
  versions_help: false
ggml-cpu-backend:
  causes: [library.missing, library.not-on-path]
  summary: Ollama found the GPU, and loaded no CUDA back end
  advice: Install Ollama again, whole, at one version. Some distributions package the back end apart, as ollama-cuda.
  needs: [ollama-sees-gpu]
  unless: [ggml-cuda-backend]
  follows: *any-fault
  test: *check-program
  reading: *check-program-reading
  versions_help: false
ggml-no-gpu:
  causes: [framework.cpu-only, library.missing, driver.missing]
  summary: llama.cpp has no GPU back end that works
  advice: Use a CUDA build of it, or build it with -DGGML_CUDA=ON.
  follows: *any-fault
  test: *check-program
  reading: *check-program-reading
  versions_help: false
dll-load-failed:
  causes: [library.missing, library.not-on-path]
  needs: [in-tensorflow, in-cupy, in-onnxruntime]
  says: Windows does not name the DLL. For a GPU build it is usually CUDA's or cuDNN's; else the Visual C++ runtime.
  follows: *any-fault
  test: *check
  reading: *check-reading
tensorflow-skips-gpu:
  causes: [library.missing, library.not-on-path]
  advice: Install tensorflow[and-cuda], which brings the CUDA and cuDNN that this release was built for.
  follows: *any-fault
  test: TF_CPP_MAX_VLOG_LEVEL=3 python -c "import tensorflow as tf; tf.config.list_physical_devices()"
  reading: It names the libraries that did not load. Give that to `cudafix explain`.
tensorflow-no-cuda:
  causes: [library.missing, driver.missing, gpu.absent, library.not-on-path]
  says: Despite its words, TensorFlow prints this when the CUDA runtime does not load, whatever the driver.
  advice: Install tensorflow[and-cuda]. On a machine without a GPU, there is nothing to do.
  unless: [gpu-works]
  severity: warning
  follows: *any-fault
  test: nvidia-smi
  reading: If it prints its table, the libraries are what is missing.
extension-without-gpu:
  is_checked: false
  causes: [framework.cpu-only, toolkit.missing, library.missing]
  summary: A package was installed or built without its CUDA part
  advice: Install its CUDA wheel, or build it again where PyTorch sees the GPU and CUDA_HOME is set.
  follows: *any-fault
  test: python -c "import torch.utils.cpp_extension as e, torch; print(torch.version.cuda, e.CUDA_HOME)"
  reading: The first None means a CPU build of PyTorch; the second, no toolkit.
driver-answers-nonsense:
  causes: [driver.stub-loaded, driver.missing, container.gpu-not-passed]
  says: No real driver returns -1.
  follows: *any-driver-fault
  test: ldconfig -p | grep libcuda.so.1; printenv LD_LIBRARY_PATH
  reading: With a stubs folder in either, it is the stub. With no libcuda.so.1, the driver is not there.
unknown-error:
  unless: [program-fault]
  causes: [driver.uvm-unavailable, gpu.fell-off-bus]
  follows: *any-fault
  test: sudo dmesg | grep NVRM
  reading: An Xid line means that the GPU failed while it ran. With none, try nvidia_uvm.
nvml-failed:
  causes: [driver.version-mismatch, container.gpu-access-lost, driver.not-loaded, container.gpu-not-passed]
  severity: warning
  follows: *any-fault
  test: nvidia-smi
  reading: Where the program runs. It prints the reason; give that to `cudafix explain`.
no-gpu-in-framework: &no-gpu
  causes:
    [framework.cpu-only, driver.too-old, driver.missing, container.gpu-not-passed, driver.uvm-unavailable, gpu.hidden]
  unless: [gpu-works, other-accelerator]
  says: That alone does not say why.
  follows: *any-fault
  test: *check
  reading: *check-reading
no-gpu-in-tensorflow:
  <<: *no-gpu
  causes:
    - library.missing
    - library.not-on-path
    - driver.missing
    - container.gpu-not-passed
    - framework.cpu-only
    - driver.too-old
    - gpu.hidden
  says: That alone does not say why. TensorFlow lists no GPU if even one of CUDA's libraries does not load.
bystander-lacks-runtime:
  <<: *not-found
  severity: warning
  says: TensorFlow looks for {library} whenever it is imported. PyTorch brings its own, and is not affected.
nvcc-not-on-path:  # people run nvcc only to report its version, so it explains no other message
  causes: [toolkit.missing]
  says: ["There is a toolkit, CUDA {toolkit}, but not on this PATH.", Only compiling needs nvcc.]
  follows: [toolkit.*]
smi-not-found:
  causes: [driver.missing, container.gpu-not-passed]
  unless: [on-jetson, smi-table, gpu-works]
  severity: warning
  says: A missing nvidia-smi proves little; some systems package it apart from the driver.
  follows: *any-fault
  test: cat /proc/driver/nvidia/version
  reading: If that prints a version, the driver is there.
host-compiler-failed:
  causes: [toolkit.compiler-unsupported]
  summary: nvcc cannot run the host's C++ compiler
  advice: Install a g++ that this toolkit supports, and pass it with -ccbin or CUDAHOSTCXX.
cl-not-found:
  causes: [toolkit.compiler-unsupported]
  severity: warning
  summary: Visual Studio's compiler is not on PATH
  advice: Install Visual Studio's C++ build tools, and build from its x64 Native Tools prompt.
nvcc-broken:
  causes: [toolkit.compiler-unsupported, toolkit.missing, toolkit.version-mismatch]
  summary: CMake could not compile anything with nvcc, most often for a host compiler that it does not accept
  follows: [gpu.arch-unsupported, library.*, link.*, toolkit.*]
  test: nvcc -x cu -c /dev/null -o /dev/null
  reading: It prints the reason. Give that to `cudafix explain`.
libcuda-link-failed:
  causes: [link.missing, library.not-on-path]
  severity: warning
  summary: Linking with libcuda failed, most often because of a missing symlink libcuda.so
  says: Python.h being absent fails the same command. The compiler's own message, further up, tells which.
  follows: *any-fault
  test: ldconfig -p | grep libcuda.so
  reading: With only libcuda.so.1, the symlink is missing.
  unless: [python-header-missing, c-headers-missing]
cupy-failed:
  causes: [library.missing, library.not-on-path, framework.package-conflict]
  says: CuPy's wheel must be the one for the CUDA major that is installed.
  follows: *any-fault
  test: *check
  reading: *check-reading
# PyTorch goes on after this one, so it comes late, and explains nothing above.
numpy-2:
  causes: [framework.package-conflict]
  summary: ["{package} was built for NumPy 1, and NumPy 2 is installed", "A package was built for NumPy 1, and NumPy 2 is installed"]
  advice:
    - Run `pip install "numpy<2"`, or move to a release of {package} that is built for NumPy 2. CUDA is not at fault.
    - Run `pip install "numpy<2"`, or move to a release that is built for NumPy 2. CUDA is not at fault.
numpy-unusable:
  causes: [framework.package-conflict]
  summary: ["{package} cannot use the installed NumPy", A package cannot use the installed NumPy]
  advice: Install the NumPy that it was built for. For a release from before mid-2024, that is "numpy<2".
ldconfig-cannot-stat:
  causes: [link.dangling]
  severity: warning
not-symlink:
  causes: [link.not-symlink]
  severity: warning
  says: That comes of copying without `cp -P`. Programs still run, but an update will not reach them.
  follows: [library.corrupt, container.driver-in-image]
copy-listed:
  causes: [link.not-symlink]
  severity: warning
  says: It is a regular file, beside {target}.
  follows: [library.corrupt]
