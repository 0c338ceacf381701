# Messages that name a fault of a package on top of a framework: of what it links to, opens or compiles.

glibc-too-old:
  causes: [library.version-too-old]
  summary:
    - "{package} needs glibc {wanted}, and the system's is older"
    - A binary needs glibc {wanted}, and the system's is older
  advice: >-
    Install a build for an older glibc, compile it on this system, or use a container of a newer distribution. Never
    replace the system's glibc by hand.
conda-libstdcxx-too-old:
  causes: [library.version-too-old]
  summary: ["conda's libstdc++ is too old for {package}", conda's libstdc++ is too old]
  says: The environment's copy loads in place of the system's, and lacks {name}.
  advice: Run `conda install -c conda-forge libstdcxx-ng` in that environment. CUDA is not at fault.
libstdcxx-too-old: &libstdcxx
  causes: [library.version-too-old]
  summary: ["The libstdc++ that loads is too old for {package}", The libstdc++ that loads is too old]
  advice: >-
    Use a newer libstdc++ (in conda, `conda install -c conda-forge libstdcxx-ng`), or a build from an older compiler.
    CUDA is not at fault.
cxx-runtime-symbol:
  <<: *libstdcxx
  says: The symbol is the C++ runtime's own.
  follows: [library.symbol-missing]
python-symbol:
  causes: [framework.package-conflict]
  summary: "{package} was built for another Python"
  advice: Install {package} again, with the Python that runs the program.
  follows: [library.symbol-missing]
other-symbol:
  causes: [library.symbol-missing]
  summary: "{package} needs a symbol that nothing loaded defines"
  advice: Install {package} again, together with the packages that it was built against.
  follows: [library.shadowed, library.version-too-old, framework.package-conflict]
stable-torch-symbol:
  causes: [framework.package-conflict]
  summary: ["{package} was built for a newer PyTorch", An extension was built for a newer PyTorch]
  says: The symbol is of PyTorch's stable interface, which gains functions with each release.
  advice: Install the release of the extension that goes with this torch, or a newer torch.
  follows: [library.symbol-missing]
torch-parts-differ:
  causes: [library.shadowed, framework.package-conflict]
  summary: Libraries of two PyTorch builds were loaded together
  advice: Take any other libtorch off LD_LIBRARY_PATH. If there is none, uninstall torch and install it again.
  follows: [library.symbol-missing]
  test: &without-path env -u LD_LIBRARY_PATH python -c "import torch"
  reading: If that works, the path shadowed it. If not, two installs are mixed in one folder.
nccl-overwritten: &nccl
  causes: [framework.package-conflict]
  summary: ["The NCCL that loads is older than {package} needs", The NCCL that loads is older than the build needs]
  says: NVIDIA's NCCL wheels for each CUDA major write the same file, so the last one installed wins.
  advice: >-
    Uninstall every nvidia-nccl-* wheel, then install the one that the framework pins. Removing only one would delete
    the other's library.
  follows: [library.symbol-missing]
nccl-symbol:
  <<: *nccl
  causes: [framework.package-conflict, library.shadowed]
  test: *without-path
  reading: If that works, a copy on the path shadowed it. If not, it is the wheel.
bitsandbytes-binary-absent:
  causes: [framework.package-conflict]
  summary:
    - This bitsandbytes has no binary for CUDA {cuda}
    - This bitsandbytes has no binary for PyTorch's CUDA
  says: It opens the one for PyTorch's CUDA release, or for BNB_CUDA_VERSION if that is set. No toolkit is involved.
  advice: Run `pip install -U bitsandbytes`, and unset BNB_CUDA_VERSION. If it still has none, use a torch for a CUDA that it has.
  follows: [library.missing]
ffmpeg-missing:
  causes: [library.missing, library.not-on-path]
  summary: torchcodec finds no FFmpeg that it supports
  says: It tries one binary for each FFmpeg major, and needs only one of them to load.
  advice: Install FFmpeg with its shared libraries, from the system's packages or conda-forge. A static ffmpeg will not do.
  test: ldconfig -p | grep libavutil; ls $CONDA_PREFIX/lib/libavutil*
  reading: If one that the message names is listed, it is only off the library search path.
  versions_help: false
extension-lacks-kernels:
  causes: [gpu.arch-unsupported]
  summary: ["{package} has no kernels for sm_{sm}", "{package} has no kernels for this GPU"]
  says: CUDA may report a launch late. With CUDA_LAUNCH_BLOCKING=1, the traceback is sure to show the right package.
  advice: >-
    Install a build of {package} for this GPU, or compile it with the GPU's capability in TORCH_CUDA_ARCH_LIST. Another
    driver will not help.
  unless: [capability-unsupported, capability-unlisted]  # then the framework lacks them too
  versions_help: false
extension-ptx-too-new:
  causes: [driver.too-old]
  summary: ["Driver {driver} cannot compile {package}'s PTX", "The driver cannot compile {package}'s PTX"]
  says: It has no machine code for this GPU, and its PTX is from a newer CUDA than the driver's.
  advice: Update the driver, or install a build of {package} for a CUDA no newer than the one that nvidia-smi shows.
  versions_help: false
numba-crash:
  causes: [framework.known-bad]
  summary: ["Numba's CUDA target crashes on driver {driver}", Numba's CUDA target crashed in a call to the driver]
  says: Its older releases do that on drivers for CUDA 13.
  advice: Run `pip install -U numba numba-cuda`. The driver can stay.
python-header-missing:
  causes: [toolkit.headers-missing]
  summary: ["{package} compiles C code, and Python.h is not installed", Python.h is not installed]
  advice:
    - Install Python's headers (python{python}-dev, or python{python}-devel). No CUDA toolkit is needed for that.
    - Install the headers of the Python that runs it (python3-dev, or python3-devel). No CUDA toolkit is needed for that.
c-compiler-missing: &compiler
  causes: [toolkit.headers-missing]
  summary: ["{package} compiles at run time, and finds no compiler", No C or C++ compiler was found]
  advice:
    - Install Visual Studio's C++ build tools for {windows}, or name a compiler in CC.
    - Install gcc and g++, or name a compiler in CC and CXX. No CUDA toolkit is needed for that.
compiler-command-missing:
  <<: *compiler
  needs: [in-torch, in-triton, in-serving]
c-headers-missing:
  causes: [toolkit.headers-missing]
  summary: The C library's headers are not installed
  advice: Install them (libc6-dev, or glibc-devel). No CUDA toolkit is needed for that.
  needs: [in-triton]
headers-of-other-release:
  causes: [toolkit.version-mismatch]
  summary: nvcc and the CUDA headers beside it are of different releases
  says: NVIDIA's wheels share one folder, where a newer nvidia-cuda-nvcc may lie beside an older runtime's headers.
  advice: >-
    Pin nvidia-cuda-nvcc, nvidia-cuda-crt and nvidia-nvvm to the release of nvidia-cuda-runtime, or set CUDA_HOME to
    one whole toolkit.
  follows: [framework.package-conflict]
glibc-headers-clash:
  causes: [toolkit.glibc-unsupported]
  says: glibc and CUDA's math_functions.h declare that function differently, so another gcc will not help.
shared-memory:
  causes: [container.shm-too-small]
  summary: /dev/shm is too small for the processes that share it
  says: That is not the GPU's memory. A container has 64 MB of it by default; `df -h /dev/shm` shows it.
jax-lacks-cusparse:
  causes: [library.shadowed, library.missing, library.not-on-path]
  summary: JAX's cuSPARSE does not load, most often because an older nvJitLink loads before its own
  says: JAX says "not found" whatever kept it from loading. Of its libraries, cuSPARSE needs the nvJitLink of its own release.
  follows: [library.*, link.*, framework.package-conflict]
  unless: [toolkit-library-not-found, not-found]  # then it is not cuSPARSE alone
  test: env -u LD_LIBRARY_PATH python -c "import jax; print(jax.devices())"
  reading: If that lists the GPU, the path shadowed it. If not, install jax with its CUDA extra.
