# Messages of a build of Caffe. Most could come from any project, so they count only beside a path of Caffe's tree.

caffe-unconfigured:
  causes: [caffe.misconfigured]
  summary: The Caffe tree has no Makefile.config
  advice: In the tree, run `cudafix install caffe --caffe .`, which writes one for this machine and builds.
  versions_help: false
  is_checked: false
caffe-hdf5: &setting
  causes: [caffe.misconfigured]
  needs: [in-caffe-build]
  versions_help: false
  says: In the tree, `cudafix repair --caffe .` mends this and whatever would stop the build next, and builds.
  summary: Caffe's build does not find HDF5
  advice: >-
    Install libhdf5-dev (or hdf5-devel). On Debian and Ubuntu, also add /usr/include/hdf5/serial to INCLUDE_DIRS and
    /usr/lib/x86_64-linux-gnu/hdf5/serial to LIBRARY_DIRS in Makefile.config.
caffe-hdf5-name:
  <<: *setting
  summary: Caffe's build links HDF5 by Debian's name for it
  advice: On Debian and Ubuntu, install libhdf5-dev. Elsewhere, change hdf5_serial to hdf5 in the Makefile.
caffe-opencv-folder:
  <<: *setting
  summary: Caffe's build does not find OpenCV
  advice: >-
    Install libopencv-dev (or opencv-devel). For OpenCV 4, add /usr/include/opencv4 to INCLUDE_DIRS in Makefile.config,
    set OPENCV_VERSION := 3, and leave USE_PKG_CONFIG off.
caffe-opencv-codecs:
  <<: *setting
  summary: Caffe's build does not link opencv_imgcodecs
  advice: Set OPENCV_VERSION := 3 in Makefile.config, for OpenCV 4 too. Then run `make clean`, and build again.
caffe-protoc:
  <<: *setting
  summary: protoc is of another release than the protobuf headers
  advice: >-
    Put the protoc that belongs to the headers first on PATH; Anaconda's often comes before it. Then run `make clean`,
    and build again.
caffe-standard:
  <<: *setting
  summary: A library needs a newer C++ standard than Caffe's build asks for
  advice: Raise the -std option in the Makefile, Makefile.config or CMakeLists.txt to the one in the message, or add it.
caffe-abseil:
  <<: *setting
  summary: Caffe's build does not link the Abseil that protobuf needs
  advice: Add `LDFLAGS += $(shell pkg-config --libs protobuf)` to Makefile.config.
caffe-glog:
  <<: *setting
  summary: This glog needs a macro that Caffe's build does not define
  advice: Add `COMMON_FLAGS += -DGLOG_USE_GLOG_EXPORT` to Makefile.config.
caffe-cmake-too-old:
  <<: *setting
  says: CUDA 10 dropped cublas_device, which CMake looked for until 3.12.
  summary: CMake is too old for this CUDA toolkit
  advice: Install a newer CMake, as with `pip install "cmake<4"`, and configure again in an empty build folder.
  is_checked: false
caffe-cmake-too-new:
  <<: *setting
  says: ""
  summary: CMake 4 refuses the minimum version that Caffe declares
  advice: Add -DCMAKE_POLICY_VERSION_MINIMUM=3.5 to the cmake command.
  is_checked: false
caffe-bytes-limit: &source
  <<: *setting
  causes: [caffe.source-outdated]
  summary: Caffe's source does not compile with protobuf 3.18 or newer
  advice: Delete the second argument of SetTotalBytesLimit in src/caffe/util/io.cpp. protobuf can stay.
caffe-opencv-constants:
  <<: *source
  summary: Caffe's source does not compile with OpenCV 4
  advice: Give the constants their C++ names, such as cv::IMREAD_COLOR for CV_LOAD_IMAGE_COLOR. OpenCV can stay.
caffe-device-fields:
  <<: *source
  summary: Caffe's source does not compile with CUDA 13
  advice: In src/caffe/common.cpp, delete the lines that print those fields, or read them with cudaDeviceGetAttribute.
caffe-blas: &missing
  <<: *setting
  causes: [caffe.dependency-missing]
  follows: [caffe.misconfigured]
  summary: Caffe's build finds no BLAS
  advice: Install libopenblas-dev (or openblas-devel), and set BLAS := open in Makefile.config, or -DBLAS=Open for CMake.
caffe-dependency:
  <<: *missing
  follows: []
  summary: ""
  advice: >-
    Install the development package of what the message names, such as libgoogle-glog-dev, liblmdb-dev or
    protobuf-compiler, and build again.
caffe-boost-system:
  <<: *missing
  follows: [caffe.source-outdated]
  summary: Caffe's build finds no boost_system
  advice: Install libboost-system-dev. Boost 1.89 and newer have no such library, so delete it from the Makefile.
caffe-python: &python
  <<: *setting
  causes: [caffe.python-unfit]
  says: In the tree, `cudafix install caffe --caffe .` configures and builds pycaffe.
  summary: Caffe's build does not find the Python that it is configured for
  advice: >-
    Install python3-dev (or python3-devel). In Makefile.config, which starts out with Python 2.7, name that Python in
    PYTHON_INCLUDE and PYTHON_LIBRARIES.
caffe-numpy:
  <<: *python
  summary: Caffe's build does not find NumPy's headers
  advice: Add the folder that `python3 -c "import numpy; print(numpy.get_include())"` prints to PYTHON_INCLUDE.
caffe-boost-python:
  <<: *python
  summary: Caffe's build does not find Boost.Python
  advice: >-
    Install libboost-python-dev (or boost-python3-devel). Its library has Python's version in its name, so for Python
    3.11 set PYTHON_LIBRARIES := boost_python311 python3.11 in Makefile.config.
caffe-arch-dropped:
  <<: *setting
  causes: [gpu.arch-unsupported]
  summary: Caffe's build asks for sm_{sm}, which this CUDA toolkit has dropped
  advice: >-
    In Makefile.config, keep only your GPU's line of CUDA_ARCH, and delete the others rather than comment them out.
    For CMake, set CUDA_ARCH_NAME=Manual and CUDA_ARCH_BIN. Only if your GPU is that old, use CUDA {targets} instead.
  is_checked: false
caffe-compiler:
  <<: *setting
  causes: [toolkit.compiler-unsupported]
  summary: nvcc rejects the compiler that Caffe's build uses
  advice:
    - Install g++ {limit} or older, and name it in CUSTOM_CXX in Makefile.config, or in CUDA_HOST_COMPILER for CMake.
    - Install an older g++, and name it in CUSTOM_CXX in Makefile.config, or in CUDA_HOST_COMPILER for CMake.
caffe-cudnn:
  <<: *setting
  causes: [cudnn.version-mismatch]
  needs: []
  summary: This Caffe cannot be built with this cuDNN
  advice: >-
    Set USE_CUDNN := 0 in Makefile.config, or -DUSE_CUDNN=OFF for CMake, and build from clean. Caffe has GPU layers of
    its own. BVLC's takes no cuDNN after 7.
