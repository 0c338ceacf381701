"""The commands that the README, the manual and the help show are real, and the pages' links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from cudafix.cli import main
from cudafix.cli.commands import COMMANDS, load_command
from cudafix.faults import require_known_faults
from cudafix.model.findings import Selection
from tests.support.commands import cudafix
from tests.support.compiling import program
from tests.support.machines import LinuxMachine, caffe_trees

PROJECT = Path(__file__).parents[1]
README = PROJECT / "README.md"
MANUAL = [README, *PROJECT.glob("docs/*.md")]
OTHER_PAGES = [PROJECT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")]
PAGES = {path: MarkdownIt().enable("table").parse(path.read_text()) for path in MANUAL + OTHER_PAGES}

# Where a command may start: a line, a prompt, a pipe, a substitution, or after a program that runs another.
CALL = re.compile(r"(?:^ *|\$ |[|:(] ?|&& |(?:sudo|ssh|srun|RUN) (?:\S+ )*?)cudafix((?: .*)?)$", re.M)
PLACEHOLDER = re.compile(r"^\[|\.\.\.|^(?:[A-Z]|DIR|FILE|FORM|ID|LIBRARY|NAME|PATH|RUN|SPEC|WORD)$")
# These need a real process, driver, package index, Caffe tree or Windows machine; other tests run them.
ONLY_PARSED = re.compile(r"^(verify|watch)|--pid|--resolve|--caffe|powershell|\.dll|\.exe")


def inline_tokens(page):
    return [child for token in PAGES[page] for child in token.children or ()]


def calls_in(text):
    for found in CALL.finditer(text.replace("\\\n", "")):
        lexer = shlex.shlex(re.sub(r'\)".*| \d?>.*', "", found[1]), posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.escape = True, ""
        words = [*lexer, "|"]
        end = next(number for number, word in enumerate(words) if word in ("|", "||", "&&", ";", ")"))
        if "[" in found[1].replace("[and", "").replace("[cuda", ""):  # a synopsis, whose choices stand between bars
            words, end = found[1].split(), None
        else:
            yield from calls_in(" | " + found[1].partition(" | ")[2])
        yield tuple(words[:end])


def examples():
    texts = [help_of(name).partition("Example:")[2] for name in ("", *COMMANDS)]
    for page in PAGES:
        texts += [token.content for token in PAGES[page] if token.type == "fence" and token.info != "text"]
        texts += [token.content for token in inline_tokens(page) if token.type == "code_inline"]
    found = {words for text in texts for words in calls_in(text)}
    return sorted(("check", *words) if not words or is_flag_of_check(words[0]) else words for words in found)


def is_flag_of_check(word):
    return word.startswith("-") and word not in ("--help", "--version", "--completion")


def help_of(name):
    return load_command(name).help if name else main.cudafix.__doc__


def flags_of(name):
    return {flag for parameter in load_command(name).params for flag in parameter.opts} | {"--help"}


def is_complete(words):
    """A synopsis is not, nor is a command that a sentence merely names."""
    needs_more = words[0] in ("apply", "diff", "explain", "fleet", "install", "remove", "use", "why")
    return not any(map(PLACEHOLDER.search, words)) and (len(words) > 1 or not needs_more)


def parse(words):
    name, *rest = words
    assert name in COMMANDS
    if not is_complete(words):
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(rest))) <= flags_of(name)
        return
    values = load_command(name).make_context(name, rest).params
    require_known_faults(Selection(only=(*(values.get("only") or ()), *(values.get("ignore") or ()))))


EXAMPLES = sorted(set(examples()))
OF_COMMANDS = [words for words in EXAMPLES if not words[0].startswith("-")]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A broken machine, in a folder that holds the files which the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    machine = LinuxMachine(folder / "rootfs")
    machine.gpu()
    machine.driver()
    libraries = machine.toolkit("11.2.152", cudnn="8.1.1")
    machine.venv()
    machine.tensorflow()
    machine.place("/llama-server", program())
    machine.folder("/home/user")
    machine.variables["HOME"] = "/home/user"
    machine.write("/home/user/caffe/Makefile", caffe_trees.MAKEFILE)
    machine.write("/home/user/caffe/Makefile.config", caffe_trees.WORKING)
    machine.write("/home/user/caffe/include/caffe/caffe.hpp", "")
    machine.run("snapshot", "-o", folder / "works.json")
    machine.remove(f"{libraries}/libcudnn.so.8")
    machine.run("snapshot", "-o", folder / "broken.json")
    machine.run("plan", "--out", folder / "fix.json")
    (folder / "snapshots").mkdir()
    for name in ("snapshot.json", "pc.json", "snapshots/gpu1.json"):
        shutil.copy(folder / "broken.json", folder / name)
    (folder / "requirements.txt").write_text("torch==2.5.1\n")
    for name in ("report.txt", "error.log"):
        (folder / name).write_text("ImportError: libcudnn.so.8: cannot open shared object file")
    return machine


def on(machine, words):
    """The example, turned on the test machine. Whatever would change it is a dry run."""
    flags, words = flags_of(words[0]), [word.replace("{}", "gpu1").replace("~/", "/home/user/") for word in words]
    if "--from" in words:
        return ["snapshot.json" if word == "-" else word for word in words]
    if "--root" in flags and "--os" not in words and (words[0] != "explain" or "--here" in words):
        for flag in {"--root", "--python"}.intersection(words):  # the test machine's take their place
            place = words.index(flag)
            del words[place : place + 2]
        words += machine.arguments() if "--python" in flags and "--all" not in words else ["--root", machine.root]
        if "--dry-run" in flags and "--gpu" in words:  # only a cluster installs for other GPUs than its own
            words.append("--env=SLURM_CONF=/etc/slurm.conf")
    return [*words, "--dry-run"] if "--dry-run" in flags else words


def test_the_examples_are_found():
    assert {words[0] for words in OF_COMMANDS if is_complete(words)} == set(COMMANDS)
    for name in COMMANDS:
        assert any(words[:1] == (name,) for words in calls_in(help_of(name).partition("Example:")[2])), name
    line = "ssh gpu7 cudafix snapshot -o - | cudafix check --only 'a b' > out  # why"
    assert set(calls_in(line)) == {("snapshot", "-o", "-"), ("check", "--only", "a b")}


@pytest.mark.parametrize("text", ["check --strictly", "plan --format pdf", "mend", "undo [RUN] [--force]"])
def test_a_wrong_example_is_caught(text):
    with pytest.raises(Exception, match=r"strictly|pdf|mend|force"):
        parse(text.split())


@pytest.mark.parametrize("words", EXAMPLES, ids=" ".join)
def test_an_example_works(words, desk, monkeypatch):
    if words not in OF_COMMANDS:
        assert cudafix(*words).status == 0
        return
    parse(words)
    if is_complete(words) and not ONLY_PARSED.search(" ".join(words)):
        monkeypatch.chdir(desk.root.parent)
        result = cudafix(*on(desk, words))
        assert result.status in (0, 1) and result.words, result.words


def anchors_of(page):
    tokens = PAGES[page]
    titles = (tokens[number + 1].content for number, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = (token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens(page))
    for link in (link for link in links if link and "://" not in link):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link
    assert page == README or f"({page.relative_to(PROJECT)})" in README.read_text(), "unlisted"


@pytest.mark.parametrize("page", sorted(MANUAL), ids=lambda page: page.name)
def test_the_manual_cites_no_source_file(page):
    shown = re.sub(r"<!--.*?-->", "", page.read_text())
    assert not re.findall(r"\btests/\S*|\b(?:cudafix|compat_matrix|scripts)/\S*\.py", shown)
