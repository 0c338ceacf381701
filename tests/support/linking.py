"""Real libraries that define and use chosen symbols."""

from tests.support.compiling import compiled


def library(soname, *, defines=(), uses=(), reads=(), weak=(), against=(), versions=None, rpath="", flags=()):
    """Build a library that calls `uses`, and takes the addresses of `reads` and `weak`.

    `against` are the files that it is linked to. `versions` maps each version to the names in it; "name@" stands for a
    definition that is not the default.
    """
    source = "".join(f"int {name}(void);" for name in sorted({*uses, *reads} - set(defines)))
    source += "".join(f"int {name}(void) __attribute__((weak));" for name in weak)
    source += "".join(f"int {name}(void) {{ return 0; }}" for name in defines)
    options = ["-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-Wl,--no-as-needed", *flags]
    for version, names in (versions or {}).items():
        for name in names:
            inner, bare = f"in_{len(source)}", name.rstrip("@")
            separator = "@" if name.endswith("@") else "@@"
            source += f'int {inner}(void) {{ return 0; }} __asm__(".symver {inner},{bare}{separator}{version}");'
    if versions:
        options.append(f"-Wl,--version-script={_script(' '.join(f'{version} {{}};' for version in versions))}")
    source += "__attribute__((used)) static int calls(void) { return 0" + "".join(f" + {name}()" for name in uses)
    source += "; } __attribute__((used)) static void *addresses[] = {0" + "".join(f", {n}" for n in (*reads, *weak))
    if soname:
        options.append(f"-Wl,-soname={soname}")
    if rpath:
        options += ["-Wl,--enable-new-dtags", f"-Wl,-rpath={rpath}"]
    return compiled(source + "};", *options, *map(str, against))


def _script(text):
    """Return a file with this text. The preprocessor writes it, so that it is kept as the binaries are."""
    return compiled(text, "-E", "-P")
