import pytest

from cudafix.projects.installed import Distribution, InstalledSet


@pytest.mark.parametrize(
    ("marker", "is_needed"),
    [
        ("extra == 'all-gpus'", True),
        ('extra == "All_GPUs"', True),
        ("extra == 'docs'", False),
        ("(os_name == 'nt' or os_name == 'posix') and extra == 'all-gpus'", True),
        ("(os_name == 'nt' or os_name == 'posix') and extra == 'docs'", False),
        ("extra == 'docs' or extra == 'all-gpus'", True),
        ("(os_name == 'posix')or(os_name == 'nt') and extra == 'docs'", True),
        ("(extra == 'docs' and os_name == 'nt') or os_name == 'posix'", True),
    ],
)
def test_an_extra_counts_where_a_package_asks_for_it(marker, is_needed):
    packages = {"app": Distribution("1", ("kit[all-gpus]",)), "kit": Distribution("1", (f"part; {marker}",))}
    assert ("part" in InstalledSet(packages, {"os_name": "posix"}).needed_by(["app"])) == is_needed
