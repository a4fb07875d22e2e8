"""Makes a public class look the same in both forms, and explain a call that does not fit."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from tickwell._util import native

C = TypeVar("C", bound=type)

# What other schedulers call our keywords.
_SYNONYMS = {
    "id": "name",
    "timezone": "tz",
    "tzinfo": "tz",
    "retries": "retry",
    "executor": "run_on",
}


def public(module: str = "tickwell") -> Callable[[C], C]:
    """A decorator for a class that users import from `module`."""

    def publish(cls: C) -> C:
        cls.__module__ = module
        methods: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            methods.update({name: (method, base) for name, method in vars(base).items()})
        for name, (method, home) in methods.items():
            if (name[0] != "_" or name == "__init__") and _needs_wrapper(method):
                setattr(cls, name, native.wrap_method(method, explain_call, home))
        return cls

    return publish


def _needs_wrapper(method: Any) -> bool:
    if type(method) is FunctionType:
        return bool(method.__kwdefaults__) and method.__module__.startswith("tickwell")
    return type(method).__name__ == "cython_function_or_method"


def explain_call(method: Any, positional: int, keywords: Any) -> None:
    """Raise a TypeError that has the fix, if it was the call's shape that was wrong."""
    import difflib
    import inspect

    parameters = list(inspect.signature(method).parameters.values())
    kinds = {parameter.kind.name for parameter in parameters}
    names = [p.name for p in parameters if "KEYWORD" in p.kind.name and p.name != "self"]
    options = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    usage = method.__qualname__.removesuffix(".__init__").rpartition(".")[2] + "()"
    for keyword in () if "VAR_KEYWORD" in kinds else keywords or ():
        if keyword not in names:
            fix = f"it takes {', '.join(names) or 'none'}"
            if any(parameter.name == keyword for parameter in parameters):
                fix = "give that argument without its name"
            elif near := difflib.get_close_matches(_SYNONYMS.get(keyword, keyword), names, 1, 0.7):
                fix = f"did you mean {near[0]!r}?"
            elif "VAR_POSITIONAL" in kinds:
                fix += ", and the job's own keywords go in functools.partial(fn, ...)"
            raise TypeError(f"{usage} has no keyword {keyword[:60]!r}: {fix}") from None
    if options and "VAR_POSITIONAL" not in kinds and positional > len(parameters) - len(options):
        example = "workers" if "workers" in options else options[0]
        raise TypeError(
            f"{usage} takes its options by name, as in {example}=...: it has {', '.join(options)}"
        ) from None
    needed = [p for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    in_order = [p.name for p in needed if p.name not in options]
    if any(name not in (keywords or ()) for name in in_order[positional:]):
        raise TypeError(f"{usage} needs {', '.join(in_order[1:])}, in that order") from None
    if any(p.name == "tz" for p in needed) and "tz" not in (keywords or ()):
        raise TypeError(
            f'{usage} needs a time zone: add tz="Europe/Berlin", "UTC" or "local"'
        ) from None


def refuse_copy(thing: object, _: object = None) -> NoReturn:
    """Stands in for `__reduce_ex__`, through which objects are copied and pickled."""
    raise TypeError(
        f"a {type(thing).__name__} belongs to this process, and cannot be copied or pickled: "
        "share this one, or send the data that the other side needs"
    )
