"""Read the driver's messages in the kernel log since it was last loaded."""

import os
import re
import shutil
from contextlib import suppress

from cudafix.host import children
from cudafix.host.machine import STANDARD_PATH, Host
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, known, unknown
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Symptom
from cudafix.probes.hardware.reading import entry_of, tail

_FILES = ("/var/log/kern.log", "/var/log/messages", "/var/log/syslog", "/var/log/dmesg")
_MOST_BYTES, _MOST_RECORDS, _MOST_OF_A_KIND = 1 << 21, 50_000, 16
_WORDS = ("NVRM", "nvidia", "module", "suspend exit")  # far quicker to look for than the pattern
_START = regex(
    r"NVRM: |PM: |\bnvidia(?:[-_]\w+)?(?: [\da-f:.]+)?: |Lockdown: |Loading of |(Failed to|could not) insert "
)
# What follows on the lines after these belongs to the same message.
_GOES_ON = regex(r"NVRM: (The NVIDIA (?!probe)|This PCI I/O region)")
# Newer drivers load it without a word. The kernel still remarks on each load of the closed one.
_UVM_LOADS = regex(r"nvidia.uvm: (Loaded|module uses symbols)")
_PRIVATE = regex(r",? ?\b(pid|name)=[^,]*|GPU-[\da-f-]{36}")
_KINDS = {
    "fell-off-bus": r"Xid \(.*\): 79\b|fallen off the bus",
    "xid": r"Xid \(.*\): \d+",
    "open-module-required": r"requires use of the NVIDIA open",
    "closed-module-required": r"not supported by open|not include the required GPU",
    "legacy-gpu": r"\d+\.xx Legacy drivers",
    "unknown-gpu": r"not supported by the (NVIDIA )?\d+\.[\d.]+",
    "bad-address-space": r"PCI I/O region assigned to your NVIDIA device is invalid",
    "firmware-missing": r"firmware load for nvidia/\S+ failed|failed to load nvidia/",
    "init-failed": r"RmInitAdapter|WPR2 already up",
    "api-mismatch": r"API mismatch",
    "signature-rejected": r"unsigned module loading is restricted|^Loading of .*module.* is rejected"
    r"|insert (module )?'nvidia[\w-]*': (Key was rejected|Required key)",
    "uvm-failed": r"^nvidia.uvm: (Unknown symbol|disagrees about|version magic)",
    "wrong-kernel": r"^nvidia: (Unknown symbol|disagrees about|version magic)",
    "resumed": r"^PM: suspend exit",
}


def probe_kernel_log(host: Host, started: int, *, thorough: bool) -> tuple[Fact[str], list[Symptom]]:
    """Return which log was read, and its symptoms. `thorough` also asks journalctl, which can be slow."""
    origin, text = "the kernel's log", _ring_buffer() if host.live else ""
    for path in _FILES:
        entry = None if text else entry_of(host, path)
        if entry and entry.modified_ns // 10**9 >= started:  # else it is left from a logger that no longer runs
            with suppress(Unknown):
                origin, text = path, tail(host, path, _MOST_BYTES)
    if not text and host.live and thorough and (journalctl := shutil.which("journalctl", path=STANDARD_PATH)):
        command = [journalctl, "--dmesg", "--quiet", "--no-pager", "--output=cat", "--lines=5000"]
        origin, text = "the journal", children.run(command, seconds=2).output
    if text:
        return known(origin, origin), kernel_symptoms(text, origin)
    if host.live and os.geteuid() == 0:
        return unknown("the kernel's log is empty, or closed even to root, as in a container"), []
    if host.live:
        return unknown("the kernel's log needs root; `sudo dmesg | grep NVRM` reads it"), []
    return unknown("/var/log holds no kernel log that can be read"), []


def kernel_symptoms(text: str, origin: str) -> list[Symptom]:
    """Return the known kinds of message in a kernel log. Host and process names are left out."""
    distinct = dict.fromkeys(_PRIVATE.sub("", message[:400]) for message in _current_messages(text))
    by_kind: dict[str, list[str]] = {}
    for message in distinct:
        for kind, pattern in _KINDS.items():
            if re.search(pattern, message):
                by_kind.setdefault(kind, []).append(message.removesuffix(" Please"))
                break
    symptoms = []
    for kind, messages in by_kind.items():
        symptoms += [Symptom(kind=kind, text=message, origin=origin) for message in messages[-_MOST_OF_A_KIND:]]
    return symptoms


def _current_messages(text: str) -> list[str]:
    """Return the messages that still apply. A reboot or a fresh load of the module ends the troubles before it."""
    last_boot = max(0, text.rfind("Linux version "))
    messages: list[str] = []
    for line in text[last_boot:].splitlines():
        if not any(word in line for word in _WORDS):
            continue
        start = _START.search(line)
        if not start:
            continue
        message = line[start.start() :].strip()
        if message.startswith("NVRM: loading NVIDIA"):
            # The module announces itself after it has probed the cards, so what it said of those still stands.
            messages = list(filter(_GOES_ON.match, messages[-8:]))
        elif _UVM_LOADS.match(message):
            messages = [earlier for earlier in messages if not re.match(r"PM: |nvidia.uvm", earlier)]
        elif messages and _is_unfinished(messages[-1]) and message.startswith("NVRM: "):
            messages[-1] += " " + message.removeprefix("NVRM: ").strip()
        else:
            messages.append(message)
    return messages


def _is_unfinished(message: str) -> bool:
    """Whether a message continues on the next line of the log."""
    return bool(_GOES_ON.match(message)) and len(message) < 300 and not re.search(r"\.( |$)|BAR\d is", message)


def _ring_buffer() -> str:
    """Return the text of /dev/kmsg, or nothing if only root may read it.

    Each read gives one record, such as "6,1042,5499014,-;text".
    """
    records = []
    with suppress(OSError), open(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as device:
        for _ in range(_MOST_RECORDS):
            with suppress(BrokenPipeError):  # that record was overwritten meanwhile
                if not (record := device.read(8192)):
                    break
                records.append(record.partition(b";")[2].partition(b"\n")[0])
    return b"\n".join(records).decode(errors="replace").replace("\\x0a", "\n")
