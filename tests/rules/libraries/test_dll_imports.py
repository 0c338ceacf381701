"""Extensions on Windows that import a function which PyTorch's DLLs do not export."""

import pytest

from cudafix.loader.windows.functions import UnreadableImage, imported_functions, not_exported
from tests.support.pe_files import pe

EXPORTED = ["?alloc@c10@@YAXXZ", "?warn@c10@@YAXXZ", "Zeta", "alpha"]
CONFLICT = [("framework.package-conflict", "error")]


def importing(*functions, dll="c10.dll"):
    return pe(["c10.dll", dll], functions={dll: functions})


@pytest.fixture
def torch_pc(gpu_windows):
    gpu_windows.venv()
    gpu_windows.torch()
    gpu_windows.write(rf"{gpu_windows.site}\torch\lib\c10.dll", pe(exports=dict.fromkeys(EXPORTED, b"")))
    return gpu_windows


def test_names_are_read_and_found(tmp_path):
    path = tmp_path / "a.dll"
    asked = ["?", *EXPORTED, "Zet", "omega"]
    path.write_bytes(pe(["a.dll", "b.dll"], functions={"b.dll": asked}, exports=dict.fromkeys(EXPORTED, b"")))
    with path.open("rb") as file:
        assert imported_functions(file) == {"a.dll": [], "b.dll": asked}
        assert not_exported(file, asked) == ["?", "Zet", "omega"]


@pytest.mark.parametrize("length", [0, 100, 530])
def test_a_file_that_is_cut_short_is_refused(tmp_path, length):
    path = tmp_path / "a.pyd"
    path.write_bytes(importing("alpha")[:length])
    with path.open("rb") as file, pytest.raises(UnreadableImage):
        imported_functions(file)


def test_an_extension_for_another_torch(torch_pc):
    torch_pc.wheel("fast-ops", "1.0", {"fast_ops_cuda.pyd": importing("alpha", "?gone@c10@@YAXXZ")})
    assert torch_pc.faults() == CONFLICT and "?gone@c10@@YAXXZ" in torch_pc.said()


def test_a_function_of_a_bundled_cuda_library(torch_pc):
    torch_pc.wheel("fast-ops", "1.0", {"fast_ops_cuda.pyd": importing("cudaNewer", dll="cudart64_12.dll")})
    assert torch_pc.faults() == [("library.symbol-missing", "error")]


@pytest.mark.parametrize(
    ("modules", "faults"),
    [
        ({"ops/_C.pyd": "alpha"}, []),
        ({"ops/for_25.pyd": "alpha", "ops/for_26.pyd": "gone"}, []),
        ({"ops/_C.pyd": "gone", "ops/image.pyd": "alpha"}, CONFLICT),
        ({"ops/_C.cp27-win_amd64.pyd": "gone"}, []),
    ],
)
def test_only_a_module_that_must_load_counts(torch_pc, modules, faults):
    torch_pc.wheel("ops", "1.0", {path: importing(function) for path, function in modules.items()})
    assert torch_pc.faults() == faults


def test_an_add_on_is_reported_once_with_its_own_fix(torch_pc):
    torch_pc.wheel("torchvision", "0.23.0", {"torchvision/_C.pyd": importing("gone")}, ["torch==2.8.0"])
    assert torch_pc.faults() == CONFLICT and "torchvision==0.20" in " ".join(torch_pc.commands())
