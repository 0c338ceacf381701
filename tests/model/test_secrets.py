import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudafix.model.secrets import redact, redact_arguments, secret_values, without_credentials

SECRET = "Zq7w9Xk2Lm4Pv8Rt"


@pytest.mark.parametrize(
    "template",
    [
        "HF_TOKEN={} python train.py",
        "export WANDB_API_KEY='{}' LD_LIBRARY_PATH=/opt/lib",
        'AWS_SECRET_ACCESS_KEY="{}"',
        "AWS_ACCESS_KEY_ID={}",
        "PGPASSWORD={}; psql",
        "DB_PASS={}&&run",
        "HF_TOKEN_READ={}",
        "OPENAI_KEY={}",
        "--env=MY_PASSWORD={}",
        "setenv HF_TOKEN {}",
        "set -gx HF_TOKEN {}",
        'setenv("HF_TOKEN", "{}")',
        "$env:HF_TOKEN = '{}'",
        'os.environ["HF_TOKEN"] = "{}"',
        'login(token="{}")',
        '{{"apiKey": "{}", "n": 1}}',
        "password: {}",
        "train.py --token {} --epochs 3",
        "train.py --api-key={}",
        "train.py --hf_token   {}",
        "train.py +wandb.api_key={}",
        "['train.py', '--token', '{}']",
        "sh -c 'HF_TOKEN={} python x.py'",
        'sh -c "HF_TOKEN=\\"{}\\" python x.py"',
        "curl -H 'Authorization: Bearer {}' localhost",
        'curl -H "Authorization: Basic {}"',
        "curl -H X-Api-Key:{}",
        "curl -s -u {} localhost",
        "docker login -u ann -p {} registry.example",
        "wandb login --relogin {} && python x.py",
        "https://{}@pypi.example/simple",
        "git+https://{}@git.example/a.git@main",
        "https://conda.example/t/{}/channel/linux-64",
        "https://files.example/a.whl?token={}&x=1#sha256=00",
        "https://files.example/a.whl?X-Amz-Expires=60&X-Amz-Signature={}",
        "Max retries exceeded with url: /a.whl?sig={} (Caused by a timeout)",
    ],
)
def test_a_secret_is_hidden_and_the_rest_stays(template):
    assert redact(template.format(SECRET)) == template.format("***")
    assert redact(template.format("***")) == template.format("***")


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("https://{}@pypi.example/simple", "ann:p@ss"),
        ("https://{}@pypi.example/simple", "ann:p/s?s"),
        ("ssh://{}@git.example", "ann:pass"),
        ("https_proxy={}@proxy.example:3128", "ann:pass"),
        ("https_proxy=http://{}@proxy.example:3128", "ann:pass"),
        ("PASSWORD={}", "1.2abc"),
        ("PASSWORD={}", "/abc"),
        ("train.py --key {}", "ab12" * 10),
        ("wandb.login(key='{}')", "ab12" * 10),
        ("https://chat.example/api/webhooks/{}", "1234/" + "aB3" * 8),
        ("PASSWORD='{}' run", "two words"),
        ("AWS_SECRET_ACCESS_KEY={}", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYzzzzzzzKEY"),
        ("saw {}.", "hf_" + "aB3" * 11),
        ("saw {}.", "ghp_" + "aB3" * 12),
        ("saw {}.", "sk-proj-" + "aB3_" * 12),
        ("saw {}.", "AKIA" + "A1" * 8),
        ("saw {} here", "eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + ".c-d"),
    ],
)
def test_secrets_of_other_shapes(template, secret):
    assert redact(template.format(secret)) == template.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512 --tokenizer gpt2 --max_new_tokens=20 --eos-token END --pad_token_id 50256",
        "--use-auth-token --epochs 3",
        "--token-file secrets.txt --password-stdin x --sort-key loss --key accuracy",
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 TIKTOKEN_CACHE_DIR=cache PWD=here",
        "HF_TOKEN=$HF_TOKEN A_TOKEN=${A} B_TOKEN=$(cat file) C_TOKEN= HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json --token ~/.hf",
        "--hash=sha256:" + "ab12" * 16,
        "https://files.example/a.whl#sha256=" + "ab12" * 16,
        "/opt/secret:/opt/token:/t/experiments/one /srv/hf_hub_download_with_retries/sk-learn-experiments-2024",
        "tiktoken==0.7.0 tiktoken=0.7.0 google-auth=2.29.0 token==1 secret.py:12 at::token::make",
        "git+ssh://git@git.example/a.git@main https://git.example/a.git@v1 https://npm.example:8080/@scope/x",
        "https://${USER}:${TOKEN}@pypi.example/simple",
        "https://discuss.pytorch.org/t/cuda-error-no-kernel-image/12345",
        "nvcr.io/nvidia/pytorch:24.01@sha256:abcd docker run --user 1000:1000",
        "SyntaxError: unexpected token: name",
        "sudo: a password is required",
    ],
)
def test_harmless_text_stays(text):
    assert redact(text) == text
    assert redact_arguments(text.split()) == text.split()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("env 'DB_PASSWORD=two words;&' run", "env 'DB_PASSWORD=***' run"),
        ("run --password 'two words' --epochs 3", "run --password '***' --epochs 3"),
        ("run '--api-key=a b'", "run '--api-key=***'"),
        ("bash -lc 'HF_TOKEN=abc python x.py --token def'", "bash -lc 'HF_TOKEN=*** python x.py --token ***'"),
        ("curl -H 'Authorization: Bearer abc' -u ann:pw host", "curl -H 'Authorization: Bearer ***' -u '***' host"),
        ("wandb login abc", "wandb login '***'"),
    ],
)
def test_arguments(given, expected):
    assert shlex.join(redact_arguments(shlex.split(given))) == expected


def test_the_value_of_a_secret_variable_is_recognised_anywhere():
    known = secret_values({"WANDB_API_KEY": SECRET, "DB_PASSWORD": "postgres", "USER": "someone-with-a-long-name"})
    assert known == [SECRET]
    assert redact(f"key {SECRET} was refused", known) == "key *** was refused"


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://ann:pw@host/a.whl#sha256=00", "https://host/a.whl#sha256=00"),
        ("https://host/t/ab-123456/main/a.conda", "https://host/main/a.conda"),
        ("https://host/a.whl?token=abc&v=2", "https://host/a.whl?v=2"),
        ("git+ssh://git@host/a.git", "git+ssh://git@host/a.git"),
        ("file:///home/ann/a@b", "file:///home/ann/a@b"),
    ],
)
def test_an_address_without_its_credentials_is_still_an_address(address, expected):
    assert without_credentials(address) == expected


@given(st.text(alphabet="abc /.-_=:'\"\\\n"))
def test_text_that_names_no_secret_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "piece", ["a", " ", "-", "://", "://a:", "-eyJ", "TOKEN=", "TOKEN='", "--token ", "?a=", "curl ", "/t/", "proxy="]
)
def test_a_long_repetition_is_read_to_its_end(piece):
    """A pattern of quadratic cost would take hours here."""
    assert redact(piece * 100_000 + f"\n. HF_TOKEN={SECRET}").endswith("HF_TOKEN=***")


@pytest.mark.parametrize("rest", [" --hash=sha256:0a1b", '; sys_platform == "linux"', ".*"])
def test_a_requirement_with_a_secret_sounding_name_stays_whole(rest):
    arguments = ["pip", "install", f"google-auth==2.38{rest}"]
    assert redact_arguments(arguments) == arguments
