import pytest

from cudafix.model.errors import UsageError
from cudafix.model.requirements import PipOptions
from cudafix.projects import Spec, limits
from cudafix.projects.contents import CondaEnvironment
from tests.support.commands import cudafix
from tests.support.projects import read

REQUIREMENTS = """\
# Für das Training
--extra-index-url https://download.pytorch.org/whl/cu118
torch \\
    ==2.1.0  # pinned
transformers[torch]>=4.40 ; sys_platform == "linux"
nvidia-cudnn-cu11==8.7.0.84
-e .
"""
ENVIRONMENT = """\
name: asr
channels: [pytorch, nvidia]
dependencies:
  - python=3.10.12=h955ad1f_0
  - pytorch::pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0
  - cudnn >=8.1, <9
  - _libgcc_mutex=0.1=main
  - pip
  - pip:
      - -r extra.txt
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_requirements_as_people_save_them(encoding, newline):
    result = read({"r.txt": REQUIREMENTS.replace("\n", newline).encode(encoding)})
    assert result.specs == (
        Spec("torch", "==2.1.0"),
        Spec("transformers", ">=4.40", marker='sys_platform == "linux"', extras=("torch",)),
        Spec("torch", cuda="11.8"),
    )
    assert [note.split()[:2] for note in result.notes] == [["Line", "7"], ["The", "chosen"]]


def test_includes_are_relative_and_constraints_only_narrow():
    files = {"a/r.txt": "-r sub/gpu.txt\n-c../c.txt", "a/sub/gpu.txt": "jax", "c.txt": "jax<0.6\ntorch==2.0.1"}
    assert read(files).specs == (Spec("jax"), Spec("jax", "<0.6"))


def test_constraints_hold_for_the_command_line_and_for_a_framework_that_is_only_implied():
    files = {"r.txt": "-c c.txt\ntimm", "c.txt": "torch<2.5\njax<0.6\nsympy==1.12\n-r more.txt", "more.txt": "tqdm"}
    result = read(files, [Spec("jax")])
    assert result.specs == (Spec("jax"), Spec("tqdm"), Spec("timm"), Spec("torch", "<2.5"), Spec("jax", "<0.6"))
    assert result.options.constraints == ("torch<2.5", "jax<0.6", "sympy==1.12")


def test_a_password_is_in_nothing_that_is_kept():
    result = read(
        {"r.txt": "-i https://me:secret@example.invalid/simple\n-f https://a.invalid/${KEY}\ntorch"}, KEY="k9"
    )
    assert result.options == PipOptions(
        index_url="https://example.invalid/simple", find_links=("https://a.invalid/${KEY}",), credentials_in=("r.txt",)
    )
    assert "secret" not in str(result)
    assert "k9" not in str(result)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("--pre --prefer-bin", PipOptions(pre=True, prefer_binary=True)),
        ("--extra-index-url http://a\n-ihttp://b", PipOptions(index_url="http://b")),
        ("--no-index\n-i http://b\n-f 'my wheels'", PipOptions(no_index=True, find_links=("file:///my wheels",))),
        ("--only-binary=:all:\n--no-binary A_b,c", PipOptions(only_binary=(":all:",), no_binary=("a-b", "c"))),
        ("--no-binary a,b\n--only-binary a", PipOptions(only_binary=("a",), no_binary=("b",))),
        ("--no-binary a\n--only-binary :all:,:none:", PipOptions()),
        ("--trusted-host a:81\n--use-feature fast-deps", PipOptions(trusted_hosts=("a:81",), features=("fast-deps",))),
    ],
)
def test_options_mean_what_they_do_to_pip(lines, options):
    assert read({"r.txt": f"{lines}\ntorch"}).options == options


def test_environment_yml():
    result = read({"environment.yml": ENVIRONMENT, "extra.txt": "torchaudio"})
    assert result.specs == (
        Spec("python", "==3.10.*"),
        Spec("torch", "==2.1.0.*", "11.8"),
        Spec("cudnn", "<9,>=8.1"),
        Spec("torchaudio"),
    )
    assert result.conda == CondaEnvironment(("cudnn >=8.1, <9", "_libgcc_mutex=0.1=main"), ("pytorch", "nvidia"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.txt": "torch\ntensorflow 2.10"}, "Line 2 of r.txt is not a requirement"),
        ({"r.txt": "-r b.txt", "b.txt": "-r ./r.txt"}, "leads back to itself"),
        ({"r.txt": "-r absent.txt"}, "absent.txt cannot be read"),
        ({"r.txt": "-r https://example.invalid/r.txt"}, "no network"),
        ({"e.yml": "dependencies:\n  - a\n - b"}, "not valid YAML at line 3"),
        ({"r.txt": "torch\n--no-deps"}, "Line 2 of r.txt .* no such option: --no-deps"),
        ({"r.txt": "--index-url"}, "Line 1 .* requires 1 argument"),
        ({"r.txt": "--pre torch"}, "'torch' belongs to no option"),
        ({"r.txt": "--use-feature=2020-resolver"}, "no feature"),
        ({"r.txt": "torch --no-binary :all:"}, "where pip ignores it"),
        ({"r.txt": "torch\napex -C--build-option=x"}, "Line 2"),
        ({"r.txt": "apex --config-settings a=b"}, "one package's build"),
        ({"r.txt": "torch==2.4.1 --hash=md5:00"}, "a hash is sha256"),
        ({"r.txt": "torch==2.4.1\n--hash=sha256:00"}, "Line 2 .* no requirement"),
        ({"r.txt": "torch==2.4.1 --hash=sha256:00\ntqdm==4"}, "Line 2 of r.txt has no hash"),
        ({"r.txt": "--require-hashes\ntorch>=2 --hash=sha256:00"}, "Line 2 of r.txt does not pin"),
        ({"r.txt": "-c c.txt", "c.txt": "jax[cuda12]"}, "Line 1 of c.txt is a constraint with"),
        ({"r.txt": "-i https://download.pytorch.org/whl/cpu\ntorch"}, "Line 1 .* without CUDA"),
        ({"e.yml": "dependencies:\n- pip:\n  - torch\n  - --user"}, "Line 4 of e.yml"),
        ({"e.yml": "name: x"}, "no dependencies"),
        ({"e.yml": "dependencies:\n  - [torch]"}, "neither a package"),
        ({"e.yml": "dependencies:\n  - pytorch=1.0|2.0"}, "cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(files, message):
    with pytest.raises(UsageError, match=message):
        read(files)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
COMMENTS = "#" * (3 << 20)
PAST_A_LIMIT = {
    "larger than 4 MiB": {"r.txt": b"#" * (limits.LARGEST_FILE + 1)},
    "8 MiB in all": {"r.txt": "-r a\n-r b\n-r c", "a": COMMENTS, "b": COMMENTS, "c": COMMENTS},
    "more than 200 files": {
        "r.txt": "".join(f"-r {n}\n" for n in range(200)),
        **dict.fromkeys(map(str, range(200)), ""),
    },
    "includes more than 20 deep": {str(n): f"-r {n + 1}" for n in range(30)},
    "more than 10,000 requirements": {"r.txt": "--pre\n" * 10_001},
    "longer than 65,536": {"r.txt": "torch\\\n" * 20_000},
    "brackets more than 20 deep": {"r.txt": "torch; " + "(" * 2000 + "os_name == 'nt'" + ")" * 2000},
    "more than 100 bounds": {"r.txt": "".join(f"numpy!=1.{n}\n" for n in range(101))},
    "nested more than 20 deep": {"e.yml": "dependencies: " + "[" * 100_000},
    "aliases expand": {"e.yml": f"{ALIAS_BOMB}dependencies: *a60"},
    "YAML of more than": {"e.yml": "#" * (2 << 20)},
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(message):
    with pytest.raises(UsageError, match=f"{message}.*the limit"):
        read(PAST_A_LIMIT[message])


def test_a_file_without_an_end_is_refused():
    result = cudafix("plan", "-r", "/dev/zero", "--gpu", "A100", "--os", "ubuntu22.04")
    assert result.status == 2
    assert "larger than 4 MiB" in result.words


def test_long_runs_of_spaces_are_read():
    gap = " " * 400_000
    assert read({"r.txt": f"torch{gap}==2.4.1{gap}# x"}).specs == (Spec("torch", "==2.4.1"),)
    assert read({"e.yml": f"dependencies:\n- pytorch{gap}2.4"}).specs == (Spec("torch", "==2.4.*"),)


def test_an_empty_file_is_said_to_be():
    assert "r.txt is empty." in read({"r.txt": "\n"}, [Spec("torch")]).notes
