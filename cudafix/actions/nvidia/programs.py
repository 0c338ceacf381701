"""The archives' steps as programs for sh and PowerShell, which exports and --offline show. cudafix never runs them."""

import re

from cudafix.actions.base import Command
from cudafix.model.powershell import literal

# Archives' names are known only from the manifest, so the commands for a person have to read it too.
LIST = """\
import json, re, sys
_, path, names, platform, variant = sys.argv
parts = [part.get(platform, {}) for name, part in json.load(open(path)).items() if re.fullmatch(names, name)]
builds = [part.get(variant, part) for part in parts]
[print(build["sha256"], build["relative_path"]) for build in builds if "sha256" in build]"""
DOWNLOAD = """\
set -eu
mkdir -p "$1"; cd "$1"
curl -fsSL --retry 4 -O "$2$3"
list=$(python3 -c "$4" "$3" "$5" "$6" "$7")
[ -n "$list" ] || { echo "$3 has no archives for $6" >&2; exit 1; }
printf "%s\\n" "$list" | while read -r sum path; do
    printf "%s  %s\\n" "$sum" "${path##*/}" | sha256sum -c --status 2>/dev/null && continue
    curl -fsSL --retry 4 -O "$2$path"
    printf "%s  %s\\n" "$sum" "${path##*/}" | sha256sum -c --quiet
done"""
UNPACK = """\
set -eu
list=$(python3 -c "$4" "$1/$3" "$5" "$6" "$7")
[ -n "$list" ] || { echo "$3 has no archives for $6" >&2; exit 1; }
mkdir -p "$2"
printf "%s\\n" "$list" | while read -r sum path; do
    (cd "$1"; printf "%s  %s\\n" "$sum" "${path##*/}" | sha256sum -c --quiet)
    tar -xf "$1/${path##*/}" --force-local -C "$2" --strip-components=1 --no-same-owner --no-same-permissions
done"""
ON_WINDOWS = """\
$ErrorActionPreference = 'Stop'; $ProgressPreference = 'SilentlyContinue'
$null = New-Item -Force -ItemType Directory $folder
$list = Join-Path $folder $manifest
if ($address) { Invoke-WebRequest -UseBasicParsing ($address + '/' + $manifest) -OutFile $list }
foreach ($part in (Get-Content -Raw -LiteralPath $list | ConvertFrom-Json).PSObject.Properties) {
    $built = $part.Value.$platform
    if ($built.$variant) { $built = $built.$variant }
    if ($part.Name -cnotmatch ('^(' + $components + ')$') -or -not $built.sha256) { continue }
    $file = Join-Path $folder ($built.relative_path -replace '.*/')
    if ($address) { Invoke-WebRequest -UseBasicParsing ($address + '/' + $built.relative_path) -OutFile $file }
    if ((Get-FileHash -LiteralPath $file).Hash -ne $built.sha256) { throw ('Wrong SHA-256: ' + $file) }
    if (-not $tree) { continue }
    $null = New-Item -Force -ItemType Directory $tree
    Expand-Archive -Force -LiteralPath $file ($tree + '.one')
    Get-ChildItem -LiteralPath ($tree + '.one') | Get-ChildItem | Copy-Item -Recurse -Force -Destination $tree
    Remove-Item -Recurse -Force -LiteralPath ($tree + '.one')
}"""
FINISH_ON_WINDOWS = """\
$ErrorActionPreference = 'Stop'; Set-Content -LiteralPath ($tree + '/version.json') $versions
Move-Item -LiteralPath $tree $place; Remove-Item -Recurse -Force -LiteralPath $staging"""


def one_line(program: str) -> str:
    """Join a program's lines. A terminal shows a line break in a command as an escape, which cannot be pasted."""
    return re.sub(r"\n *", "; ", re.sub(r"(\bdo|\{)\n *", r"\1 ", program))


def powershell(program: str, **values: str) -> Command:
    """Return a command that runs a program with these variables set, as `powershell -Command` takes no arguments."""
    lines = (f"${name} = {literal(value)}" for name, value in values.items())
    return ["powershell", "-NoProfile", "-Command", "; ".join([*lines, one_line(program)])]
