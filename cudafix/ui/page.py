"""Text for a terminal. Whatever is put on a page stays text: it cannot move the cursor, change colour or be markup.

A page does its own wrapping, because rich's would break a path or a command that the user must be able to copy.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from cudafix.model.patterns import regex
from cudafix.model.secrets import redact

_CONTROLS = regex("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WINDOWS_FOLDERS = regex(r"\b[A-Za-z]:\\(?:[^\\:,;]{1,40}\\)+")  # their names have spaces
_COMMAND = regex("`[^`]+`")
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


@dataclass
class Page:
    """Lines of output, wrapped, coloured and redacted as they are added."""

    width: int = 80
    colour: bool = False
    unicode: bool = True
    home: str = ""  # shown as ~ in prose, and never in commands
    for_windows: bool = False  # commands are PowerShell's, and root is an administrator
    secrets: Sequence[str] = ()  # values to hide, beside those that `redact` recognises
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
        """Add a command of quoted words, broken with backslashes so that its lines can still be pasted."""
        line, margin = "$", indent
        for word in words:
            fits = margin + len(f"{line} {word} \\") <= self.width
            if fits or len(line) <= 1:
                line += f" {word}"
            else:
                self.exact(f"{line} \\", margin)
                line, margin = word, indent + 4
        self.exact(line, margin)

    def _wrap(self, text: str, width: int) -> list[str]:
        """Break text into lines, but never inside a path, nor inside a command that fits on one line."""
        width = max(width, _NARROWEST)

        def kept_whole(found: re.Match[str]) -> str:
            return found[0].replace(" ", _UNBREAKABLE_SPACE)

        def kept_whole_if_it_fits(found: re.Match[str]) -> str:
            return kept_whole(found) if len(found[0]) < width - 2 else found[0]

        text = printable(self.with_tilde(redact(text, self.secrets)))
        text = _WINDOWS_FOLDERS.sub(kept_whole, text)
        text = _COMMAND.sub(kept_whole_if_it_fits, text)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        return [line.replace(_UNBREAKABLE_SPACE, " ") for line in lines] or [""]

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
