from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from cudafix.rules.packages.requirements import _plainly_allows

versions = st.lists(st.sampled_from("0129"), min_size=1, max_size=4).map(".".join)
clauses = st.tuples(st.sampled_from([">=", "<", "==", "<=", "!="]), versions).map("".join)


@given(st.lists(clauses, min_size=1, max_size=2).map(",".join), versions, st.sampled_from(["", "rc1", "+cu130"]))
def test_the_quick_comparison_agrees_with_packaging(specifier, version, suffix):
    expected = SpecifierSet(specifier).contains(version + suffix, prereleases=True)
    assert _plainly_allows(specifier, version + suffix) == expected
