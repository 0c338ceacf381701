import pytest

from cudafix.model.errors import UsageError
from cudafix.projects import Spec, parse_specs


@pytest.mark.parametrize(
    ("word", "spec"),
    [
        ("PyTorch", Spec("torch")),
        ("TensorFlow_GPU==2.10", Spec("tensorflow", "==2.10.*")),
        ("tensorflow[and-cuda]==2.18.1", Spec("tensorflow", "==2.18.1")),
        ("torch=2.1", Spec("torch", "==2.1.*")),
        ("torch==2.1.0+cu118", Spec("torch", "==2.1.0", "11.8")),
        ("jax[cuda12]>=0.5", Spec("jax", ">=0.5", "12.x")),
        ("cupy-cuda11x", Spec("cupy", cuda="11.x")),
        ("cudnn==8.9.7", Spec("cudnn", "==8.9.7.*")),
        ("vLLM>=0.9", Spec("vllm", ">=0.9")),
        ("faster_whisper", Spec("faster-whisper")),
        ("pandas[excel]==2.2", Spec("pandas", "==2.2", extras=("excel",))),
        ("torchx", Spec("torchx")),
        ("onnx", Spec("onnx")),
    ],
)
def test_spellings(word, spec):
    assert parse_specs([word]) == [spec]


def test_a_series_is_not_its_neighbour():
    (spec,) = parse_specs(["tensorflow==2.1"])
    assert [spec.admits(version) for version in ("2.1.4", "2.10.1")] == [True, False]


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("tensorflw", "tensorflow"),
        ("pytroch==2", "torch"),
        ("cuda12.4", "cuda==12.4"),
        ("torhc", "Did you mean torch?"),
        ("vlml", "Did you mean vllm?"),
        ("xformer", "Did you mean xformers?"),
        ("torch==", "as pip does"),
        ("", "as pip does"),
        ("torch==2.7.1+cpu", "Leave out"),
        ("torch @ file:///tmp/torch.whl", "as pip does"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_a_hint(word, hint):
    with pytest.raises(UsageError) as usage_error:
        parse_specs([word])
    assert hint in usage_error.value.hint
