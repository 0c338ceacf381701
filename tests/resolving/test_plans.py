"""`plan --resolve` and `install`, with the real uv on an index of tiny wheels."""

import pytest

from tests.support.commands import cudafix
from tests.support.environments import with_both

ON_580 = ("--gpu", "H100", "--driver", "580.95.05")
ON_535 = ("--gpu", "RTX 4090", "--driver", "535.183.01")
BLACKWELL = ("--gpu", "RTX 5090", "--driver", "580.95.05")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_mirror(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDAFIX_TORCH_MIRROR", f"{index.address}/whl")


def resolved(*words, hardware=ON_580):
    return cudafix("plan", "--resolve", "--json", "--os", "ubuntu24.04", *hardware, *words).json


def versions(plan):
    assert not plan["conflicts"]
    return {package["name"]: package["version"] for package in plan["packages"]}


def torch(index, version, *requires, cuda="12.6", **more):
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = '{version}'\ncuda = '{cuda}'\n"}
    return index.wheel("torch", version, *requires, also=files, **more)


def to_torchs_index(index, variant, wheel):
    folder = index.folder / "whl" / variant / wheel.parent.name
    folder.mkdir(parents=True, exist_ok=True)
    wheel.rename(folder / wheel.name)


def test_the_package_that_pins_torch_chooses_it(index):
    torch(index, "2.14.0")
    torch(index, "2.16.0")
    index.wheel("server", "0.2", "torch")
    index.wheel("server", "0.36", "torch==2.14.0")
    assert versions(resolved("torch", "server")) == {"server": "0.36", "torch": "2.14.0"}

    pinned = resolved("torch==2.16.0", "server")
    assert versions(pinned)["server"] == "0.2"
    assert any("server 0.2 (newest: 0.36)" in note for note in pinned["notes"])


def test_an_indirect_torch_suits_the_driver_and_only_its_own_packages_come_from_its_index(index, monkeypatch):
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    index.wheel("filters", "1.0", "torchvision")
    index.wheel("helper", "1.0")
    torch(index, "2.16.0")
    torch(index, "2.9.1", "helper")
    index.wheel("torchvision", "0.24.1", "torch==2.9.1")
    for variant in ("cu126", "cu128"):
        to_torchs_index(index, variant, torch(index, f"2.9.1+{variant}", "helper"))
        to_torchs_index(index, variant, index.wheel("torchvision", f"0.24.1+{variant}", "torch==2.9.1"))
        to_torchs_index(index, variant, index.wheel("helper", "9.0"))
    plan = resolved("filters", hardware=("--gpu", "GTX 1080 Ti", "--driver", "535.183.01"))
    assert versions(plan) == {"filters": "1.0", "helper": "1.0", "torch": "2.9.1+cu126", "torchvision": "0.24.1+cu126"}
    own, rest = (step["commands"][-1][4:] for step in plan["steps"][1:])
    pins = ["torch==2.9.1+cu126", "torchvision==0.24.1+cu126"]
    assert own == ["--no-deps", "--index-url", f"{index.address}/whl/cu126", *pins]
    assert rest == ["--no-deps", "filters==1.0", "helper==1.0"]


def test_python_follows_the_pins(index):
    torch(index, "2.16.0")
    index.wheel("arrays", "1.24", tag="cp311-cp311-manylinux_2_17_x86_64")
    index.source("arrays", "1.24", "")
    assert resolved("torch", "arrays==1.24")["stack"]["python"] == "3.11"


def test_old_pins_resolve_as_of_their_date_as_far_as_the_gpu_allows(index, tmp_path):
    index.wheel("trainer", "1.0", "torch", "arrays", published="2024-09-10")
    index.wheel("arrays", "1.0", published="2024-01-01")
    index.wheel("arrays", "2.0", published="2025-01-01")
    for version, day in (("2.4.1", "2024-09-04"), ("2.7.1", "2025-06-04"), ("2.16.0", "2025-12-01")):
        torch(index, version, published=day)
    to_torchs_index(index, "cu128", torch(index, "2.7.1+cu128"))
    (tmp_path / "old.txt").write_text("trainer==1.0\n")

    then = resolved("-r", "old.txt")
    assert versions(then) == {"arrays": "1.0", "torch": "2.4.1", "trainer": "1.0"}
    assert "2024-09-10" in then["notes"][0]
    on_a_new_card = versions(resolved("-r", "old.txt", hardware=BLACKWELL))
    assert (on_a_new_card["arrays"], on_a_new_card["torch"]) == ("1.0", "2.7.1+cu128")
    assert versions(resolved("-r", "old.txt", "--as-of", "today"))["arrays"] == "2.0"


def test_relaxed_pins_move_and_the_rest_keeps_its_date(index, tmp_path):
    index.wheel("trainer", "1.0", "torch", "arrays", published="2024-09-10")
    index.wheel("arrays", "1.0", published="2024-01-01")
    index.wheel("arrays", "2.0", published="2025-01-01")
    for version, vision, day in (("2.4.1", "0.19.1", "2024-09-04"), ("2.7.1", "0.22.1", "2025-06-04")):
        torch(index, version, published=day)
        index.wheel("torchvision", vision, f"torch=={version}", published=day)
    to_torchs_index(index, "cu128", torch(index, "2.7.1+cu128"))
    to_torchs_index(index, "cu128", index.wheel("torchvision", "0.22.1+cu128", "torch==2.7.1"))
    (tmp_path / "old.txt").write_text("trainer==1.0\ntorch==2.4.1\ntorchvision==0.19.1\n")
    found = versions(resolved("-r", "old.txt", "--relax", hardware=BLACKWELL))
    assert found == {"arrays": "1.0", "torch": "2.7.1+cu128", "torchvision": "0.22.1+cu128", "trainer": "1.0"}


def test_a_package_that_its_owner_can_do_without_does_not_rule_the_owner_out(index):
    torch(index, "2.4.1", "triton==3.0.0")
    index.wheel("triton", "3.0.0")
    plan = resolved("torch==2.4.1", hardware=("--gpu", "GTX 1080 Ti", "--driver", "535.183.01"))
    assert versions(plan) == {"torch": "2.4.1", "triton": "3.0.0"}


def test_a_release_that_is_newer_than_the_matrix_is_named_and_can_be_asked_for(index):
    torch(index, "2.4.1")
    for version in ("0.0.28.post1", "0.0.99"):
        index.wheel("xformers", version, "torch==2.4.1")
    plan = resolved("torch==2.4.1", "xformers")
    assert versions(plan)["xformers"] == "0.0.28.post1"
    assert any("xformers==0.0.99" in note for note in plan["notes"])
    assert versions(resolved("torch==2.4.1", "xformers==0.0.99"))["xformers"] == "0.0.99"


@pytest.mark.parametrize("form", ["sh", "markdown", "dockerfile", "conda"])
def test_exports_carry_the_resolved_versions(index, form):
    torch(index, "2.16.0", "helper")
    index.wheel("helper", "1.5")
    result = cudafix("plan", "torch", "--resolve", "--format", form, "--os", "ubuntu24.04", *ON_580)
    assert result.status == 0 and "helper==1.5" in result.words


def test_pip_keeps_to_the_versions_of_condas_packages_or_says_so(index, tmp_path):
    torch(index, "2.16.0")
    for old_or_new in ("1.11", "1.15"):
        index.wheel("science", old_or_new)
        index.wheel("learner", old_or_new, f"science>={old_or_new}")
    file = tmp_path / "environment.yml"
    file.write_text("dependencies:\n- pytorch\n- science=1.11\n- _mutex=0.1\n- pip:\n  - learner\n")
    assert versions(resolved("-r", file))["science"] == "1.11"
    clashing = resolved("-r", file, "learner>=1.15")
    assert any("conda's science==1.11.* with 1.15" in note for note in clashing["notes"])


def test_a_lock_file_is_listed_without_asking_the_index(index, tmp_path):
    index.close()
    (tmp_path / "lock.txt").write_text(f"torch==2.4.1 --hash=sha256:{'0' * 64}\nHelper==1 --hash=sha256:{'1' * 64}\n")
    assert versions(resolved("-r", "lock.txt")) == {"torch": "2.4.1", "helper": "1"}


def test_a_source_package_is_read_and_never_run(index, tmp_path):
    runs = f"open({str(tmp_path / 'ran')!r}, 'w')"
    files = {"PKG-INFO": "Metadata-Version: 1.1\nName: old\nVersion: 2.0\n", "old.egg-info/requires.txt": "helper\n"}
    index.source("old", "2.0", runs, also=files)
    index.wheel("old", "1.0")
    index.source("bare", "1.0", runs)
    index.wheel("helper", "1.0")
    torch(index, "2.16.0")
    found = versions(resolved("torch", "old", "bare"))
    assert found == {"bare": "1.0", "helper": "1.0", "old": "2.0", "torch": "2.16.0"}
    assert not (tmp_path / "ran").exists()


def test_an_index_that_cannot_be_reached_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:S3cretS3cret@127.0.0.1:9/simple")
    result = cudafix("plan", "torch", "--resolve", "--os", "ubuntu24.04", *ON_580)
    assert result.status == 1
    assert "127.0.0.1:9" in result.words and "S3cret" not in result.words
    unresolved = cudafix("plan", "torch", "--json", "--os", "ubuntu24.04", *ON_580).json
    assert unresolved["steps"] and "packages" not in unresolved


@with_both
def test_install_follows_pips_settings_and_keeps_what_suits(environment, installer, index, tmp_path, monkeypatch):
    if installer == "pip":
        environment.unpack(index.wheel("pip", "23.0").rename(tmp_path / "pip.whl"))
        (environment.site / "pip.py").unlink()
    environment.unpack(index.wheel("arrays", "1.0+mine").rename(tmp_path / "mine.whl"))
    index.wheel("arrays", "2.0")
    index.wheel("filters", "1.0", "torch", "arrays")
    torch(index, "2.4.1", cuda="12.1")
    torch(index, "2.16.0")
    (tmp_path / "limits.txt").write_text("torch<2.5\n")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index.address}\n[install]\nconstraint = {tmp_path}/limits.txt"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_VERBOSE", "1")
    monkeypatch.setenv("UV_TORCH_BACKEND", "no-such-backend")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")  # should uv turn to its own default
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.delenv(name)

    words = ("install", "filters", "--python", environment.prefix, *ON_535, "--only", "framework.*", "--yes")
    result = cudafix(*words)
    assert result.status == 0, result.words
    assert "torch 2.4.1" in result.words
    assert set(environment.packages) - {"pip-23.0"} == {"arrays-1.0+mine", "filters-1.0", "torch-2.4.1"}
    index.close()
    assert cudafix(*words).status == 0


@pytest.mark.parametrize("words", [("--as-of", "2024-01-01"), ("--resolve", "--as-of", "last week")])
def test_a_date_that_cannot_be_used_is_refused(words):
    result = cudafix("plan", "torch", "--os", "ubuntu24.04", *ON_580, *words)
    assert result.status == 2 and "--as-of" in result.words
