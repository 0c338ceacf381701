"""Find whether apt or dnf has NVIDIA's repository already. A second entry for it would break every update."""

import configparser
import re
from contextlib import suppress

from cudafix.actions.nvidia import AddRepository
from cudafix.actions.plan import Step
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown

_OFF = ("0", "no", "false", "off")
_CONTAINER_LOCATION = r"/libnvidia-container/|/stable/(deb|rpm)/\$(\(ARCH\)|basearch)"


def is_listed(step: Step, files: Files) -> bool:
    """Whether the step would add a repository that is there."""
    return isinstance(step.action, AddRepository) and any(is_on for _, is_on in entries_for(step.action, files))


def entries_for(action: AddRepository, files: Files) -> list[tuple[str, bool]]:
    """Return the file of each entry for a repository, on whatever server, and whether that entry is enabled."""
    return _apt_entries(re.escape(action.location), files) if action.uses_keyring else _dnf_entries(action, files)


def has_container_repository(files: Files) -> bool:
    """Whether the container toolkit's repository is enabled, in today's layout or in the one for each distribution."""
    for _, text in _texts(files, "/etc/yum.repos.d/*.repo", "/etc/zypp/repos.d/*.repo"):
        for section in sections_of(text):
            is_it = re.search(_CONTAINER_LOCATION, section.get("baseurl", ""))
            if is_it and section.get("enabled", "1").lower() not in _OFF:
                return True
    return any(is_on for _, is_on in _apt_entries(_CONTAINER_LOCATION, files))


def _dnf_entries(action: AddRepository, files: Files) -> list[tuple[str, bool]]:
    return [(path, section.get("enabled", "1").lower() not in _OFF) for path, section in dnf_sections(action, files)]


def dnf_sections(action: AddRepository, files: Files) -> list[tuple[str, configparser.SectionProxy]]:
    """Return each section of dnf's that lists a repository, with its file."""
    entries = []
    for path, text in _texts(files, "/etc/yum.repos.d/*.repo"):
        for section in sections_of(text):
            address = section.get("baseurl", "").replace("$basearch", action.processor)
            if section.name == f"cuda-{action.name}-{action.processor}" or action.location in address:
                entries.append((path, section))
    return entries


def _apt_entries(pattern: str, files: Files) -> list[tuple[str, bool]]:
    entries = []
    main = "/etc/apt/sources.list"
    for path, text in _texts(files, main, f"{main}.d/*.list", f"{main}.d/*.sources"):
        without_comments = re.sub(r"(?m)^#.*\n|#.*", "", text)
        for stanza in re.split(r"\n\s*\n", without_comments):
            if re.search(pattern, stanza):
                is_disabled = re.search(rf"^Enabled:\s*({'|'.join(_OFF)})", stanza, re.M | re.I)
                entries.append((path, not is_disabled))
    return entries


def sections_of(text: str) -> list[configparser.SectionProxy]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text.removeprefix("\ufeff"))
    except configparser.Error:
        return []
    return [parser[name] for name in parser.sections()]


def _texts(files: Files, *patterns: str) -> list[tuple[str, str]]:
    found = []
    for pattern in patterns:
        with suppress(Unknown):
            for path in files.glob(pattern):
                with suppress(Unknown):  # only root may read it; the step looks again as root
                    found.append((path, files.text(path) or ""))
    return found
