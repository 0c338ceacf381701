"""Real output is held to schemas/. The schemas let later releases add keys; these tests do not, until they say so."""

import json
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from jsonschema import Draft202012Validator
from msgspec.structs import fields
from referencing import Registry, Resource

from cudafix.cli.commands import COMMANDS
from cudafix.execution.journal import Status
from cudafix.model.request import Request
from cudafix.model.snapshot import PythonEnvironment
from tests.support.commands import cudafix, cudafix_child
from tests.support.stand_in_cuda import install_stand_in
from tests.support.stand_in_nvml import StandInNvml

SCHEMAS = {path.name: json.loads(path.read_text()) for path in (Path(__file__).parents[1] / "schemas").glob("*.json")}
REGISTRY = Registry().with_resources((name, Resource.from_contents(each)) for name, each in SCHEMAS.items())


def parts_of(schema, resolver):
    """A schema, and those that it takes in."""
    yield schema, resolver
    if "$ref" in schema:
        found = resolver.lookup(schema["$ref"])
        yield from parts_of(found.contents, found.resolver)
    for choice in schema.get("oneOf", ()):
        yield from parts_of(choice, resolver)


def undescribed(value, schemas, path="$"):
    parts = [part for schema in schemas for part in parts_of(*schema)]
    if isinstance(value, list):
        for item in value:
            yield from undescribed(item, [(s["items"], r) for s, r in parts if "items" in s], f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            about = [(s.get("properties", {}).get(key, s.get("additionalProperties")), r) for s, r in parts]
            about = [(schema, resolver) for schema, resolver in about if schema]
            if not about:
                yield f"{path}.{key}"
            elif all(schema is not True for schema, _ in about):
                yield from undescribed(item, about, f"{path}.{key}")


def held_to(name, data):
    whole = {"$ref": f"{name}.json"}
    errors = Draft202012Validator(whole, registry=REGISTRY).iter_errors(data)
    assert [f"{error.json_path}: {error.message}" for error in errors] == []
    assert set(undescribed(data, [(whole, REGISTRY.resolver())])) == set(), f"describe these in schemas/{name}.json"
    return data


def test_each_command_has_a_valid_schema():
    for schema in SCHEMAS.values():
        Draft202012Validator.check_schema(schema)
    names = {"run" if name in ("repair", "install", "use", "remove", "apply") else name for name in COMMANDS}
    assert {f"{name}.json" for name in (*names, "common", "saved-plan")} == set(SCHEMAS)


def test_a_new_key_a_lost_key_and_another_type_are_each_caught(unlinked_cudnn):
    for change in (lambda f: f.update(colour="red"), lambda f: f.pop("advice"), lambda f: f.update(evidence="")):
        data = unlinked_cudnn.run("check", "--json").json
        change(data["findings"][0])
        with pytest.raises(AssertionError, match=r"findings\["):
            held_to("check", data)


def test_looking_at_a_machine(unlinked_cudnn):
    unlinked_cudnn.remove("/etc/ld.so.conf.d/cuda.conf")
    unlinked_cudnn.ldconfig()
    data = held_to("check", unlinked_cudnn.run("check", "--json").json)
    assert data["findings"] and data["skipped"] and data["gpus"], "an empty list would hide its items' keys"
    for library in ("libcudnn.so.8", "libcublas.so.11"):
        assert held_to("why", unlinked_cudnn.run("why", library, "--json").json)["candidates"]
    assert held_to("env", unlinked_cudnn.run("env", "--json").json)["variables"]
    unlinked_cudnn.variables = {"HOME": "/home/user"}
    unlinked_cudnn.write("/home/user/.conda/environments.txt", "/srv/env\n")
    unlinked_cudnn.conda()
    assert held_to("check", unlinked_cudnn.run("check", "--json").json)["other_environments"]


def test_changing_a_machine(unlinked_cudnn, tmp_path):
    assert held_to("plan", unlinked_cudnn.run("plan", "--json", "--out", tmp_path / "fix.json", "--ignore=gpu.*").json)[
        "steps"
    ]
    assert held_to("saved-plan", json.loads((tmp_path / "fix.json").read_text()))["steps"]
    assert held_to("plan", unlinked_cudnn.run("install", "torch", "--dry-run", "--json").json)["steps"]
    assert held_to("plan", unlinked_cudnn.run("install", "torch==2.7", "cuda==9.0", "--json").json)["conflicts"]
    for words in (("apply", tmp_path / "fix.json"), ("repair",)):
        assert held_to("run", unlinked_cudnn.run(*words, "--yes", "--json").json)["done"]
        assert held_to("history", unlinked_cudnn.run("history", "--json").json)["runs"]
        assert held_to("undo", unlinked_cudnn.run("undo", "--yes", "--json").json)["restored"]
    assert held_to("undo", unlinked_cudnn.run("undo", "--json").json)["run"] is None


def test_a_saved_plan_describes_all_that_can_be_asked():
    described = SCHEMAS["saved-plan.json"]["properties"]["request"]["properties"]
    assert set(described) == {field.name for field in fields(Request)}


def test_words_that_only_other_machines_give_are_listed():
    kinds = SCHEMAS["common.json"]["$defs"]["environment"]["properties"]["kind"]
    statuses = SCHEMAS["history.json"]["properties"]["runs"]["items"]["properties"]["status"]
    assert set(kinds["enum"]) == set(get_args(get_type_hints(PythonEnvironment)["kind"]))
    assert set(statuses["enum"]) == set(get_args(Status))


def test_snapshots(unlinked_cudnn, tmp_path):
    (folder := tmp_path / "fleet").mkdir()
    held_to("snapshot", unlinked_cudnn.run("snapshot", "-o", folder / "odd.json", "--json").json)
    unlinked_cudnn.run("repair", "--yes")
    unlinked_cudnn.driver("550.127.05")
    unlinked_cudnn.run("snapshot", "-o", folder / "0.json")
    for number in range(1, 12):
        (folder / f"{number}.json").hardlink_to(folder / "0.json")
    (folder / "damaged.json").write_text("{")
    data = held_to("diff", cudafix("diff", folder / "0.json", folder / "odd.json", "--json").json)
    assert data["only_in_b"] and data["differences"]
    assert all(held_to("fleet", cudafix("fleet", folder, "--json").json).values())


def test_explain():
    vague = held_to("explain", cudafix("explain", "CUDA error: unknown error", "--json").json)
    assert vague["findings"][0]["test"] and vague["findings"][0]["alternatives"]
    text = "PyTorch version: 1.7.1+cu101\nCUDA error: no kernel image is available for execution on the device"
    assert held_to("explain", cudafix("explain", text, "--gpu", "RTX 3090", "--json").json)["gpus"]


@pytest.mark.parametrize(("words", "key"), [((), "tables"), (("GTX 1080 Ti",), "gpus"), (("torch==2.7",), "rows")])
def test_matrix(words, key):
    assert held_to("matrix", cudafix("matrix", *words, "--json").json)[key]


def test_verify(tmp_path):
    install_stand_in(tmp_path / "driver")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    words = ("verify", "--json", "--python", tmp_path / "env", f"--env=LD_LIBRARY_PATH={tmp_path / 'driver'}")
    data = held_to("verify", cudafix(*words).json)
    assert data["devices"] and all(any(rung[key] for rung in data["rungs"]) for key in ("transfer", "libraries"))
    assert held_to("verify", cudafix(*words, "--env=STAND_IN_GPUS=0").json)["findings"]


def test_watch(tmp_path, monkeypatch):
    for name, value in StandInNvml(tmp_path / "nvml").variables.items():
        monkeypatch.setenv(name, value)
    data = held_to("watch", cudafix_child("watch", "--interval", "0.05", "--duration", "0.1", "--json").json)
    assert data["gpus"] and data["verdicts"]
