"""Lists of names in messages."""

from grail.core.text import first_few, quoted


def test_a_list_counts_the_names_that_it_leaves_out():
    assert first_few("abc", 3) == "a, b, c"
    assert first_few(map(str, range(1003)), 2) == "0, 1 and 1,001 more"
    assert quoted("abcdefghi").endswith("'g', 'h' and 1 more")


def test_a_long_name_is_cut():
    assert first_few(["x" * 10_000, "y"]) == "x" * 100 + "…, y"
