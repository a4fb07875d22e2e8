"""Loads each of our modules once, in one of the two forms.

`mock.patch.dict(sys.modules)` forgets whatever was first imported inside it. A second copy of a
module would have its own threads and jobs, which exit and `shared()` would never hear of.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from types import ModuleType


class LoadOnce:
    """A finder and loader that gives back a module which its package still holds."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("tickwell") or target is not None:
            return None
        module = self._loaded(name)
        return None if module is None else ModuleSpec(name, self, origin=module.__file__)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        sys.modules[blank.__name__] = self._loaded(blank.__name__) or blank

    def _loaded(self, name: str) -> ModuleType | None:
        module: object = self._package
        for part in name.split(".")[1:]:
            module = getattr(module, "__dict__", {}).get(part)
        return module if isinstance(module, ModuleType) and module.__name__ == name else None


def choose_form() -> bool:
    """Returns whether it is the compiled one."""
    try:
        from tickwell._util import atomic
    except ImportError:  # A compiled module serves one interpreter, and this is a subinterpreter.
        package = os.path.dirname(os.path.dirname(__file__))
        for name in os.listdir(package):
            folder = os.path.join(package, name)
            if os.path.isdir(folder):
                sys.path_importer_cache[folder] = FileFinder(
                    folder, (SourceFileLoader, SOURCE_SUFFIXES)
                )
        return False
    return not atomic.__file__.endswith((".py", ".pyc"))
