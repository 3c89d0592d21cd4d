"""Writes docs/reference/python.md from the public names' docstrings. It reads the source, and imports none.

python -m tools.python_reference
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/reference/python.md"
WIDTH = 100  # of a signature's lines

# The public names of each module, which the next release promises to keep. `f().x` is a member of what `f`
# returns, and `*` matches any name without a leading underscore.
PUBLIC = {
    "grail.api": """
        * Model.has Model.folder Model.policy Model.refits Model.baseline Model.discriminator Model.retriever
        Model.predictor Model.trained_on Model.served.command Model.tables Model.to_frame
        *().tables *().to_frame
        audit().findings audit().errors audit().people audit().slates audit().to_dict
        init().text init().problem init().columns init().people init().slates
        import_*().counts import_*().notes
        match_personas().pairs match_personas().balance match_personas().cautions
        match_personas().matched_on
    """,
    "grail.core.errors": "*Error NotFound InUse Unsupported NoSuchStage Unavailable",
    "grail.core.limits": "MOST_* SMALLEST_*",
    "grail.core.retrieval": "Retriever Retriever.retrieve Query Ranking",
    "grail.core.settings": "Settings",
    "grail.core.store": "Store",
    "grail.evaluation.recall": "cross_validate_retrieval predicted_slates",
    "grail.examples.scenarios": "load_scenarios",
    "grail.logs.reading": "load",
    "grail.policies.registry": "POLICIES Family",
    "grail.retrieval.custom": "CallableRetriever import_recommender",
    "grail.retrieval.fitting": "fit_retriever fit_retriever().save",
    "grail.retrieval.learned": "load_retriever",
    "grail.retrieval.settings": "RetrievalSettings",
    "grail.simulation.keys": "Keys.of",
    "grail.simulation.recommender": "Recommender Recommender.slates Recommender.probabilities",
    "grail.studies": "* Stimuli.from_table Study.read",
    "grail_services.client": """
        answer_situation Client.respondent Client.respondent().ask Client.respondent().predict
        Client.respondent().describe
        situation Cluster Client Client.policy Client.policy().predict Client.retriever
        Client.retriever().rank Client.discriminator Client.discriminator().score Client.predictor
        Client.predictor().outcomes Client.binder Client.simulator Client.close Client.coordinator.*
    """,
    "grail_services.client.requests": "*_job data_id model_ref file_id file_or_example study_id",
    "grail_services.settings": "Cluster Cluster.layered",
    "grail_services.bus.connection": "open_consumer",
    "grail_services.bus.topics": "ROLLOUTS ROLLOUTS.name",
}
INTRODUCTION = """\
# Python reference

This page lists GRAIL's public Python names, with their docstrings. Any other name is internal, and
[may move](../compatibility.md). `f().x` means the member `x` of what `f` returns. A member that several
results share is listed once.

[Use GRAIL from Python](../how-to/use-python.md) shows how to work with the results. The
[protos](../../protos/grail/v1) describe the messages of `grail.v1`.
`python -m tools.python_reference` writes this page.
"""


class Entry(NamedTuple):
    """A public name, as a user reaches it from its module, and its definition."""

    module: str
    name: str
    definition: griffe.Object


@cache
def source(root: Path = ROOT) -> griffe.ModulesCollection:
    """Both packages of the checkout at `root`, as their source defines them."""
    loader = griffe.GriffeLoader(search_paths=[root / "shared", root / "services"], allow_inspection=False)
    for package in ("grail", "grail_services"):
        loader.load(package)
    return loader.modules_collection


def entries(root: Path = ROOT) -> list[Entry]:
    """Every name that `PUBLIC` matches."""
    modules = source(root)
    return [
        Entry(module, name, definition)
        for module, patterns in PUBLIC.items()
        for pattern in patterns.split()
        for name, definition in _matches(modules[module], pattern)
    ]


def reference() -> str:
    sections: dict[str, dict[str, str]] = {module: {} for module in PUBLIC}
    shown = set()
    for module, name, definition in entries():
        if definition.path not in shown:
            shown.add(definition.path)
            texts, owner = sections[module], name.partition(".")[0].removesuffix("()")
            texts[owner] = texts.get(owner, "") + _text(name, definition)
    parts = [INTRODUCTION, *(f"## {module}\n\n{''.join(sections[module].values())}" for module in PUBLIC)]
    return "\n\n".join(part.strip() for part in parts).replace("\n\n\n", "\n\n") + "\n"


def _matches(owner: griffe.Object, pattern: str) -> Iterator[tuple[str, griffe.Object]]:
    first, _, rest = pattern.partition(".")
    wanted = first.removesuffix("()")
    for name, member in owner.all_members.items():
        if name.startswith("_") or not fnmatchcase(name, wanted):
            continue
        if "*" in wanted and not _is_offered(owner, member):
            continue
        definition = member.final_target if isinstance(member, griffe.Alias) else member
        if not rest:
            yield name, definition
        elif definition.is_function == first.endswith("()"):
            prefix = name + "()" * definition.is_function
            for kind in _classes(definition):
                yield from ((f"{prefix}.{inner}", found) for inner, found in _matches(kind, rest))


def _is_offered(owner: griffe.Object, member: griffe.Object | griffe.Alias) -> bool:
    """Whether a wildcard takes it: a package's exports, a module's own names, or a class's methods."""
    if owner.is_class:
        return member.is_function or "property" in member.labels
    if isinstance(member, griffe.Alias):
        return owner.is_init_module and member.target_path.startswith(owner.path)
    return not member.is_module


def _classes(definition: griffe.Object) -> Iterator[griffe.Object]:
    """The class itself, or those of ours that a function returns or an attribute holds."""
    if isinstance(definition, griffe.Function):
        kind = definition.returns
    elif isinstance(definition, griffe.Attribute):
        kind = definition.annotation or getattr(definition.value, "function", None)
    else:
        yield definition
        return
    for part in kind.iterate(flat=True) if isinstance(kind, griffe.Expr) else ():
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("grail"):
            yield definition.modules_collection[part.canonical_path]


def _text(name: str, definition: griffe.Object) -> str:
    """A section for a module's function or class, and a list item for anything else."""
    doc = definition.docstring.value if definition.docstring else ""
    if isinstance(definition, griffe.Attribute):
        kind = f": {definition.annotation}" if definition.annotation else ""
        return _item(name + kind, doc)
    arguments, returns = _arguments(definition), getattr(definition, "returns", None)
    end = f") -> {returns}" if returns else ")"
    if "." in name:
        return _item(f"{name}({', '.join(arguments)}{end}", doc)
    lines = [f"{name}("]
    for argument in arguments:
        if len(lines[-1]) + len(argument) > WIDTH:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += f"{argument}, "
    signature = "\n".join(lines).removesuffix(", ") + end
    if isinstance(definition, griffe.Class) and not arguments:
        signature = f"class {name}({', '.join(map(str, definition.bases))})"
    return f"\n### {name}\n\n```text\n{signature}\n```\n\n" + (f"{doc}\n\n" if doc else "")


def _item(signature: str, doc: str) -> str:
    return f"- `{signature}`" + (f". {' '.join(doc.split())}\n" if doc else "\n")


def _arguments(definition: griffe.Object) -> list[str]:
    assert isinstance(definition, griffe.Function | griffe.Class)
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    written: list[str] = []
    for one in (one for one in definition.parameters if one.name not in ("self", "cls")):
        star = stars.get(one.kind, "") if one.kind else ""
        if one.kind == griffe.ParameterKind.keyword_only and not any(text[0] == "*" for text in written):
            written.append("*")
        default = f" = {one.default}" if one.default is not None and not star else ""
        written.append(f"{star}{one.name}: {one.annotation}{default}")
    return written


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
