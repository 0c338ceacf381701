"""The shell functions that an exported script calls. A script holds only those that it needs."""

import re

from cudafix.model.driver_packages import CORE_PATTERN
from cudafix.model.libraries import GPU_LIBRARY_PATTERN


def _as_posix(pattern: str) -> str:
    """Return one of Python's patterns as grep -E reads it."""
    pattern = pattern.replace("(?:", "(").replace(r"[\w-]", "[A-Za-z0-9_-]")
    return pattern.replace(r"\w", "[A-Za-z0-9_]").replace(r"\d", "[0-9]")


_TEXT = r"""as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

as_user() { "$@"; }

stale() { printf '%s has changed since this script was made. Plan again.\n' "$1" >&2; exit 2; }

links_to() { [ -L "$1" ] && [ "$(readlink "$1")" = "$2" ]; }

is_file() { [ -f "$1" ] && [ ! -L "$1" ] && [ "$(stat -c '%s %Y' "$1")" = "$2" ]; }

is_absent() { [ ! -e "$1" ] && [ ! -L "$1" ]; }

is_vacant() { is_absent "$1" || { [ -d "$1" ] && [ -z "$(ls -A "$1")" ]; }; }

conda_has() {  # PREFIX NAME...: whether any of them is installed
    prefix=$1; shift
    for name; do
        for record in "$prefix/conda-meta/$name"-*-*.json; do
            [ -f "$record" ] && [ "${record%-*-*}" = "$prefix/conda-meta/$name" ] && return
        done
    done
    return 1
}

apt_has() {  # ROOT NAME...
    top=$1; shift
    dpkg-query --admindir="$top/var/lib/dpkg" -W -f '${db:Status-Abbrev}\n' "$@" 2>/dev/null | grep -q '^.[^nc]'
}

rpm_has() {  # ROOT NAME...: only a system's own rpm knows where its database is
    top=$1; shift
    for name; do ${top:+as_root chroot "$top"} rpm -q --quiet "$name" && return; done
    return 1
}

has_repository() {  # ROOT LOCATION: two entries for one repository break updates
    cat "$1"/etc/apt/sources.list "$1"/etc/apt/sources.list.d/*.list "$1"/etc/apt/sources.list.d/*.sources \
        "$1"/etc/yum.repos.d/*.repo 2>/dev/null | sed "s/#.*//; s|[$]basearch|${2##*/}|" | grep -qF "$2"
}

offered() {  # BRANCH NAME COMMAND...: stops unless the command lists a version of that branch
    branch=$1 name=$2; shift 2
    as_root env LC_ALL=C "$@" "$name" | grep -Eq "^( +Candidate: )?([0-9]+:)?${branch}[.]" && return
    printf 'The repositories do not offer %s of driver %s. Plan again.\n' "$name" "$branch" >&2
    exit 1
}

no_other_branch() {  # BRANCH COMMAND...: stops if apt's simulation brings a part of another driver
    branch=$1; shift
    simulated=$(as_root env LC_ALL=C "$@")
    others=$(printf '%s\n' "$simulated" | sed -n 's/^Inst \([^ :]*\)[^(]*(\([0-9]*:\)*\([^ ]*\).*/\1 \3/p' |
        grep -E '^(DRIVER_PACKAGE) [0-9]{3}[.]' | grep -v " ${branch}[.]") || return 0
    printf 'The plan is for driver %s, but apt would install:\n%s\n' "$branch" "$others" >&2
    exit 1
}

keep() {  # RUNNER NUMBER PATH
    if [ -z "$kept" ]; then
        kept=$(mktemp -d "${TMPDIR:-/var/tmp}/cudafix-originals.XXXXXX")
        printf 'What this script replaces is kept in %s\n' "$kept"
    fi
    "$1" cp -a "$3" "$kept/$2-${3##*/}"
}

real_path() (  # ROOT PATH: where it leads, with every link resolved inside ROOT
    at='' ahead=$2/ links=0
    while [ -n "$ahead" ] && [ "$links" -lt 40 ]; do
        part=${ahead%%/*} ahead=${ahead#*/}
        case $part in '' | .) continue ;; ..) at=${at%/*}; continue ;; esac
        if [ ! -L "$1$at/$part" ]; then at=$at/$part; continue; fi
        ahead=$(readlink "$1$at/$part")/$ahead links=$((links + 1))
        case $ahead in /*) at='' ;; esac
    done
    printf '%s\n' "$1$at"
)

casualties() {  # ROOT OLD NEW: the libraries that would stop loading, or, outside the GPU stack, change file
    { LC_ALL=C ldconfig -p -C "$3"; echo THE OLD CACHE; LC_ALL=C ldconfig -p -C "$2"; } | awk -F ' => ' '
        $0 == "THE OLD CACHE" { is_old = 1 }
        NF < 2 || seen[is_old, $1]++ { next }
        !is_old { new[$1] = $2; next }
        new[$1] != $2 { print $2; print new[$1] }' |
        while IFS= read -r was && IFS= read -r now; do
            before=$(real_path "$1" "$was") after=$(real_path "$1" "$now")
            if [ ! -f "$before" ] || [ "$before" = "$after" ]; then continue; fi
            case $was in */stubs/*) continue ;; esac
            if [ ! -f "$after" ]; then
                printf '%s would stop loading\n' "$was"
            elif ! printf '%s\n' "${was##*/}" | grep -Eqx 'GPU_LIBRARY'; then
                printf '%s would give way to %s\n' "$was" "$now"
            fi
        done
}

refresh_cache() {  # RUNNER NUMBER ROOT COMMAND...: the cache is the whole system's, so it is built aside and compared
    runner=$1 number=$2 top=$3; shift 3
    cache=$(real_path "$top" /etc/ld.so.cache)
    "$runner" "$@" -i -C "${cache#"$top"}.cudafix"
    if cmp -s "$cache" "$cache.cudafix"; then "$runner" rm -f "$cache.cudafix"; return; fi
    if [ -f "$cache" ]; then
        harm=$(casualties "$top" "$cache" "$cache.cudafix")
        if [ -n "$harm" ]; then
            "$runner" rm -f "$cache.cudafix"
            printf 'The old cache stays, because with the new one:\n%s\nMend ld.so.conf, and run this again.\n' \
                "$harm" | tr -d '\000-\011\013-\037\177' >&2
            exit 1
        fi
        keep "$runner" "$number" "$cache"
    fi
    "$runner" mv -f "$cache.cudafix" "$cache"
}"""
_HELPERS = (
    _TEXT.replace("GPU_LIBRARY", _as_posix(GPU_LIBRARY_PATTERN))
    .replace("DRIVER_PACKAGE", _as_posix(CORE_PATTERN))
    .split("\n\n")
)


def helpers_for(body: str) -> list[str]:
    """Return the helpers that a script calls, directly or through others. A helper calls only those above it."""
    needed: list[str] = []
    for helper in reversed(_HELPERS):
        name = helper.partition("(")[0]
        if re.search(rf"(?<![\w-]){name} ", "\n".join([body, *needed])):
            needed.insert(0, helper)
    return needed
