"""Linking against the real ld.so, on seeded random trees, and its reader on damaged files."""

import os
import random
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from cudafix.host.disk import Disk, _Blocks
from cudafix.host.machine import Host
from cudafix.loader.linking import Linker
from cudafix.loader.process import ProcessModel
from cudafix.loader.search import Searcher
from cudafix.loader.symbols import SymbolTable, gnu_hash
from cudafix.model.errors import Unknown
from cudafix.model.mangling import readable, string_abi
from cudafix.model.snapshot import DlopenCall, LoaderSettings
from tests.support.compiling import compiled
from tests.support.linking import library

EXAMPLES = int(os.environ.get("CUDAFIX_EXAMPLES", "25"))
NAMES = ["alpha", "beta", "_ZN3c105gammaEv", "delta_" + "x" * 700]
# Opens each "FLAGS:PATH" in turn, and prints the first that fails.
OPENER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        int flags = (words[i][0] == 'L' ? RTLD_LAZY : RTLD_NOW) | (words[i][1] == 'G' ? RTLD_GLOBAL : RTLD_LOCAL);
        if (!dlopen(words[i] + 3, flags)) return printf("%s", words[i] + 3), 0;
    }
    return 0;
}
"""


def some(dice, most):
    return sorted(dice.sample(NAMES, dice.randint(0, most)))


def random_exports(dice):
    names = some(dice, 3)
    versions = {"V1": [], "V2": []}
    plain = []
    for name in names:
        place = dice.choice([plain, versions["V1"], versions["V2"]])
        place.append(name if place is plain else name + dice.choice(["", "", "@"]))
    return {"defines": plain, "versions": versions}


def names_in(exports):
    return {*exports["defines"], *(name.rstrip("@") for names in exports["versions"].values() for name in names)}


def random_tree(folder, dice):
    """Four libraries, each linked to some earlier ones. Half are then swapped for a build with other exports."""
    built = []
    for number in range(4):
        name = f"libpart{number}.so"
        exports, installed = random_exports(dice), random_exports(dice)
        own = names_in(exports) | names_in(installed)
        roles = {"uses": [], "reads": [], "weak": []}
        for symbol in some(dice, 2 if number else 0):
            if symbol not in own:
                roles[dice.choice(["uses", "uses", "reads", "weak"])].append(symbol)
        flags = [f"-Wl,--hash-style={dice.choice(['gnu', 'sysv', 'both'])}", dice.choice(["-Wl,-z,lazy", "-Wl,-z,now"])]
        flags.append("-Wl,--allow-shlib-undefined")
        options = {"against": [each for each in built if dice.random() < 0.6], "rpath": "$ORIGIN", "flags": flags}
        built.append(library(name, **exports, **roles, **options))
        shutil.copy(dice.choice([built[-1], library(name, **installed, **roles, **options)]), folder / name)
    return sorted(map(str, folder.iterdir()))


def model(program):
    files = Host("/").files
    settings = LoaderSettings(default_folders=("/usr/lib/x86_64-linux-gnu", "/usr/lib64"))
    return ProcessModel(Searcher(files, settings, {}), program), Linker(files)


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_the_model_agrees_with_ldd_and_dlopen(seed, tmp_path):
    dice = random.Random(seed)
    paths = random_tree(tmp_path, dice)
    for path in paths:
        done = subprocess.run(["ldd", "-r", path], capture_output=True, text=True, env={"PATH": os.defpath})
        real = re.findall(r"undefined symbol: (\w+)(?:, version (\w+))?\s+\((.+)\)", done.stdout + done.stderr)
        process, linker = model(path)
        found = linker.unlinked(process.scopes)
        assert {(s.name, s.version, each.binary.path) for each in found for s in each.symbols} == set(real)

    opener = str(compiled(OPENER, "-ldl"))
    for _ in range(6):
        words = [f"{dice.choice('LNN')}{dice.choice('G-')}:{path}" for path in dice.sample(paths, 3)]
        process, linker = model(opener)
        for word in words:
            process.open(DlopenCall(word[3:], is_lazy=word[0] == "L", is_global=word[1] == "G"))
        failing = [
            each.scope.local[0].path
            for each in linker.unlinked(process.scopes)
            if any(each.scope.stops_at(symbol.is_call) for symbol in each.symbols)
        ]
        assert "".join(failing[:1]) == subprocess.run([opener, *words], capture_output=True, text=True, env={}).stdout


@pytest.mark.parametrize("length", [0, 1, 7, 600, 601, 9000])
def test_the_quick_hash_is_the_loaders(length):
    name, expected = random.Random(length).randbytes(length), 5381
    for byte in name:
        expected = (expected * 33 + byte) % 2**32
    assert gnu_hash(name) == expected


def answers(table):
    used = sorted(map(str, table.undefined(lambda *_: True).values()))
    defined = [table.defines(name, gnu_hash(name), version) for name, version in ((b"own", "V1"), (b"own", "V2"))]
    return used, defined, [len(each - {0}) for each in table.relocated()]


def sample(*flags):
    base = library("libbase.so", versions={"B": ["called"]}, flags=flags)
    flags = ("-Wl,-z,lazy", *flags)
    return library("libown.so", uses=["called"], reads=["read"], against=[base], versions={"V1": ["own"]}, flags=flags)


@pytest.mark.parametrize("flags", [(), ("-m32",), ("-m32", "-Wl,--hash-style=sysv")])
def test_a_file_reads_the_same_mapped_or_in_blocks(flags, monkeypatch):
    monkeypatch.setattr(_Blocks, "_SIZE", 100)
    path, disk = sample(*flags), Disk("/")
    in_blocks = SymbolTable(str(path), _Blocks(disk, str(path), path.stat().st_size))
    assert answers(disk.symbols(str(path))) == answers(in_blocks) == (["called@B", "read"], [True, False], [1, 1])


def test_names_that_run_into_each_other_are_not_read_without_end():
    names = [f"function_{number:03}_{'x' * 80}" for number in range(200)]
    data = library("libown.so", uses=names).read_bytes()
    assert len(SymbolTable("sound", data).undefined(lambda *_: True)) == 200
    with pytest.raises(Unknown):
        SymbolTable("damaged", data.replace(b"x\0f", b"xxf")).undefined(lambda *_: True)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_damaged_table_is_unknown_and_no_crash(style):
    sound, dice = sample(f"-Wl,--hash-style={style}").read_bytes(), random.Random(0)
    places = [at for at, byte in enumerate(sound) if byte]
    answered = 0
    for _ in range(1500):
        data = bytearray(sound)
        for at in dice.sample(places, 4):
            data[at + dice.choice([0, 1, 3]) if at + 3 < len(data) else at] = dice.choice([0, 1, 127, 255])
        with suppress(Unknown):
            answers(SymbolTable("damaged", bytes(data)))
            answered += 1
    assert 0 < answered < 1500


@pytest.mark.parametrize(
    ("symbol", "name", "abi"),
    [
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", "c10::Error::Error", "old"),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "c10::detail::torchCheckFail", "old"),
        ("_ZNK3c105Error4whatB5cxx11Ev", "c10::Error::what", "cxx11"),
        ("_ZN3c104WarnD1ERKNSt7__cxx114listIiEE", "c10::Warn::~Warn", "cxx11"),
        ("_ZTVN5torch8autograd4NodeE", "vtable for torch::autograd::Node", ""),
        ("_ZNK2at10TensorBase8data_ptrIfEEPT_v", "at::TensorBase::data_ptr<...>", ""),
        ("_ZN2at6useSsdEv", "at::useSsd", ""),
        ("_ZSt20__throw_length_errorPKc", "std::__throw_length_error", ""),
        ("ncclCommResume", "ncclCommResume", ""),
        ("_Z", "_Z", ""),
    ],
)
def test_mangled_names(symbol, name, abi):
    assert (readable(symbol), string_abi(symbol)) == (name, abi)
