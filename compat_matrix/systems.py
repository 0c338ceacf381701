"""Find the listed system that a distribution is, or derives from."""

from collections.abc import Sequence

from compat_matrix.rows import Distribution, OperatingSystem, SystemLibrary
from compat_matrix.tables import Tables


class SystemTables(Tables):
    def distribution(self, name: str) -> Distribution | None:
        """Look up a distribution by its os-release ID, or by another spelling of it."""
        return next((row for row in self.rows(Distribution) if name == row.name or name in row.spellings), None)

    def releases_of(self, name: str) -> list[OperatingSystem]:
        """Return the listed releases of a distribution, or of its base."""
        distribution = self.distribution(name)
        if distribution is None:
            return []
        return [row for row in self.rows(OperatingSystem) if row.distribution == distribution.base_name]

    def operating_system(self, name: str, release: str = "") -> OperatingSystem | None:
        """Look up a release by os-release's ID and VERSION_ID. A derivative goes by its base: Rocky 9.4 is RHEL 9."""
        distribution = self.distribution(name)
        base_release = distribution.base_release(release) if distribution else None
        if base_release is None:
            return None
        matching = ("", base_release, base_release.partition(".")[0])
        return next((row for row in self.releases_of(name) if row.release in matching), None)

    def identify(self, name: str, release: str, like: Sequence[str] = (), base_label: str = "") -> OperatingSystem:
        """Return the system whose packages fit an os-release. One that is not listed gets a row that names none.

        `name`, `release` and `like` are ID, VERSION_ID and ID_LIKE. `base_label` is the value of UBUNTU_CODENAME,
        DEBIAN_CODENAME or PLATFORM_ID, by which a derivative tells the release that it is built on.
        """
        own = self.distribution(name)
        is_derived = own is None or bool(own.base)
        if is_derived and base_label:
            for row in self.rows(OperatingSystem):
                if base_label in (row.codename, row.platform_id):
                    return row
        base_release = own.base_release(release) if own else None
        if own and base_release is not None:
            return self.operating_system(name, release) or self._unlisted(own, base_release)
        for relative in like:
            base = self.distribution(relative)
            if base:  # a derivative's own version number says nothing of its base's
                return self.operating_system(base.base_name) or self._unlisted(base, "")
        return OperatingSystem(distribution=name or "linux", release=release)

    def library_package(self, soname: str, *systems: str) -> str:
        """Return the package that holds a soname on the first of these systems that has a row, or an empty string."""
        for system in systems:
            for row in self.rows(SystemLibrary):
                if soname in row.sonames and system in row.systems:
                    return row.package
        return ""

    def _unlisted(self, distribution: Distribution, release: str) -> OperatingSystem:
        manager = self.releases_of(distribution.name)[-1].manager
        return OperatingSystem(distribution=distribution.base_name, release=release, manager=manager)
