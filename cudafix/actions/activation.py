"""Write the marked block that cudafix keeps in an environment's activation scripts."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from cudafix.model import codec
from cudafix.model.activation import RECORD, VariableEdit

_DEACTIVATE = re.compile(r"^deactivate *\(\) *\{ *\n", re.M)


def with_edits(scripts: Mapping[str, str], edits: Sequence[VariableEdit]) -> dict[str, str]:
    """Return the scripts' texts with the edits in their blocks. `scripts` is the text at each of `activation_paths`."""
    activating: list[str] = []
    for edit in edits:
        activating += _activation_code(edit)
    deactivating = [_deactivation_code(edit.name) for edit in edits]

    activate_path, *deactivate_paths = scripts
    text = scripts[activate_path]
    function = _DEACTIVATE.search(text)  # a venv has this function where conda has a second script
    if function:
        text = _with_block(text, " undo", deactivating, at=function.end())
    edited = {activate_path: _with_block(text, "", activating)}
    for path in deactivate_paths:
        edited[path] = _with_block(scripts[path], " undo", deactivating)
    return edited


def without_blocks(text: str) -> str:
    """Return a script with its blocks emptied. The marks stay, and so the blocks keep their places."""
    return re.sub(r"(?ms)^(# >>> cudafix( undo)? >>>\n).*?^(?=# <<< cudafix)", r"\1", text)


def _with_block(text: str, label: str, lines: Sequence[str], at: int | None = None) -> str:
    """Add the lines that the block lacks, keeping those of earlier repairs. A new block goes at `at`, or at the end."""
    start, end = f"# >>> cudafix{label} >>>\n", f"# <<< cudafix{label} <<<\n"
    if start not in text or end not in text.partition(start)[2]:
        position = len(text) if at is None else at
        before, rest = text[:position], text[position:]
        if before and not before.endswith("\n"):
            before += "\n"
        text = before + start + end + rest
    before, _, rest = text.partition(start)
    block, _, rest = rest.partition(end)
    block += "".join(f"{line}\n" for line in dict.fromkeys(lines) if f"{line}\n" not in block)
    return before + start + block + end + rest


def _activation_code(edit: VariableEdit) -> Iterator[str]:
    """Yield POSIX shell code that makes an edit. It starts no program, and is safe under `set -eu`."""
    name = edit.name
    yield RECORD + codec.encode(edit)
    # Save the former value, unless an earlier edit or activation has.
    yield f'_CUDAFIX_{name}=${{_CUDAFIX_{name}-"${{{name}-}}"}}'
    if edit.value is not None:
        yield f"export {name}={shlex.quote(edit.value)}" if edit.value else f"unset {name}"
    # Take each entry out of the list, also one that is added below, so that it is there only once.
    for part in map(shlex.quote, (*edit.drop, *edit.prepend, *edit.append)):
        yield (
            f"_cudafix=:${{{name}-}}: _cudafix_part={part}\n"
            'while [ "$_cudafix" != "${_cudafix#*:"$_cudafix_part":}" ]; do\n'
            '    _cudafix=${_cudafix%%:"$_cudafix_part":*}:${_cudafix#*:"$_cudafix_part":}\n'
            "done\n"
            f'_cudafix=${{_cudafix#:}}; export {name}="${{_cudafix%:}}"; unset _cudafix _cudafix_part'
        )
    if edit.prepend:
        yield f'export {name}={shlex.quote(":".join(edit.prepend))}"${{{name}:+:${name}}}"'
    if edit.append:
        yield f'export {name}="${{{name}:+${name}:}}"{shlex.quote(":".join(edit.append))}'


def _deactivation_code(name: str) -> str:
    """Return shell code that gives an environment variable its saved value back."""
    saved = f"_CUDAFIX_{name}"
    return (
        f'if [ -n "${{{saved}+set}}" ]; then\n'
        f'    export {name}="${saved}"; [ -n "${name}" ] || unset {name}\n'
        f"    unset {saved}\n"
        "fi"
    )
