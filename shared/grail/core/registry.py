"""Families of classes that register themselves by name: policies, respondents, question types, job kinds."""

import importlib
import importlib.resources
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from grail.core.errors import InputError

Family = TypeVar("Family")
Class = TypeVar("Class", bound=type)


class Registry(Mapping[str, type[Family]]):
    """Names and their classes. Adding one takes a file in one of `packages`, and no edit elsewhere:

        POLICIES = Registry[PolicyFamily]("POLICIES", "policy", "grail.policies")

        @POLICIES.register("knn")
        class NeighbourPolicy: ...

    The packages' source is searched for that line, with the name as a literal, and a module is imported
    only when its class is asked for. So listing names imports no heavy library, and a name in a stored model
    can reach no code but GRAIL's and what the user's own program has registered.
    """

    def __init__(self, variable: str, noun: str, *packages: str) -> None:
        """`variable` is what the registry is called in the source, and `noun` what errors call a member."""
        self._line = re.compile(rf'^@{variable}\.register\("([^"]+)"\)', re.MULTILINE)
        self._noun, self._packages = noun, packages
        self._classes: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Class], Class]:
        def add(family: Class) -> Class:
            owner = self._classes[name].__module__ if name in self._classes else self._modules.get(name)
            if owner not in (None, family.__module__):
                raise InputError(f"The {self._noun} '{name}' is already in {owner}. Choose another name.")
            self._classes[name] = family
            return family

        return add

    def name_of(self, family: type) -> str | None:
        """None for a class that is not registered, even if its parent is."""
        return next((name for name, known in self._classes.items() if known is family), None)

    def __getitem__(self, name: str) -> type[Family]:
        if name not in self:
            raise InputError(f"There is no {self._noun} '{name}'. Choose from: {', '.join(self)}.")
        if name not in self._classes:
            importlib.import_module(self._modules[name])
        family: type[Family] = self._classes[name]
        return family

    def __contains__(self, name: object) -> bool:
        return name in self._classes or name in self._modules

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules | self._classes)

    def __len__(self) -> int:
        return len(self._modules | self._classes)

    @cached_property
    def _modules(self) -> dict[str, str]:
        """Each name's module, in the order of the files' names and then of their lines."""
        return {
            name: f"{package}.{file.name.removesuffix('.py')}"
            for package in self._packages
            for file in sorted(importlib.resources.files(package).iterdir(), key=lambda file: file.name)
            if file.name.endswith(".py")
            for name in self._line.findall(file.read_text(encoding="utf-8"))
        }
