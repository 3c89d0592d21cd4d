"""The modules, classes and functions that the manual names exist. The source is read, and not imported."""

import re
from contextlib import suppress

import pytest

from tests.docs.pages import PAGES, ROOT, spans
from tools.python_reference import source

FOLDERS = [ROOT, ROOT / "shared/grail", ROOT / "services/grail_services"]
FOR_CONTRIBUTORS = ("docs/methods/architecture.md", "CONTRIBUTING.md")  # where `grail.` is left off
SHORT_NAME = r"(?!grail\.|tests\.|.*\.(json|html|csv|toml|py|md)$)[a-z]+(\.\w+)+"


def exists(name):
    with suppress(KeyError):
        return not source(ROOT)[name].is_alias or name.startswith(("grail.api.", "grail_services.client."))
    return False


def python_names(page):
    for text in (span.content for span in spans(page) if span.type == "code_inline"):
        if re.fullmatch(r"grail(\.\w+){2,}|grail_services(\.\w+)+", text):
            yield text
        elif page in FOR_CONTRIBUTORS and re.fullmatch(SHORT_NAME, text):
            yield f"grail.{text}"


@pytest.mark.parametrize("page", PAGES)
def test_each_name_is_defined_where_the_page_says(page):
    assert [name for name in python_names(page) if not exists(name)] == []
    files = [span.content for span in spans(page) if re.fullmatch(r"[\w/]+/\w+\.py", span.content)]
    assert [name for name in files if not any((folder / name).exists() for folder in FOLDERS)] == []


def test_a_name_that_has_gone_or_is_only_imported_there_would_fail():
    assert "grail.training.gail.Trainer.step" in python_names("docs/methods/architecture.md")
    assert not any(map(exists, ["grail.training.gail.Trainer.leap", "grail.training.gail.Choices"]))


def test_the_architecture_page_has_every_package():
    listed = {span.content for span in spans("docs/methods/architecture.md")}
    assert {name for name, one in source(ROOT)["grail"].modules.items() if one.is_init_module} - listed == {
        "v1"
    }
