"""Make the commands that a sentence quotes, such as `cudafix repair`, about the machine that was asked about.

Rules and plans write them without flags. A sentence about some other place keeps them so by naming it, in one of
the phrases of `_ELSEWHERE`.
"""

import re
from functools import cached_property

from msgspec import Struct

from cudafix.cli.next_command import machine_options, quoted
from cudafix.model.patterns import regex
from cudafix.model.request import Request

# The command may follow sudo, stand in an eval, or begin a pipeline.
_QUOTED = regex(r'`(?P<start>(?:sudo |eval "\$\()?cudafix (?P<name>[a-z]+)(?P<rest> [^`|]*?)?)(?P<end>\)"| \|[^`]+)?`')
_ELSEWHERE = regex(r"(?i)\b(on that machine|in that environment|in the built image)\b")
_SENTENCE_END = regex(r"(?<=\.) (?=[A-Z`])")

_SUBJECT = frozenset({"--python", "--pid", "--app", "--caffe"})
_HARDWARE = frozenset({"--gpu", "--driver"})
_PLACE = frozenset({"--root", "--from", "--os"})
_LIVE = _SUBJECT | _HARDWARE | {"--root", "--env", "--matrix"}
# The flags that each command may be given. One that is not listed chooses no machine.
FLAGS = {
    **dict.fromkeys(("check", "why"), _LIVE | {"--from"}),
    **dict.fromkeys(("repair", "install", "use", "remove", "snapshot"), _LIVE),
    **dict.fromkeys(("undo", "history"), frozenset({"--root"})),
    "env": _LIVE - {"--root"},  # another system's variables must not get into this shell
    "plan": _LIVE | _PLACE,
    "verify": _SUBJECT | {"--env", "--matrix"},
}
# Without an argument, these are only being named.
_NEED_AN_ARGUMENT = ("why", "install", "use", "remove")
_CHANGING = ("repair", "install", "use", "remove")


class QuotedCommands(Struct, dict=True):
    """Completes the quoted commands in texts about one request."""

    request: Request

    def complete(self, text: str) -> str:
        """Give each command the request's flags, or say where to run one that cannot reach that machine from here."""
        if "cudafix " not in text:
            return text
        sentences = _SENTENCE_END.split(text)
        return " ".join(each if _ELSEWHERE.search(each) else _QUOTED.sub(self._completed, each) for each in sentences)

    def _completed(self, found: re.Match[str]) -> str:
        name, arguments = found["name"], (found["rest"] or "").split()
        if name not in FLAGS or "--help" in arguments or (name in _NEED_AN_ARGUMENT and not arguments):
            return found[0]
        options = [option for option in self._options if option[0] not in _settled_by(arguments)]
        flags = {flag for flag, _ in options}
        accepted = _accepted_by(name, arguments)
        if not self._can_reach(name, flags, accepted):
            return f"{found[0]} on that machine"
        added = quoted([word for option in options if option[0] in accepted for word in option])
        return f"`{found['start']} {added}{found['end'] or ''}`" if added else found[0]

    def _can_reach(self, name: str, flags: set[str], accepted: frozenset[str]) -> bool:
        if (flags & _PLACE) - accepted:
            return False
        if not flags & _HARDWARE:
            return True
        return name != "verify" and not (name in _CHANGING and self._is_for_other_hardware)

    @cached_property
    def _options(self) -> list[tuple[str, str]]:
        system = [("--os", self.request.os)] if self.request.os else []
        return [*system, *machine_options(self.request.without_secrets())]

    @cached_property
    def _is_for_other_hardware(self) -> bool:
        from cudafix.pipeline.stated import is_for_other_hardware

        return is_for_other_hardware(self.request)


def _settled_by(arguments: list[str]) -> set[str]:
    """Return the flags that a command's own arguments leave no room for."""
    settled = set(arguments)
    if settled & {"--python", "--pid", "--app", "--all"}:  # not --caffe: its pycaffe is for the chosen Python
        settled |= _SUBJECT
    if "--os" in settled:  # a machine that is only described
        settled |= _SUBJECT | _PLACE | {"--env"}
    return settled


def _accepted_by(name: str, arguments: list[str]) -> frozenset[str]:
    if "--all" in arguments:
        return FLAGS[name] - {"--from"}
    has_a_spec = bool(arguments) and not arguments[0].startswith("-")
    return FLAGS[name] if has_a_spec else FLAGS[name] - {"--os"}
