"""Text for a terminal. Whatever is put on a page stays text: it cannot move the cursor, change colour or be markup.

A page does its own wrapping, because rich's would break a path or a command that the user must be able to copy.
"""

import re
import textwrap
from collections.abc import Callable, Sequence

from msgspec import Struct, field

from cudafix.model.patterns import regex
from cudafix.model.secrets import redact

_CONTROLS = regex("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WINDOWS_FOLDERS = regex(r"\b[A-Za-z]:\\(?:[^\\:,;]{1,40}\\)+")  # their names have spaces
_QUOTED = regex("`[^`]+`")
# It starts with a program and its quotes are paired, unlike what stands between two of a linker's `names'.
_COMMAND = regex(r"""`[\w./~=-]+ (?:[^`'"]|'[^`']*'|"[^`"]*")+`""")
# What an eval's "$(...)" holds is words too.
_SHELL_WORD = regex(r"""(?:(?<=eval )"\$\(|\)"|'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")
_FLAG = regex(r"--?[\w-]+")
_HANGING = " " * 4
_UNBREAKABLE_SPACE = "\0"  # only while wrapping; `printable` leaves none in the text
_NARROWEST = 20

_STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "info": "cyan",
    "good": "green",
    "strong": "bold",
    "faint": "dim",
    "command": "cyan",
}
_MARKS = {"error": "✗", "warning": "!", "info": "i", "good": "✓"}
_ASCII_MARKS = {"error": "x", "warning": "!", "info": "i", "good": "+"}


def printable(text: str) -> str:
    """Return the text with escapes in place of control characters, and of bytes that are not UTF-8."""
    return _CONTROLS.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    character = found[0]
    if character == "\n":
        return "\\n"
    if character == "\t":
        return "\\t"
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # Python's stand-in for a byte that it could not decode
        code -= 0xDC00
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}"


def _continued(words: list[str], width: int) -> list[str]:
    """Return a command's words as lines, each but the last ending in a backslash."""
    lines = words[:1]
    for word in words[1:]:
        if len(f"{lines[-1]} {word} \\") <= width:
            lines[-1] += f" {word}"
        else:
            lines[-1] += " \\"
            lines.append(_HANGING + word)
    return lines


class Page(Struct):
    """Lines of output, wrapped, coloured and redacted as they are added."""

    width: int = 80
    colour: bool = False
    unicode: bool = True
    home: str = ""  # shown as ~ in prose, and never in commands
    for_windows: bool = False  # commands are PowerShell's, and root is an administrator
    secrets: Sequence[str] = ()  # values to hide, beside those that `redact` recognises
    complete: Callable[[str], str] = str  # gives the commands that prose quotes the flags that chose the machine
    lines: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.lines).strip("\n")

    @property
    def root_name(self) -> str:
        return "administrator" if self.for_windows else "root"

    def mark(self, kind: str) -> str:
        """Return the symbol for "error", "warning", "info" or "good"."""
        return _MARKS[kind] if self.unicode else _ASCII_MARKS[kind]

    def gap(self) -> None:
        """Add an empty line, unless there is one already."""
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def prose(self, text: str, indent: int = 0, *, lead: str = "", style: str = "", lead_style: str = "") -> None:
        """Add a wrapped paragraph. `lead`, such as a mark or a label, stands in the first line's indent."""
        first, *rest = self._wrap(text, self.width - indent)
        padding = " " * (indent - len(lead))
        self.lines.append(self._styled(lead, lead_style) + padding + self._styled(first, style))
        for line in rest:
            self.lines.append(" " * indent + self._styled(line, style))

    def good(self, text: str) -> None:
        """Add a paragraph after a tick."""
        self.prose(text, 2, lead=self.mark("good"), lead_style="good")

    def heading(self, lead: str, lead_style: str, text: str, aside: str, indent: int) -> None:
        """Add a bold paragraph, with a faint `aside` at the right margin."""
        self.prose(text, indent, lead=lead, style="strong", lead_style=lead_style)
        if not aside:
            return
        last_line = self._wrap(text, self.width - indent)[-1]
        room = self.width - indent - len(last_line) - len(aside)
        if room >= 2:
            self.lines[-1] += " " * room + self._styled(aside, "faint")
        else:
            self.lines.append(" " * (self.width - len(aside)) + self._styled(aside, "faint"))

    def verbatim(self, text: str, indent: int = 0, style: str = "") -> None:
        """Add a line that is not wrapped, such as one of a file or of a tool's output. Its tabs become spaces."""
        text = printable(redact(text, self.secrets).expandtabs(4))
        self.lines.append(" " * indent + self._styled(text, style))

    def marked(self, lead: str, lead_style: str, text: str, style: str = "") -> None:
        """Add a line that is not wrapped, after a mark."""
        self.verbatim(text, 1, style)
        self.lines[-1] = self._styled(lead, lead_style) + self.lines[-1]

    def exact(self, text: str, indent: int) -> None:
        """Add a line of a command. Redact its words before quoting them: hiding part of a quoted line may break it."""
        self.lines.append(" " * indent + self._styled(printable(text), "command"))

    def command(self, words: list[str], indent: int) -> None:
        """Add a command of quoted words after a prompt, broken with backslashes so that it can still be pasted."""
        first, *rest = words
        self._exact_lines(_continued([f"$ {first}", *rest], self.width - indent), indent)

    def command_line(self, command: str, indent: int) -> None:
        """Add a command that is quoted already, broken in the same way."""
        self._exact_lines(self._command_lines(command, self.width - indent), indent)

    def _exact_lines(self, lines: list[str], indent: int) -> None:
        for line in lines:
            text = line.lstrip(" ")
            self.exact(text, indent + len(line) - len(text))

    def _command_lines(self, command: str, width: int) -> list[str]:
        """Break a command between its words. On Windows it stays whole: cmd and PowerShell continue lines apart."""
        if self.for_windows or len(command) <= width:
            return [command]
        words: list[str] = []
        for word in _SHELL_WORD.findall(command):
            follows_a_flag = words and _FLAG.fullmatch(words[-1]) and not word.startswith("-")
            if follows_a_flag and len(f"{_HANGING}{words[-1]} {word} \\") <= width:
                words[-1] += f" {word}"
            else:
                words.append(word)
        return _continued(words, width)

    def _wrap(self, text: str, width: int) -> list[str]:
        """Break text into lines, but never inside a path, nor so that a quoted command cannot be pasted."""
        width = max(width, _NARROWEST)

        def kept_whole(found: re.Match[str]) -> str:
            return found[0].replace(" ", _UNBREAKABLE_SPACE)

        def kept_whole_unless_prose(found: re.Match[str]) -> str:
            return kept_whole(found) if len(found[0]) < width - 2 or _COMMAND.fullmatch(found[0]) else found[0]

        text = printable(self.with_tilde(redact(self.complete(text), self.secrets)))
        text = _WINDOWS_FOLDERS.sub(kept_whole, text)
        text = _QUOTED.sub(kept_whole_unless_prose, text)
        lines = []
        for wrapped in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
            line = wrapped.replace(_UNBREAKABLE_SPACE, " ")
            lines += self._command_lines(line, width) if _COMMAND.search(line) else [line]
        return lines or [""]

    def with_tilde(self, text: str) -> str:
        """Write the home folder as ~, except in a sentence with a command, where quotes would keep it from working."""
        if len(self.home) <= 1 or "`" in text:
            return text
        return re.sub(rf"(?<![\w/.-]){re.escape(self.home)}(?=/)", "~", text)

    def _styled(self, text: str, style: str) -> str:
        if not (self.colour and style):
            return text
        from rich.style import Style

        return Style.parse(_STYLES[style]).render(text)
