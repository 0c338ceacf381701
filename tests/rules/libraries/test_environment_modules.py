"""On a cluster, the libraries are one `module load` away."""

import pytest

from cudafix.host.machine import Host
from cudafix.probes.environment_modules import probe_environment_modules
from tests.support.commands import cudafix

MODULES = "/apps/modulefiles"


def cuda_module(machine, version, cudnn=""):
    release = version.rpartition(".")[0]
    folder = machine.toolkit(version, cudnn=cudnn, home=f"/apps/cuda/{release}", configured=False)
    machine.write(f"{MODULES}/cuda/{release}.lua", f'prepend_path("LD_LIBRARY_PATH", "{folder}")\n')
    return folder


@pytest.fixture
def cluster(gpu_machine):
    gpu_machine.venv()
    gpu_machine.tensorflow()
    gpu_machine.variables["MODULEPATH"] = MODULES
    gpu_machine.newest = cuda_module(gpu_machine, "12.4.131", "9.1.0")
    return gpu_machine


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("cuda/11.2.lua", 'local root = "/a/11.2"\nprepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib64"))\n'),
        ("cuda/11.2.lua", 'prepend_path("LD_LIBRARY_PATH", "/a/11.2/lib64", ":")\n'),
        ("cuda/11.2.lua", "v = myModuleVersion() -- here\r\nappend_path('LD_LIBRARY_PATH','/a/'..v..'/lib64')\r\n"),
        ("devel/cuda/11.2", "#%Module\nset v 11.2\nset root /a/${v}\nprepend-path\tLD_LIBRARY_PATH  $root/lib64\n"),
        ("CUDA/11.2", "#%Module\nprepend-path --delim {:} LD_LIBRARY_PATH {/a/11.2/lib64}\n"),
    ],
)
def test_modulefiles_as_sites_write_them(machine, file, text):
    machine.write(f"{MODULES}/{file}", text + 'prepend_path("LD_LIBRARY_PATH", os.getenv("X").."/lib")\n')
    [module] = probe_environment_modules(Host(str(machine.root), {"MODULEPATH": f"/none:{MODULES}"}))
    assert (module.name, module.library_folders) == (file.removesuffix(".lua"), ("/a/11.2/lib64",))


def test_a_value_that_doubles_on_every_line_is_given_up(machine):
    machine.write(f"{MODULES}/cuda/1", "set a /x\n" + "set a $a$a\n" * 99 + "prepend-path LD_LIBRARY_PATH $a\n")
    assert probe_environment_modules(Host(str(machine.root), {"MODULEPATH": MODULES})) == []


def test_the_release_that_the_framework_was_built_for_is_loaded(cluster, tmp_path):
    cuda_module(cluster, "11.8.89", "8.9.7")
    folder = cuda_module(cluster, "11.2.152", "8.1.1")
    assert cluster.faults() == [("library.not-on-path", "error")]
    assert cluster.commands() == ["module load cuda/11.2"]
    cluster.run("snapshot", "-o", str(tmp_path / "node.json"))
    [step] = cudafix("plan", "--json", "--from", str(tmp_path / "node.json")).json["steps"]
    assert step["commands"] == [["module", "load", "cuda/11.2"]]
    cluster.variables |= {"LD_LIBRARY_PATH": folder, "LOADEDMODULES": "cuda/11.2"}
    assert cluster.faults() == []


def test_a_loaded_release_is_swapped_and_cudnn_comes_from_its_own_module(cluster):
    cuda_module(cluster, "11.2.152")
    for name, version in (("8.1.1-CUDA-11.2", "8.1.1"), ("8.9.7-CUDA-12.4", "8.9.7")):
        for part in ("", "_ops_infer", "_cnn_infer"):
            cluster.library(f"/apps/cudnn/{name}", f"libcudnn{part}.so.8", version)
        cluster.write(f"{MODULES}/cuDNN/{name}", f"#%Module\nprepend-path LD_LIBRARY_PATH /apps/cudnn/{name}\n")
    cluster.variables |= {"LD_LIBRARY_PATH": cluster.newest, "LOADEDMODULES": "gcc/12:cuda/12.4"}
    assert cluster.commands() == ["module swap cuda/12.4 cuda/11.2", "module load cuDNN/8.1.1-CUDA-11.2"]


def test_another_major_is_not_offered_for_the_sonames_that_it_shares(cluster):
    assert cluster.fault_ids() == ["library.missing"]
    assert not any(command.startswith("module") for command in cluster.commands())
