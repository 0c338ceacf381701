"""Read NVIDIA's specifications for the Container Device Interface, and find the host paths in them that are gone."""

from collections.abc import Iterator
from typing import Any

import msgspec

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.hardware import ContainerHost
from cudafix.model.patterns import regex

# Where two specifications define one device, the engine takes the later folder's.
_STATIC, _DYNAMIC = "/etc/cdi", ("/run/cdi", "/var/run/cdi")
_KIND = "nvidia.com/gpu"
_ANY_PATH = regex(r"""[pP]ath["']?\s*:\s*["']?(/[^\s\0"',}]*)""")
_LIBCUDA = regex(r"/libcuda\.so\.(\d{3}\.[\d.]*\d)")


def probe_cdi(host: Host, hosts: ContainerHost) -> None:
    """Record the driver version that each specification in use was generated for, and the paths that each misses."""
    texts = {path: host.text(path) for path in _spec_files(host)}
    # Parsing YAML is slow, and there is no need while every path in the text exists.
    if any(_is_gone(host, path) for text in texts.values() for path in set(_ANY_PATH.findall(text))):
        parsed = {path: _parse(path, text) for path, text in texts.items()}
        specs = {path: spec for path, spec in parsed.items() if spec and spec.get("kind") == _KIND}
        hosts.cdi_unparsed = tuple(path for path, spec in parsed.items() if not spec and _KIND in texts[path])
        for path, spec in specs.items():
            if _is_overridden(path, specs):
                del texts[path]
                continue
            gone = tuple(needed for needed in dict.fromkeys(_host_paths(spec)) if _is_gone(host, needed))
            if gone:
                hosts.cdi_missing[path] = gone
    for path, text in texts.items():
        found = _LIBCUDA.search(text)
        if found:
            hosts.cdi_specs[path] = found[1]


def _spec_files(host: Host) -> list[str]:
    """List the specifications, each once: /var/run is usually a symlink to /run."""
    paths: dict[str, str] = {}
    for folder in (_STATIC, *_DYNAMIC):
        for name in host.names(folder):
            if name.endswith((".yaml", ".json")):
                paths.setdefault(f"{host.real(folder)}/{name}", f"{folder}/{name}")
    return list(paths.values())


def _is_gone(host: Host, path: str) -> bool:
    try:
        return host.files.stat(path) is None
    except Unknown:
        return False


def _parse(path: str, text: str) -> dict[str, Any]:
    """Return a specification, which is empty if the file cannot be parsed."""
    import yaml

    try:
        spec = msgspec.json.decode(text) if path.endswith(".json") else yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, msgspec.DecodeError, ValueError, RecursionError):
        return {}
    return spec if isinstance(spec, dict) else {}


def _is_overridden(path: str, specs: dict[str, dict[str, Any]]) -> bool:
    """Tell whether a later folder defines every device of this specification anew."""
    if not path.startswith(_STATIC):
        return False
    later: set[str] = set()
    for other, spec in specs.items():
        if other.startswith(_DYNAMIC):
            later |= _device_names(spec)
    names = _device_names(specs[path])
    return bool(names) and names <= later


def _device_names(spec: dict[str, Any]) -> set[str]:
    return {str(device["name"]) for device in _items(spec, "devices") if isinstance(device.get("name"), str | int)}


def _host_paths(spec: dict[str, Any]) -> Iterator[str]:
    """Yield what must exist on the host for a container to start: mounts, hooks and device nodes."""
    for owner in (spec, *_items(spec, "devices")):
        edits = owner.get("containerEdits")
        paths = [mount.get("hostPath") for mount in _items(edits, "mounts")]
        paths += [hook.get("path") for hook in _items(edits, "hooks")]
        for node in _items(edits, "deviceNodes"):
            if not (node.get("type") and node.get("major")):  # with both, the engine makes the node itself
                paths.append(node.get("hostPath") or node.get("path"))
        yield from (path for path in paths if isinstance(path, str) and path.startswith("/") and "\0" not in path)


def _items(mapping: object, key: str) -> list[dict[str, Any]]:
    """Return the mappings that are listed under a key, and pass over anything of another shape."""
    listed = mapping.get(key) if isinstance(mapping, dict) else None
    if not isinstance(listed, list):
        return []
    return [item for item in listed if isinstance(item, dict)]
