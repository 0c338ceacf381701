"""Look up the releases of the GPU packages that are used with the frameworks."""

from functools import cached_property

from compat_matrix.rows import PackageRelease
from compat_matrix.tables import Tables


class ReleaseTables(Tables):
    @cached_property
    def _by_project(self) -> dict[str, list[PackageRelease]]:
        releases: dict[str, list[PackageRelease]] = {}
        for row in self.rows(PackageRelease):
            releases.setdefault(row.project, []).append(row)
        return releases

    def package_releases(self, project: str, platform: str) -> list[PackageRelease]:
        """Return the rows that serve a platform, oldest first. Of one release, the installer's choice is first.

        A release that has only source is there for every platform.
        """
        return [row for row in self._by_project.get(project, ()) if row.platform in (platform, "any", "source")]

    def package_release(self, project: str, version: str, platform: str) -> PackageRelease | None:
        """Return one release. A version with a label, such as 0.22.0+cu126, is another build and is not found."""
        return next((row for row in self.package_releases(project, platform) if row.version == version), None)
