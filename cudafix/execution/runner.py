"""Run other programs for a step: as the right user, with a log, and beyond the reach of a dropped connection."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Literal, Protocol

from uv import find_uv_bin

from cudafix.actions.base import outside
from cudafix.execution.environments.tree import Tree, tree_of
from cudafix.execution.scratch import Scratch
from cudafix.host.children import Finished
from cudafix.host.machine import STANDARD_PATH, Host, host_at
from cudafix.host.portable import WINDOWS, read_at
from cudafix.model.errors import StepFailed, Unknown
from cudafix.model.secrets import redact, redact_arguments, secret_values

# "start" and "done" come with a step's title, and "detail" with a line of its tool's output. A "warning" stays.
# "percent" comes with a whole number, and tells how far the work of the last detail is.
Progress = Callable[[Literal["start", "detail", "percent", "warning", "done"], str], None]

_LAST_LINES = 6
_LONGEST_OUTPUT = 1 << 26
_NOGROUP = 65534
# The environment variables that say how to reach a package index.
INDEX_VARIABLES = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE"
    r"|(PIP|UV)_((EXTRA_|DEFAULT_|NO_)?INDEX(_URL)?|FIND_LINKS|CERT|TRUSTED_HOST|NATIVE_TLS|\w*(TIMEOUT|RETRIES))"
    r"|CONDA_(CHANNEL_ALIAS|SSL_VERIFY|OVERRIDE_\w+)|MAMBA_(CHANNEL_ALIAS|SSL_VERIFY)"
)
# What someone else's environment gets of root's environment variables. Not root's keys, caches or home.
_SHARED_VARIABLES = re.compile(rf"PATH|LD_LIBRARY_PATH|LC_ALL|LANGUAGE|NO_COLOR|{INDEX_VARIABLES.pattern}")


class OutputReader(Protocol):
    """Makes sense of one command's output."""

    def follow(self, output: str) -> None:
        """Report progress, given what the command has written since the last call."""

    def describe_failure(self, problem: str, output: str) -> str:
        """Return the message for a command that failed, given all its output."""


def quiet(kind: str, text: str) -> None:
    """A Progress that shows nothing."""


class CommandRunner:
    def __init__(self, root: str, progress: Progress = quiet, log: int | None = None) -> None:
        """`log` is a descriptor, open for reading and appending."""
        self.root, self.progress, self._log = root, progress, log
        self.remarks: list[str] = []
        self.keeps_downloads = False
        self._scratch = Scratch(root)
        self._temporary: dict[str, str] = {}

    def __enter__(self) -> "CommandRunner":
        if self._log is not None:
            _set_log_lock(self._log, True)
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.release(delete=not self.keeps_downloads)
        if self._log is not None:
            _set_log_lock(self._log, False)  # a service that a package started may keep the log open for good
            os.close(self._log)

    def host(self) -> Host:
        """Return a new view of the system, since steps change its files."""
        return host_at(self.root)

    def scratch(self, owner_of: str = "") -> str:
        """Return a new folder for downloads, as the system sees it. It is deleted when the run ends."""
        return self._scratch.new_folder(None if WINDOWS else self._owner(owner_of))

    def tree(self, place: str) -> AbstractContextManager[Tree]:
        """Open an environment's files, as the user whom its package manager runs as."""
        try:
            self.host().files.stat(self.host().absolute(place))  # which, unlike the tree, gives up on a dead mount
        except Unknown as error:
            raise OSError(errno.EIO, str(error)) from None
        return tree_of(self.root, None if WINDOWS else self._owner(place))

    def real_place(self, place: str) -> str:
        with self.tree(place) as tree:
            return tree.real_folder(place)

    def log_text(self) -> str:
        return "" if self._log is None else _text(read_at(self._log, _LONGEST_OUTPUT, 0))

    def free_bytes(self, folder: str) -> int:
        return shutil.disk_usage(outside(self.root, self._nearest_existing(folder))).free

    def capture(
        self, command: Sequence[str], *, owner_of: str = "", variables: Mapping[str, str] | None = None
    ) -> Finished:
        """Run a command that changes nothing inside the system, and return its output. Ctrl-C ends it."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            child = self._start(self._inside(command, owner_of), owner_of, variables, output.fileno(), errors.fileno())
            try:
                self._follow(child, errors.fileno(), 0)
            finally:
                child.kill()
                child.wait()
            stdout = _text(read_at(output.fileno(), _LONGEST_OUTPUT, 0))
            stderr = _text(read_at(errors.fileno(), _LONGEST_OUTPUT, 0))
        self._write_log(f"$ {shlex.join(redact_arguments(command))}\n{stderr}")
        problem = f"exited with status {child.returncode}" if child.returncode else ""
        return Finished(child.returncode, stdout, problem, stderr)

    def run(
        self,
        command: Sequence[str],
        *,
        owner_of: str = "",
        variables: Mapping[str, str] | None = None,
        from_outside: bool = False,
        may_interrupt: bool = False,
        reader: OutputReader | None = None,
    ) -> None:
        """Run a command of a step, with its output in the log. If it fails, raise StepFailed with its last lines.

        The tool has a session of its own and writes to a file, so it finishes even if the terminal or cudafix goes.
        Ctrl-C waits for it too, unless it only downloads or builds. `reader` replaces what is shown of its output.
        """
        if self._log is None:
            raise StepFailed("nothing may be changed outside a run")
        self._write_log(f"$ {shlex.join(redact_arguments(command))}\n")
        start = os.fstat(self._log).st_size
        full = list(command) if from_outside else self._inside(command, owner_of)
        child = self._start(full, owner_of, variables, self._log, self._log)
        try:
            self._follow(child, self._log, start, reader)
        except BaseException:  # Ctrl-C as a rule. Nothing may be rolled back under a running installer
            if may_interrupt:
                _terminate(child)
            self.progress("detail", f"Waiting for {os.path.basename(command[0])}, which must not be cut off")
            while child.returncode is None:
                with suppress(KeyboardInterrupt):
                    child.wait()
            raise
        finally:
            if child.returncode is not None:
                _redact_from(self._log, start)
        if not child.returncode:
            return
        problem = f"exited with status {child.returncode}"
        if reader:
            raise StepFailed(reader.describe_failure(problem, _text(read_at(self._log, _LONGEST_OUTPUT, start))))
        raise failure(command, problem, _tail(self._log, start))

    def search_path(self, place: str) -> str:
        """Return the PATH that an environment's programs get."""
        return self._inherited_variables(place)["PATH"]

    def _inside(self, command: Sequence[str], owner_of: str) -> list[str]:
        if self.root == "/" and command[0] == "uv" and not shutil.which("uv"):
            return [find_uv_bin(), *command[1:]]  # the one that comes with cudafix
        if self.root == "/":
            return list(command)
        owner = self._owner(owner_of)
        as_owner = [f"--userspec={owner[0]}:{owner[1]}"] if owner else []
        return ["chroot", *as_owner, self.root, *command]

    def _start(
        self, command: list[str], owner_of: str, extra: Mapping[str, str] | None, output: int, errors: int
    ) -> "subprocess.Popen[bytes]":
        own = self._cleanup_variables(owner_of)
        if sys.platform == "win32":
            from cudafix.execution.windows.runner import start

            return start(command, {**own, **(extra or {})}, output, errors)
        import pwd

        variables = self._inherited_variables(owner_of)
        owner = self._owner(owner_of)
        groups = []
        if owner:
            variables = {name: value for name, value in variables.items() if _SHARED_VARIABLES.fullmatch(name)}
            try:
                user = pwd.getpwuid(owner[0])
            except KeyError:  # a bare number, as in a container. pip needs some HOME, and uv a cache or none
                variables |= {"HOME": "/nonexistent", "UV_NO_CACHE": "1"}
            else:
                variables |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
                groups = os.getgrouplist(user.pw_name, user.pw_gid)
        switch = owner if self.root == "/" else None  # under --root, chroot changes the user
        try:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**variables, **own, **(extra or {})},
                cwd="/",  # `python -m pip` would import from the working folder
                start_new_session=True,
                user=switch[0] if switch else None,
                group=switch[1] if switch else None,
                extra_groups=groups if switch else None,
                umask=0o022 if os.geteuid() == 0 else -1,
            )
        except OSError as error:
            raise StepFailed(f"{command[0]} could not be started: {error.strerror}") from None

    def _inherited_variables(self, place: str) -> dict[str, str]:
        """Return the environment variables for the package manager of `place`, or with none for a system tool."""
        # The user's proxies and index settings apply; a broken loader path or another Python's settings must not.
        # Nor UV_TORCH_BACKEND, which would override the index of the build that was chosen.
        unwanted = ["LD_PRELOAD", "PYTHONHOME", "UV_TORCH_BACKEND"]
        if not place:
            unwanted += ["LD_LIBRARY_PATH", "PYTHONPATH"]
        variables = {name: value for name, value in os.environ.items() if name not in unwanted}
        folders = [STANDARD_PATH, *self._condabin(place)]
        if place and self.root == "/":
            folders.insert(0, os.environ.get("PATH", ""))
        return variables | {"PATH": ":".join(folders).strip(":"), "LC_ALL": "C.UTF-8", "LANGUAGE": "", "NO_COLOR": "1"}

    def _cleanup_variables(self, place: str) -> dict[str, str]:
        """Keep an environment's package manager from leaving files behind, even if it is killed."""
        if not place:
            return {}
        if place not in self._temporary:
            self._temporary[place] = self.scratch(place)
        return {"TMPDIR": self._temporary[place], "PYTHONDONTWRITEBYTECODE": "1"}

    def _condabin(self, prefix: str) -> list[str]:
        """Return conda's own folder, if any, which sudo drops from PATH. Root must not run somebody else's conda."""
        folder = f"{re.sub(r'/envs/[^/]+$', '', prefix)}/condabin"
        is_there = prefix.startswith("/") and self.host().exists(folder)
        return [folder] if is_there and self._owner(folder) in (None, self._owner(prefix)) else []

    def _follow(
        self, child: "subprocess.Popen[bytes]", written: int, start: int, reader: OutputReader | None = None
    ) -> None:
        """Wait for a child, and report the last line that it has written as progress."""
        shown = ""
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.3)
            if reader:
                end = os.fstat(written).st_size
                reader.follow(_text(read_at(written, end - start, start)))
                start = end
                continue
            lines = _tail(written, start).splitlines()
            last = lines[-1] if lines else ""
            if last != shown:
                shown = last
                self.progress("detail", last)

    def _owner(self, path: str) -> tuple[int, int] | None:
        """Return the uid and gid that a path's programs run as, or None to run them as this process's user.

        Root runs someone's environment as them, since they may have changed its files.
        """
        entry = self.host().files.stat(self._nearest_existing(path)) if path and os.geteuid() == 0 else None
        if not entry or entry.uid == 0:
            return None
        # After `chown -R someone`, the group is still root's, which their programs must not get.
        return entry.uid, entry.gid or self._group_of(entry.uid)

    def _group_of(self, uid: int) -> int:
        listed = re.search(rf"^[^:]*:[^:]*:{uid}:(\d+):", self.host().text("/etc/passwd"), re.M)
        return int(listed[1]) if listed else _NOGROUP

    def _nearest_existing(self, path: str) -> str:
        host = self.host()
        path = host.absolute(path) if WINDOWS else path
        while not host.exists(path) and path != os.path.dirname(path):
            path = os.path.dirname(path) or "/"
        return host.real(path)

    def _write_log(self, text: str) -> None:
        if self._log is not None:
            os.write(self._log, os.fsencode(_redacted(text)))


def failure(command: Sequence[str], problem: str, output: str) -> StepFailed:
    """Return the error for a failed command, with the last lines of its output."""
    lines = [line.rstrip()[:400] for line in _redacted(output).splitlines() if line.strip()]
    return StepFailed("\n".join([f"{_program_name(command)} {problem}", *lines[-_LAST_LINES:]]))


def _terminate(child: "subprocess.Popen[bytes]") -> None:
    """End a program with all that it started, such as a build's compilers."""
    if sys.platform == "win32":
        child.terminate()
    else:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)  # it leads a session of its own


def _program_name(command: Sequence[str]) -> str:
    if "pip" in command[:3] and command[0] != "uv":  # python -m pip
        return "pip"
    program = next(word for word in command if word != "env" and "=" not in word)  # env NAME=VALUE conda
    return os.path.basename(program)


def redact_log(log: int) -> None:
    """Take the secrets out of a log that a killed run could not clean, and close it."""
    try:
        _redact_from(log, 0)
    finally:
        os.close(log)


def _redact_from(log: int, start: int) -> None:
    """Take the secrets out of the log from an offset on. A program writes straight to it, and may print a token."""
    output = read_at(log, os.fstat(log).st_size - start, start).decode(errors="surrogateescape")
    clean = _redacted(output)
    if clean != output:
        os.ftruncate(log, start)
        os.write(log, clean.encode(errors="surrogateescape"))


def _redacted(text: str) -> str:
    return redact(text, secret_values(os.environ))


def _set_log_lock(log: int, is_held: bool) -> None:
    """Lock or unlock the log. Every program inherits it as its stdout, so the lock outlives a killed cudafix."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)


def _text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n") if WINDOWS else os.fsdecode(output)


def _tail(descriptor: int, start: int) -> str:
    end = os.fstat(descriptor).st_size
    return _text(read_at(descriptor, 1 << 13, max(start, end - (1 << 13)))).strip()
