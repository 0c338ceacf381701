"""`install caffe`, run by a plain user in a fresh Debian 12 root. A build takes 10 to 20 minutes of one core."""

import json
import os
import re
import shutil

import pytest

from tests.support.caffe_lab import HOME, CaffeRoot
from tests.support.lab import built

RTX_3090 = "--gpu 'RTX 3090' --driver 580.65.06"

# Ten classes of noisy pictures, each with a bright bar at its own height.
MAKE_DATA = """
import numpy, skimage.io
random = numpy.random.default_rng(0)
with open("list.txt", "w") as listing:
    for number in range(300):
        picture = random.integers(0, 90, (28, 28), dtype="uint8")
        picture[3 + 2 * (number % 10)] = 255
        skimage.io.imsave(f"{number}.png", picture)
        print(f"{number}.png {number % 10}", file=listing)
"""
SOLVER = """
net: "lenet.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" display: 5 max_iter: 40
snapshot_prefix: "lenet" solver_mode: CPU random_seed: 1
"""
CLASSIFY = """
import caffe, numpy
net = caffe.Net("../caffe/examples/mnist/lenet.prototxt", caffe.TEST, weights="lenet_iter_40.caffemodel")
for number in range(64):
    net.blobs["data"].data[number, 0] = caffe.io.load_image(f"{number}.png", color=False)[:, :, 0]
print("right:", (net.forward()["prob"].argmax(1) == numpy.arange(64) % 10).sum())
pixels = numpy.arange(8, dtype="uint8").reshape(2, 2, 2)
assert (caffe.io.datum_to_array(caffe.io.array_to_datum(pixels)) == pixels).all()
"""


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with CaffeRoot(tmp_path_factory.mktemp("caffe") / "sandbox") as box:
        yield box


def assert_trains(box, folder, user="ada"):
    """Train LeNet with the environment's programs, and classify with its pycaffe."""
    box.said(f"mkdir {folder}/work", user)
    for name, text in (("data.py", MAKE_DATA), ("solver.prototxt", SOLVER), ("classify.py", CLASSIFY)):
        (box / f"{folder}/work/{name}").write_text(text)
    there = f"cd {folder}/work; PATH={folder}/caffe-env/bin:$PATH"
    box.said(f"{there}; python data.py; convert_imageset --gray ./ list.txt pictures", user)
    network = "../caffe/examples/mnist/lenet_train_test.prototxt"
    box.said(f"{there}; sed 's|examples/mnist/.*lmdb|pictures|' {network} >lenet.prototxt", user)
    log = box.said(f"{there}; caffe train --solver solver.prototxt", user)
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert losses[0] > 2 and losses[-1] < 0.5, losses
    assert int(re.search(r"right: (\d+)", box.said(f"{there}; python classify.py", user))[1]) > 55


def assert_nothing_is_left_to_do(box, folder, request, user="ada"):
    before = box.listing(folder)
    assert json.loads(box.as_user(f"cd {folder}; cudafix plan {request} --json", user).out)["steps"] == []
    box.said(f"cd {folder}; cudafix install {request} --yes", user)
    assert box.listing(folder) == before


def test_a_cpu_build_that_is_killed_carries_on_and_trains(debian):
    folder = f"{HOME}/cpu"
    install = f"mkdir -p {folder}; cd {folder}; cudafix install 'caffe[cpu]' --yes"
    objects = f"find {folder}/caffe/.build_release -name '*_layer.o' 2>/dev/null"
    # Everything in the build's session goes, and then cudafix's root process and cudafix itself.
    debian.as_user(
        f"({install}) >/dev/null 2>&1 & job=$!; "
        f'while kill -0 $job && [ "$({objects} | wc -l)" -lt 20 ]; do sleep 0.2; done; '
        f"make=$(pgrep -f '^make -C {folder}/caffe tools' | head -n 1); root=$(ps -o ppid= -p $make); "
        "sudo kill -KILL $root; pkill -KILL -s $make; wait"
    )
    assert not (debian / f"{folder}/caffe/.build_release/lib/libcaffe.so.1.0.0").exists()
    first = debian.sh(f"ls -tr $({objects}) | head -n 1").strip()
    compiled = (debian / first).stat().st_mtime_ns
    # What the last seconds wrote is compiled again, and with a warm ccache that would be everything.
    debian.sh(f"sleep 4; touch $(ls -t $({objects}) | head -n 1)")

    assert "cudafix verify" not in debian.said(install)
    assert debian.sh(f"find {folder} ! -user ada") == ""
    assert (debian / first).stat().st_mtime_ns == compiled
    assert_nothing_is_left_to_do(debian, folder, "'caffe[cpu]'")
    assert_trains(debian, folder)


def test_a_build_for_an_rtx_3090_has_its_kernels_and_is_undone(debian):
    (cuobjdump,) = built("cuobjdump").glob("lib/*/site-packages/nvidia/*/bin/cuobjdump")
    debian.add_toolkit()
    folder = f"{HOME}/gpu"
    debian.said(f"mkdir {folder}; cd {folder}; cudafix install caffe {RTX_3090} --yes")

    kernels = debian.beside(cuobjdump, "--list-elf", f"{debian.root}{folder}/caffe/build/lib/libcaffe.so.1.0.0").out
    assert set(re.findall(r"sm_\d+", kernels)) == {"sm_86"} and len(kernels.splitlines()) > 40
    assert "undefined" not in debian.said(f"ldd -r {folder}/caffe/build/tools/caffe")
    assert "Convolution" in debian.python(f"{folder}/caffe-env", "import caffe; print(*caffe.layer_type_list())")
    report = json.loads(debian.as_user(f". {folder}/caffe-env/bin/activate; cudafix check {RTX_3090} --json").out)
    assert [workload["name"] for workload in report["judged"]] == ["caffe"]
    assert [found for found in report["findings"] if found["severity"] != "info"] == []
    assert_nothing_is_left_to_do(debian, folder, f"caffe {RTX_3090}")

    debian.said("cudafix undo --yes")
    assert debian.sh(f"ls -A {folder}") == ""


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_a_user_with_no_root_builds_with_conda_forge(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with CaffeRoot(tmp_path / "sandbox") as box:
        shutil.copy(shutil.which("micromamba"), box / "/usr/local/bin")
        box.sh("useradd --create-home bob")
        box.said("cudafix install 'caffe[cpu]' --yes", "bob")
        assert not (box / "/usr/bin/make").exists()
        assert_nothing_is_left_to_do(box, "/home/bob", "'caffe[cpu]'", "bob")
        assert_trains(box, "/home/bob", "bob")
