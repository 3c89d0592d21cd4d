"""What users can depend on, as facts about each name. It is read from the product itself."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Literal, Protocol, get_args, get_origin

import pydantic
import yaml

import grail.v1
from grail.studies.questions import QUESTION_TYPES, StudyQuestion
from tools.command_reference import commands
from tools.python_reference import entries

ROOT = Path(__file__).resolve().parents[2]
REQUIRES = "requires "  # the one kind of fact that may go, and may not come
EXPORT = "grail.examples.export"
FILES = {
    "dataset.toml": "grail.logs.description.Description",
    "settings": "grail.jobs.config.Config",
    "scenario": "grail.simulation.scenario.Scenario",
    "study": "grail.studies.study.Study",
    "language model": "grail.lm.settings.ModelSettings",
    "interview": "grail.personas.interview.Interview",
    "cluster settings": "grail_services.settings.Cluster",
}


def breaches(pins, current):
    for name, facts in pins.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        lost = set(facts) - set(current[name])
        yield from (f"{name} lost: {fact}" for fact in sorted(lost) if not fact.startswith(REQUIRES))
        gained = set(current[name]) - set(facts)
        yield from (f"{name} now {fact}" for fact in sorted(gained) if fact.startswith(REQUIRES))


def interfaces():
    found = [*python(), *_commands(), *_files(), *_wire(), *_chart()]
    return {name: sorted(set(facts)) for name, facts in found}


def python(root=ROOT):
    """The names of the Python reference, and the modules that users import or run for other reasons."""
    for module, name, definition in entries(root):
        first = re.match(r"\w+", name)[0]
        thing = getattr(importlib.import_module(module), first)
        if name != first:
            thing = None if definition.is_attribute else pkgutil.resolve_name(definition.path)
        yield from described(f"python {module}.{name}", thing)
    for module in _generated():
        names = [*module.DESCRIPTOR.message_types_by_name, *module.DESCRIPTOR.enum_types_by_name]
        yield f"python {module.__name__}", names
    if "__main__" in inspect.getsource(importlib.import_module(EXPORT)):
        yield f"python -m {EXPORT}", []


def described(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield name, [*(f"is a {one.__name__}" for one in thing.__mro__[1:-3]), f"exits {thing.exit_code}"]
    elif inspect.isclass(thing) and issubclass(thing, pydantic.BaseModel):
        yield from _settings(name, thing)
    elif callable(thing) and Protocol not in getattr(thing, "__bases__", ()):
        yield (
            name,
            _arguments(one for one in inspect.signature(thing).parameters.values() if one.name != "self"),
        )
    else:
        yield name, []


def _arguments(parameters):
    for place, one in enumerate(parameters, 1):
        if one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            yield f"takes any {one.kind.description} argument"
            continue
        yield one.name
        if one.kind != one.KEYWORD_ONLY:
            yield f"{one.name} in place {place}"
        if one.default is one.empty:
            yield REQUIRES + one.name
        elif isinstance(one.default, str | int | float):
            yield f"{one.name} defaults to {one.default!r}"


def _commands():
    for words, command in commands().items():
        facts, place = [], 0
        for one in command.params:
            place += one.param_type_name == "argument"
            names = (
                [f"argument {place}"] if one.param_type_name == "argument" else one.opts + one.secondary_opts
            )
            usage, _ = one.get_help_record(command.context_class(command)) or ("", "")
            choices = re.findall(r"(?<=[<|])[\w-]+(?=\|)|(?<=\|)[\w-]+(?=>)", usage)
            facts += [*names, *(f"{names[0]} {choice}" for choice in choices)]
            if one.required:
                facts.append(REQUIRES + names[0])
            elif isinstance(one.default, str | int | float) and one.default is not False:
                facts.append(f"{names[0]} defaults to {one.default!r}")
        yield f"command {words}", facts


def _files():
    for name, model in FILES.items():
        yield from _settings(f"file {name}", pkgutil.resolve_name(model))
    keys = [key for kind in QUESTION_TYPES.values() for key in kind.model_fields]
    yield "file study [questions]", [*dict(_settings("any", StudyQuestion))["any"], *keys]


def _settings(name, model):
    facts = []
    for key, field in model.model_fields.items():
        key = field.alias or key
        facts += [key, *([REQUIRES + key] if field.is_required() else [])]
        for part in _parts(field.annotation):
            if get_origin(part) is Literal:
                facts += [f"{key} {choice}" for choice in get_args(part)]
            elif inspect.isclass(part) and issubclass(part, pydantic.BaseModel):
                yield from _settings(f"{name} [{key}]", part)
    yield name, facts


def _parts(annotation):
    yield annotation
    for inner in get_args(annotation):
        yield from _parts(inner)


def _generated():
    names = (module.name for module in pkgutil.iter_modules(grail.v1.__path__))
    return [importlib.import_module(f"grail.v1.{name}") for name in names if name.endswith("_pb2")]


def _wire():
    for file in (module.DESCRIPTOR for module in _generated()):
        for service in file.services_by_name.values():
            calls = [f"{one.name}({one.input_type.name}) {one.output_type.name}" for one in service.methods]
            yield f"service {service.full_name}", calls
        yield from _messages(file.message_types_by_name, file.enum_types_by_name)


def _messages(messages, enums):
    for enum in enums.values():
        yield f"enum {enum.full_name}", [f"{one.name} = {one.number}" for one in enum.values]
    for message in messages.values():
        fields = [f"{one.name} = {one.number}, type {one.type}" for one in message.fields]
        yield f"message {message.full_name}", fields
        yield from _messages(message.nested_types_by_name, message.enum_types_by_name)


def _chart():
    for key, values in yaml.safe_load((ROOT / "charts/grail/values.yaml").read_text()).items():
        yield f"chart {key}", list(_paths(values))


def _paths(values):
    for key, inner in values.items() if isinstance(values, dict) else ():
        yield key
        yield from (f"{key}.{path}" for path in _paths(inner))
