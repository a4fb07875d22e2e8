"""Which of the two forms loads."""

import os
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader


def choose() -> bool:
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
