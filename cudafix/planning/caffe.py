"""Plan the builds of Caffe that are left to a person: on Windows, of old releases, and of NVCaffe."""

from msgspec.structs import replace

from compat_matrix import Matrix, coverage
from compat_matrix.rows import CaffeBuild, CaffeLibraries
from cudafix.actions.base import Manual
from cudafix.actions.plan import Step
from cudafix.model.versions import series
from cudafix.planning.caffe_config import Options, cmake_architectures
from cudafix.planning.environments import append_command
from cudafix.planning.repositories import install_step
from cudafix.planning.targets import PlanTarget
from cudafix.planning.toolkits import host_compiler, toolkit_home
from cudafix.solver.solution import Libraries
from cudafix.solver.target import Target, gpu_title


def targets_for(cuda: str, sms: tuple[int, ...], matrix: Matrix) -> list[int]:
    """Return, for each GPU, the toolkit's newest target whose machine code runs on it."""
    release = matrix.cuda_release(cuda)
    if release is None:
        return []
    targets = set()
    for sm in sms:
        usable = [target for target in release.sms if coverage([target], sm) == "binary"]
        if usable:
            targets.add(max(usable))
    return sorted(targets)


def is_built_by_cudafix(row: CaffeBuild, cuda: str, target: Target, matrix: Matrix) -> bool:
    """Whether caffe_install/ plans this build. conda-forge's libraries are too new for the compilers of an old CUDA."""
    if not row.commit or target.os != "linux":
        return False
    system = target.system.distribution + target.system.release
    has_libraries = not target.wants_conda and any(each.system == system for each in matrix.rows(CaffeLibraries))
    return has_libraries or not cuda or not matrix.has_feature("cuda", "has-cudnn-for-caffe", cuda)


def why_no_cudnn(row: CaffeBuild, target: Target, matrix: Matrix) -> str:
    oldest = min(target.gpus, key=lambda gpu: gpu.sm or 0)
    floor = matrix.cudnn_sm_floor()
    if (oldest.sm or 0) < floor:
        capability = f"{floor // 10}.{floor % 10}"
        return f"USE_CUDNN stays off: cuDNN needs compute capability {capability}, which the {gpu_title(oldest)} lacks."
    newest = row.cudnn_max or series(matrix.feature_range("cudnn", "builds-caffe").last)
    return f"USE_CUDNN stays off: Caffe takes cuDNN up to {newest}, and none such fits this CUDA."


def caffe_steps(row: CaffeBuild, libraries: Libraries | None, target: PlanTarget, matrix: Matrix) -> list[Step]:
    """Return the steps that get, configure and build Caffe. Without `libraries`, it is built for the CPU alone.

    There are none here for a Caffe that cudafix builds itself.
    """
    if target.os == "windows":
        return [_clone_step(row, "caffe"), _windows_build(row, libraries, target, matrix)]
    if is_built_by_cudafix(row, libraries.cuda if libraries else "", target, matrix):
        return []
    dependencies = _dependencies_step(target)
    options, extra_lines = _options(libraries, target, matrix), _extra_lines(target)
    tree = target.caffe
    if tree is None or tree.caffe.flavour != row.flavour:
        folder = f"{target.folder}/caffe"
        return [dependencies, _clone_step(row, folder), *_new_tree_steps(folder, options, extra_lines)]
    reason = "These settings suit this machine."
    if not tree.caffe.config:
        reason += " Caffe predates OpenCV 4, so that is off."
    steps = tree.configure(replace(options, cpu_only=libraries is None), reason, extra_lines)
    if not tree.caffe.binary:
        steps.append(dependencies)
    return [*steps, tree.rebuild()]


def _clone_step(row: CaffeBuild, folder: str) -> Step:
    branch = f"caffe-{row.version}" if row.flavour == "nvcaffe" else row.version
    clone = ("git", "clone", "--branch", branch, f"https://github.com/{row.repository}", folder)
    return Step(title="Get Caffe's source", reason="Skip this if you have a tree.", action=Manual(suggested=(clone,)))


def _dependencies_step(target: Target) -> Step:
    title = "Install what Caffe is built with"
    reason = "It needs protobuf, Boost, gflags, glog, HDF5, LMDB, LevelDB, Snappy and a BLAS, with their headers."
    if target.distro.caffe_packages:
        return install_step(title, reason, target.distro.caffe_packages, target)
    return Step(title=title, reason=reason, action=Manual())


def _new_tree_steps(folder: str, options: Options, extra_lines: tuple[str, ...]) -> list[Step]:
    """Return the manual steps that configure and build a tree that has yet to be cloned."""
    lines = [f"{name} := {value}" for name, value in options.for_make().items()]
    config = f"{folder}/Makefile.config"
    copy = ("cp", "--backup=numbered", f"{config}.example", config)
    configure = Step(
        title="Write Makefile.config",
        reason="These lines override the example's. OpenCV is off, as Caffe predates OpenCV 4.",
        action=Manual(suggested=(copy, append_command(config, [*lines, *extra_lines]))),
    )
    make = Manual(suggested=(("make", "-C", folder, "clean"), ("make", "-C", folder, "all")))
    caveats = (
        "With protobuf 3.18 or newer, first drop the second argument of SetTotalBytesLimit in src/caffe/util/io.cpp. "
        "This builds the library and the tools; pycaffe needs Boost.Python, the PYTHON_ settings and `make pycaffe`."
    )
    return [configure, Step(title="Build Caffe", reason=caveats, action=make)]


def _options(libraries: Libraries | None, target: Target, matrix: Matrix) -> Options:
    if not libraries:
        return Options(cpu_only=True)
    return Options(
        use_cudnn=bool(libraries.cudnn),
        toolkit=toolkit_home(libraries.cuda, target, matrix),
        sms=tuple(targets_for(libraries.cuda, target.sms, matrix)),
        compiler=host_compiler(libraries.cuda, target, matrix) or "",
    )


def _extra_lines(target: Target) -> tuple[str, ...]:
    lines = []
    hdf5 = target.distro.hdf5_folders(target.processor)
    if hdf5:
        headers, libraries = hdf5
        lines = [f"INCLUDE_DIRS += {headers}", f"LIBRARY_DIRS += {libraries}"]
    return (*lines, "USE_OPENCV := 0")


def _windows_build(row: CaffeBuild, libraries: Libraries | None, target: Target, matrix: Matrix) -> Step:
    is_2015 = libraries is None or matrix.has_feature("cuda", "visual-studio-2015", libraries.cuda)
    settings = [f"MSVC_VERSION={14 if is_2015 else 12}", f"CPU_ONLY={0 if libraries else 1}"]
    studio = row.visual_studio[-1 if is_2015 else 0]
    reason = f"With Visual Studio {studio}, set {' and '.join(settings)} in scripts\\build_win.cmd"
    if libraries:
        sms = cmake_architectures(targets_for(libraries.cuda, target.sms, matrix))
        options = f'-DUSE_CUDNN={"ON" if libraries.cudnn else "OFF"} -DCUDA_ARCH_NAME=Manual -DCUDA_ARCH_BIN="{sms}"'
        reason += f", and add {options} to its cmake line"
    action = Manual(suggested=(("cmd", "/c", "caffe\\scripts\\build_win.cmd"),))
    return Step(title="Configure and build Caffe", reason=f"{reason}.", action=action)
