import importlib
import sys

import pytest

from grail.core.errors import InputError

FILES = {
    "__init__": "",
    "registry": 'from grail.core.registry import Registry\nSHAPES = Registry("SHAPES", "shape", "shapes")\n',
    "round": 'from shapes.registry import SHAPES\n@SHAPES.register("circle")\nclass Circle: ...\n',
    "angular": 'from shapes.registry import SHAPES\n@SHAPES.register("square")\nclass Square: ...\n',
}


@pytest.fixture
def shapes(tmp_path, monkeypatch):
    (tmp_path / "shapes").mkdir()
    for name, text in FILES.items():
        (tmp_path / "shapes" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("shapes.registry").SHAPES
    for name in [name for name in sys.modules if name.partition(".")[0] == "shapes"]:
        del sys.modules[name]


def test_a_file_is_found_and_imported_only_when_its_class_is_wanted(shapes):
    assert list(shapes) == ["square", "circle"]
    assert "shapes.round" not in sys.modules
    assert shapes.name_of(shapes["circle"]) == "circle"
    assert "shapes.angular" not in sys.modules


def test_an_unknown_name_is_bad_input_and_imports_nothing(shapes):
    with pytest.raises(InputError, match=r"no shape 'round'\. Choose from: square, circle"):
        shapes["round"]
    assert "shapes.round" not in sys.modules


def test_a_program_may_add_a_name_but_not_take_one(shapes):
    class Star: ...

    assert shapes.name_of(Star) is None
    assert shapes.register("star")(Star) is shapes["star"]
    with pytest.raises(InputError, match=r"already in shapes\.round"):
        shapes.register("circle")(Star)
