import pytest

ADA_535 = ("RTX 4090", "535.183.01")
HOPPER = ("H100", "580.95.05", "ubuntu24.04")
BLACKWELL = ("RTX 5090", "580.95.05", "ubuntu24.04")


def said(plan):
    return " ".join([*plan.conflicts, *(note.text for note in plan.notes)])


@pytest.mark.parametrize(
    ("specs", "where", "stack"),
    [
        ("vllm==0.36.0", HOPPER, {"torch": "2.14.0+cu130"}),
        ("torch vllm", HOPPER, {"vllm": "0.36.0", "torch": "2.14.0+cu130"}),
        ("vllm", ADA_535, {"vllm": "0.19.1", "torch": "2.10.0+cu128", "driver": "535.183.01"}),
        ("torch==2.7.1 vllm", HOPPER, {"vllm": "0.10.1.1"}),
        ("torch xformers==0.0.23", ADA_535, {"torch": "2.1.1+cu121"}),
        ("sglang", ADA_535, {"torch": "2.9.1+cu128", "sglang-kernel": "0.4.1"}),
        ("whisperx", HOPPER, {"torch": "2.8.0+cu128", "ctranslate2": "4.9.5"}),
        ("torch==2.7.1 whisperx", HOPPER, {"whisperx": "3.7.2"}),
        ("torchao", ADA_535, {"torchao": "0.16.0", "torch": "2.10.0+cu128"}),
        ("torch==2.14.1 torchao", ADA_535, {"torchao": "0.18.0"}),
        ("torch==2.1.2 bitsandbytes", ADA_535, {"bitsandbytes": "0.45.5"}),
        ("torch==2.14.1 triton", ADA_535, {"triton": "3.8.0"}),
        ("torch ctranslate2==4.4.0", HOPPER, {"torch": "2.3.1+cu121", "cudnn": "8.9.2"}),
        ("paddlepaddle-gpu", ADA_535, {"cuda": "11.8", "cudnn": "8.9.7"}),
        ("torch numpy==1.23.3", BLACKWELL, {"python": "3.11"}),
        ("torch numpy==1.19.5", BLACKWELL, {"python": "3.9", "torch": "2.8.0+cu128"}),
        ("torch numpy>=1.19", BLACKWELL, {"python": "3.12"}),
        ("jax==0.4.35 jaxlib==0.4.34", ADA_535, {"jax": "0.4.35"}),
        ("onnxruntime", ("sm_100", "580.95.05"), {"onnxruntime": "1.28.0"}),
        ("onnxruntime", BLACKWELL, {"onnxruntime": "1.32.0"}),
    ],
)
def test_the_rest_follows_the_package_that_pins_it(plan, described, specs, where, stack):
    made = plan(specs, described(*where))
    assert stack.items() <= made.stack.items(), made.conflicts


@pytest.mark.parametrize(
    ("specs", "where", "words"),
    [
        ("vllm", ("GTX 1080 Ti", "535.183.01"), ["sm_75", "Without vllm"]),
        ("torch==2.4.1 flash-attn", ("GTX 1080 Ti", "535.183.01"), ["sm_80"]),
        ("vllm", ("RTX 4090", "580.88", "windows"), ["WSL 2"]),
        ("paddlepaddle-gpu", BLACKWELL, ["no kernels", "sm_120"]),
        ("torch==2.3.1 torchvision==0.18.1", BLACKWELL, ["nearest set", "2.7.1+cu128"]),
        ("torch==2.9.1 numpy==1.19.5", BLACKWELL, ["numpy==1.19.5 needs", "torch==2.8.0"]),
        ("torch==2.5.1 ctranslate2==4.4.0", HOPPER, ["opens cuDNN 8", "brings cuDNN 9"]),
        ("onnxruntime==1.32.0", ("sm_121", "580.95.05"), ["sm_120a"]),
        ("onnxruntime==1.28.0", ("sm_103", "580.95.05"), ["sm_100a"]),
        ("onnxruntime==1.23.2", BLACKWELL, ["sm_90a"]),
    ],
)
def test_a_refusal_names_the_obstacle(plan, described, specs, where, words):
    made = plan(specs, described(*where))
    assert not made.steps
    assert [word for word in words if word not in " ".join(made.conflicts)] == []


@pytest.mark.parametrize(
    ("specs", "where", "requirements"),
    [
        ("faster-whisper", BLACKWELL, ["nvidia-cublas-cu12", "site-packages/nvidia/cublas/lib"]),
        ("torch faster-whisper", BLACKWELL, ["torch==2.16.0", "nvidia-cublas-cu12"]),
        ("ctranslate2==4.4.0", HOPPER, ["nvidia-cudnn-cu12==8.", "site-packages/nvidia/cudnn/lib"]),
        ("deepspeed", HOPPER, ["cuda-toolkit[cccl,cudart,nvcc]==13.2.*", "CUDA_HOME"]),
        ("timm", ADA_535, ["torchvision==0.29.1+cu126"]),
        ("torch tqdm", ADA_535, ["/whl/cu126/torch/ torch==2.14.1+cu126 tqdm"]),
        ("deepspeed==0.14.5", ADA_535, ["deepspeed==0.14.5"]),
        ("cudf", ADA_535, [" cudf-cu12==26.10.2", "libcudf-cu12==26.10.2"]),
        ("cudf", BLACKWELL, ["cudf-cu13=="]),
        ("tensorrt", ADA_535, ["tensorrt-cu12=="]),
        ("numba", ADA_535, ["numba-cuda[cu12]"]),
    ],
)
def test_the_plan_brings_what_a_package_needs(plan, described, commands, specs, where, requirements):
    text = "\n".join(commands(plan(specs, described(*where))))
    assert [line for line in requirements if line not in text] == []


def test_a_package_that_is_held_back_says_why(plan, described):
    assert "0.36.0 is built for CUDA 13, which needs driver 580" in said(plan("vllm", described(*ADA_535)))


def test_a_release_that_the_table_lacks_is_not_called_fit(plan, described):
    assert "does not list vllm==99.0" in said(plan("vllm==99.0", described(*HOPPER)))


@pytest.mark.parametrize("specs", ["onnxruntime==1.22.0", "faiss-gpu"])
def test_running_through_ptx_is_said(plan, described, specs):
    made = plan(specs, described(*BLACKWELL))
    assert made.steps and "has only PTX for the GeForce RTX 5090" in said(made)


def test_an_installed_numpy_keeps_its_python(plan, described):
    target = described(*HOPPER[:2], python="3.12", has="numpy==1.24.4")
    assert plan("torch numpy==1.24.4", target).stack["python"] == "3.12"
