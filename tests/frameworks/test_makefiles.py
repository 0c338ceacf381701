"""The reader of Makefile.config, against make itself."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudafix.frameworks.caffe.make_flags import TreeMakefile
from cudafix.frameworks.caffe.makefiles import Makefile

NAMES = ("A", "B")
VALUES = st.sampled_from(["1", "1 ", "1 # why", "", "x \\\n\t\ty", "x \\\n# y \\\n z", "$(HOME)/x", "${C}"])
ASSIGNMENTS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", " ", "# ", "export ", "override "]),
    st.sampled_from([*NAMES, "C"]),
    st.sampled_from([" := ", ":=", " = ", " ?= ", " += "]),
    VALUES,
).filter(lambda line: line.count("C") < 2)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@settings(max_examples=150)
@given(st.lists(ASSIGNMENTS, max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_values_are_those_that_make_gives(lines, end):
    text = "".join(f"{line}\n" for line in lines).replace("\n", end)
    script = text + "".join(f"$(info [$({name})])\n" for name in NAMES) + "all: ; @:\n"
    made = subprocess.run([shutil.which("make"), "-f-"], input=script.encode(), capture_output=True, env={"HOME": "/h"})
    makefile = Makefile(text, {"HOME": "/h"})
    for name, line in zip(NAMES, made.stdout.decode().splitlines(), strict=True):
        assert makefile.value(name).split() == line[1:-1].split()
        assert makefile.is_on(name) == (line == "[1]")


@pytest.mark.parametrize(
    "text", ["ifdef X\nA := 1\nendif\n", "A := $(shell x)\n", "A := 1\ninclude x\n", "A != x\n", "A = $(A) $(A)\n"]
)
def test_what_only_make_can_tell_is_unknown(text):
    assert Makefile(text, {}).value("A") is None


TESTS = st.sampled_from(["ifeq ($(A), 1)", "ifneq ($(B),$(A))", "ifdef C", "ifndef A", "ifeq ($(strip $(A)),1)"])
PLAIN = st.builds(
    "{} {} {}".format,
    st.sampled_from(["A", "B"]),
    st.sampled_from([":=", "+=", "?="]),
    st.sampled_from(["1", "1 ", "$(C)", "$(foreach x,$(C) y,-I$(x))", "$(addprefix -l,$(C))"]),
) | st.just("C := 1")
BLOCKS = st.recursive(
    PLAIN,
    lambda inner: (
        st.builds("{}\n\t{}\nelse\n{}\nendif".format, TESTS, inner, inner)
        | st.builds("{}\n{}\nelse {}\n{}\nelse\n{}\nendif".format, TESTS, inner, TESTS, inner, inner)
    ),
    max_leaves=6,
)


def reader_of(text):
    return SimpleNamespace(variables={}, text=lambda path: text)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@settings(max_examples=100)
@given(st.lists(BLOCKS, max_size=4))
def test_a_trees_conditionals_and_functions_give_what_make_does(blocks):
    text = "".join(f"{block}\n" for block in blocks)
    script = f"{text}$(info [$(A)])\n$(info [$(B)])\nall: ; @:\n"
    made = subprocess.run([shutil.which("make"), "-f-"], input=script, text=True, capture_output=True, env={})
    makefile = TreeMakefile(reader_of(text), "/tree")
    assert [makefile.words(name) for name in NAMES] == [line[1:-1].split() for line in made.stdout.splitlines()]


@pytest.mark.parametrize(
    "text", ["include Makefile\n", "A := x x\n" + "A := $(foreach y,$(A),$(A))\n" * 40, "A := " + "$(" * 30000 + "\n"]
)
def test_a_makefile_that_runs_away_is_unknown(text):
    assert TreeMakefile(reader_of(text), "/tree").value("A") is None
