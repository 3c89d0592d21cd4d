from fnmatch import fnmatchcase

from tools import python_reference


def test_the_reference_is_current():
    written = python_reference.PAGE.read_text(encoding="utf-8")
    assert written == python_reference.reference(), "Run: python -m tools.python_reference"


def test_each_public_pattern_finds_a_name():
    found = [f"{entry.module} {entry.name}" for entry in python_reference.entries()]
    wanted = [f"{module} {one}" for module, text in python_reference.PUBLIC.items() for one in text.split()]
    assert [one for one in wanted if not any(fnmatchcase(name, one) for name in found)] == []
