# Messages that are no fault of the CUDA stack.

program-fault:
  id: message.program-error
  says: >-
    The GPU ran the code, so reinstalling will not help. An index or a label out of range is the usual cause of an
    assert. Run with CUDA_LAUNCH_BLOCKING=1, or on the CPU, to see the real line.
forked:
  id: message.program-error
  summary: The program used CUDA, and then forked
  says: A forked child cannot use its parent's CUDA. Use the spawn start method, or touch no CUDA before the fork.
tensor-misplaced:
  id: message.program-error
  says: One tensor is on the GPU and another is not. Move the model and its inputs to one device, with .to(device).
workers-lack-shared-memory:
  id: message.unrelated
  summary: The processes ran out of shared memory, which is not the GPU's
  says: A container has 64 MB of it by default. Start it with --shm-size=8g or --ipc=host; `df -h /dev/shm` shows it.
host-memory:
  id: message.unrelated
  summary: The program ran out of the host's memory, not the GPU's
  says: Lower the batch size, or read the data in pieces. `cudafix watch -- COMMAND` shows the peak, and the limit.
mkl-too-new:
  id: message.unrelated
  summary: Intel's MKL is too new for this conda build of PyTorch
  says: MKL 2024.1 dropped that symbol. Run `conda install "mkl<2024.1"`. CUDA is not at fault.
program-xid:
  id: message.program-error
  summary: Xid {xid} is usually a fault in the program that was running
  says: Suspect the card only if it recurs with unrelated programs.
other-library:
  id: message.unrelated
  says: Look to the package that provides it. Changing CUDA or the driver will not help.
other-module:
  id: message.unrelated
  summary: The rejected module, {name}, is not NVIDIA's
  says: Secure Boot rejected another module. That says nothing of the GPU's driver.
capability-same-major:
  summary: PyTorch's warning about this GPU's capability is harmless
  says: Code for capability {highest} also runs on the later minors of that major.
wsl-not-symlink:
  summary: ldconfig's warning about WSL's libcuda is harmless
  says: Windows provides those files, and they cannot be symlinks. Do not delete or relink them.
smi-above-nvcc:
  summary: nvidia-smi's CUDA {runs} and nvcc's {toolkit} need not agree
  says: nvidia-smi shows the newest CUDA that the driver runs, not one that is installed. An older toolkit works.
smi-below-nvcc:
  summary: nvcc's CUDA {toolkit} runs on a driver for {runs}
  says: Within one major that works, except for compiling newer PTX (error 222).
smi-own-version:
  summary: nvidia-smi's own version, {version}, need not be the driver's, {driver}
  says: Under WSL they differ as a rule. In a real mismatch, nvidia-smi prints no table.
old-driver-slows-xla:
  summary: XLA's note about the driver's CUDA version is harmless
  says: It only compiles more slowly with a driver for CUDA {runs}.
toolkit-minor-mismatch:
  summary: The toolkit differs from PyTorch's only in its minor release
  says: Extensions nearly always build and run that way.
allocator-pressed:
  summary: TensorFlow's note about memory is not a failure
  says: It fell back on a method that needs less, and may be slower.
numa-node:
  summary: The note about NUMA nodes is harmless
  says: The firmware names no NUMA node for the GPU, as on most desktops and under WSL, so TensorFlow takes node 0.
duplicate-factory:
  summary: '"Unable to register factory" is harmless'
  says: TensorFlow registers these twice, and logs the second time as an error. The GPU works all the same.
tensorrt-absent:
  summary: The warning about TensorRT is harmless
  says: TensorRT is optional. TensorFlow uses the GPU without it.
cpu-instructions:
  summary: The note about CPU instructions is harmless
  says: It concerns how TensorFlow was tuned for the processor, and has nothing to do with the GPU.
cudnn-not-collected:
  summary: '"cuDNN version: Could not collect" is harmless'
  says: collect_env looks only for a cuDNN of the system's. PyTorch brings its own.
kernel-tainted:
  summary: '"Taints kernel" is harmless'
  says: The kernel notes that it loaded a module from outside its own tree.
no-nvswitch:
  summary: This machine needs no fabric manager
  says: The service found no NVSwitch to manage. Disable it.
no-tpu:
  summary: JAX's note about other back ends is harmless
  says: It tries each one that it knows, TPU and ROCm included.
pynvml-deprecated:
  summary: The warning about pynvml is harmless
  says: To silence it, uninstall pynvml and install nvidia-ml-py.
paging-file:
  id: message.unrelated
  summary: Windows ran out of its paging file, not of GPU memory
  says: Each worker process loads CUDA's large DLLs again. Use fewer workers, or enlarge the paging file.
ptx-left-to-driver:
  summary: TensorFlow's note about ptxas is harmless
  says: It lets the driver compile in its place. Only XLA needs ptxas.
profiler-absent:
  summary: The warning about {library} matters only for profiling
  says: The text shows the GPU in use without it.
harmless-notice:
  says: It is printed on machines that work.
only-versions:
  id: message.unrecognised
  summary: The text holds no known error, and its versions do not clash
  says: That is not the same as healthy. A text cannot show which files would load.
unrecognised:
  id: message.unrecognised
  says: That is not the same as healthy.
