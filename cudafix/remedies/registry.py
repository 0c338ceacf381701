"""The remedy for each kind of finding, chosen by the type of the finding's detail."""

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.remedies.caffe.build import for_caffe
from cudafix.remedies.caffe.windows import for_not_rebuilt
from cudafix.remedies.driver.access import for_no_fabric, for_no_uvm, for_not_in_group
from cudafix.remedies.driver.age import for_too_old
from cudafix.remedies.driver.containers import for_host_unready, for_nodes_not_made
from cudafix.remedies.driver.dkms import for_not_built
from cudafix.remedies.driver.guests import for_foreign_driver
from cudafix.remedies.driver.loading import for_held, for_not_loaded
from cudafix.remedies.driver.presence import for_switched_off
from cudafix.remedies.driver.repositories import for_duplicated, for_unfinished
from cudafix.remedies.driver.signing import for_unsigned
from cudafix.remedies.driver.support import for_needs_driver, for_needs_libcuda
from cudafix.remedies.driver.versions import for_mismatch, for_mixed, for_wrong_copy
from cudafix.remedies.libraries.cache import for_stale_cache
from cudafix.remedies.libraries.corrupt import for_corrupt
from cudafix.remedies.libraries.cudnn import for_wrong_cudnn
from cudafix.remedies.libraries.dlls import for_absent, for_damaged
from cudafix.remedies.libraries.links import for_link
from cudafix.remedies.libraries.missing import for_lost_files, for_missing, for_not_on_path, for_unreadable
from cudafix.remedies.libraries.shadowing import for_shadowed, for_stub
from cudafix.remedies.libraries.symbols import for_altered, for_old_conda_library, for_old_copy_first, for_old_wheel
from cudafix.remedies.packages.caps import for_broken_caps
from cudafix.remedies.packages.conflicts import for_shared_files
from cudafix.remedies.packages.gpu_support import for_left_windows
from cudafix.remedies.packages.imports import for_damaged_package, for_unmet_requirements
from cudafix.remedies.packages.kernels import for_ptx_too_new
from cudafix.remedies.packages.known_bad import for_bad_release
from cudafix.remedies.packages.misfits import for_misfit
from cudafix.remedies.packages.replacements import for_wrong_build
from cudafix.remedies.packages.torch_addons import for_broken_pins
from cudafix.remedies.steps import Remedy, advice_step
from cudafix.remedies.toolchain.headers import for_glibc_clash, for_mixed_wheels
from cudafix.remedies.toolchain.jit import for_missing_tools, for_unlinkable
from cudafix.remedies.toolchain.libdevice import for_no_libdevice
from cudafix.remedies.toolchain.msvc import for_other_toolset
from cudafix.remedies.toolchain.nvcc import for_wrong_compiler, for_wrong_toolkit
from cudafix.remedies.windows_variables import for_behind, for_off_path
from cudafix.rules.caffe.build import CaffeFault
from cudafix.rules.caffe.compiling import Unbuilt
from cudafix.rules.caffe.windows import NotRebuilt
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.access import NoFabric, NotInGroup, NoUvm
from cudafix.rules.driver.age import TooOld
from cudafix.rules.driver.containers import HostUnready, NodesNotMade
from cudafix.rules.driver.dkms import NotBuilt
from cudafix.rules.driver.guests import ForeignDriver
from cudafix.rules.driver.loading import Held, NotLoaded
from cudafix.rules.driver.presence import SwitchedOff
from cudafix.rules.driver.repositories import Duplicated, Unfinished
from cudafix.rules.driver.signing import Unsigned
from cudafix.rules.driver.support import NeedsDriver, NeedsLibcuda
from cudafix.rules.driver.versions import Mismatch, Mixed, WrongCopy
from cudafix.rules.libraries.cache import StaleCache
from cudafix.rules.libraries.corrupt import Corrupt
from cudafix.rules.libraries.cudnn import WrongCudnn
from cudafix.rules.libraries.dll_versions import Behind
from cudafix.rules.libraries.dlls import Absent, Damaged, OffPath
from cudafix.rules.libraries.links import LinkFault
from cudafix.rules.libraries.lost_files import LostFiles
from cudafix.rules.libraries.missing import Missing, NotOnPath, Unreadable
from cudafix.rules.libraries.shadowing import Shadowed, StubLoaded
from cudafix.rules.libraries.symbol_versions import OldCondaLibrary, OldCopyFirst
from cudafix.rules.libraries.symbols import Altered, OldWheel
from cudafix.rules.packages.caps import BrokenCaps
from cudafix.rules.packages.conflicts import SharedFiles
from cudafix.rules.packages.gpu_support import LeftWindows
from cudafix.rules.packages.imports import DamagedPackage, UnmetRequirements
from cudafix.rules.packages.kernels import PtxTooNew
from cudafix.rules.packages.known_bad import BadRelease
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.subjects import WrongBuild
from cudafix.rules.packages.torch_addons import BrokenPins
from cudafix.rules.toolchain.headers import ClashesWithGlibc, MixedWheels
from cudafix.rules.toolchain.jit import MissingTools, Unlinkable
from cudafix.rules.toolchain.libdevice import NoLibdevice
from cudafix.rules.toolchain.msvc import OtherToolset
from cudafix.rules.toolchain.nvcc import WrongCompiler, WrongToolkit

# The smallest fix first: symlinks, the library search path, packages, the driver. Each is planned on top of the
# earlier ones.
_REMEDIES: dict[type, Remedy] = {
    LinkFault: for_link,
    Corrupt: for_corrupt,
    LostFiles: for_lost_files,  # before any change of that wheel's version
    Damaged: for_damaged,
    StubLoaded: for_stub,
    StaleCache: for_stale_cache,
    NotOnPath: for_not_on_path,
    OffPath: for_off_path,
    Shadowed: for_shadowed,
    OldCopyFirst: for_old_copy_first,
    Behind: for_behind,
    Unreadable: for_unreadable,
    Altered: for_altered,
    OldWheel: for_old_wheel,
    OldCondaLibrary: for_old_conda_library,
    SharedFiles: for_shared_files,
    WrongBuild: for_wrong_build,
    LeftWindows: for_left_windows,
    Misfit: for_misfit,
    BrokenPins: for_broken_pins,
    BrokenCaps: for_broken_caps,
    BadRelease: for_bad_release,
    DamagedPackage: for_damaged_package,
    UnmetRequirements: for_unmet_requirements,
    WrongCudnn: for_wrong_cudnn,
    CaffeFault: for_caffe,
    Unbuilt: for_caffe,
    NotRebuilt: for_not_rebuilt,
    MixedWheels: for_mixed_wheels,
    ClashesWithGlibc: for_glibc_clash,
    WrongToolkit: for_wrong_toolkit,
    WrongCompiler: for_wrong_compiler,
    OtherToolset: for_other_toolset,
    MissingTools: for_missing_tools,
    Unlinkable: for_unlinkable,
    NoLibdevice: for_no_libdevice,
    TooOld: for_too_old,
    PtxTooNew: for_ptx_too_new,
    Missing: for_missing,
    Absent: for_absent,
    Duplicated: for_duplicated,
    Unfinished: for_unfinished,
    WrongCopy: for_wrong_copy,
    ForeignDriver: for_foreign_driver,
    SwitchedOff: for_switched_off,
    NeedsLibcuda: for_needs_libcuda,
    NeedsDriver: for_needs_driver,
    NotBuilt: for_not_built,
    Mismatch: for_mismatch,
    Mixed: for_mixed,
    Unsigned: for_unsigned,
    Held: for_held,
    NotLoaded: for_not_loaded,
    NoUvm: for_no_uvm,
    NotInGroup: for_not_in_group,
    NoFabric: for_no_fabric,
    HostUnready: for_host_unready,
    NodesNotMade: for_nodes_not_made,
}
_TURNS = {kind: turn for turn, kind in enumerate(_REMEDIES)}


def turn_of(finding: Finding) -> int:
    """Return the finding's place in the order of repair. One with no remedy comes last."""
    return _TURNS.get(type(finding.detail), len(_TURNS))


def remedy(context: CheckContext, finding: Finding) -> list[Step | str]:
    """Return the steps and notes for a finding. Where cudafix has no fix, the advice becomes a manual step."""
    plan_fix = _REMEDIES.get(type(finding.detail))
    parts = list(plan_fix(context, finding, finding.detail)) if plan_fix else []
    if not any(isinstance(part, Step) for part in parts):
        parts.append(advice_step(finding))
    return parts
