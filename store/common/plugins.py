"""Registries in which a new entry is one new file in a package."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

_Plugin = TypeVar("_Plugin")


class Plugins(Mapping[str, _Plugin]):
    """What each module of a package defines as `variable`, by module name in alphabetical order.

    Listing the names imports no module. Looking one up imports only that module.
    """

    def __init__(self, package: str, variable: str) -> None:
        self._package = package
        self._variable = variable

    def __getitem__(self, name: str) -> _Plugin:
        if name not in self._names():
            raise KeyError(name)
        module = importlib.import_module(f"{self._package}.{name}")
        plugin: _Plugin = getattr(module, self._variable)
        return plugin

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def _names(self) -> list[str]:
        folders = importlib.import_module(self._package).__path__
        return sorted(module.name for module in pkgutil.iter_modules(folders))
