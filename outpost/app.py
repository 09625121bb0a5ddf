"""Loads schedules and handlers by import path."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from outpost.model.errors import InvalidInput, OutpostError
from outpost.model.hooks import check_hook
from outpost.model.names import suggestion
from outpost.model.passwords import redact
from outpost.model.schedule import Schedule
from outpost.model.settings import Settings, find_pyproject
from outpost.model.tracebacks import summary
from outpost.worker.registry import AroundJob, Declarations, Handler, Registry
from outpost.workflows.workflow import Workflow

DOMAIN_SUFFIXES = (".yaml", ".yml")
NAMING_MODULES = (
    "such as `billing` for billing.py, or list them in OUTPOST_MODULES or as `modules` "
    "under [tool.outpost] in pyproject.toml"
)
UNLISTED = "it is in no list named `schedules`, so no scheduler publishes it"


@dataclass(frozen=True)
class App:
    """`unlisted` names the schedules that a module builds but leaves out of its `schedules`."""

    schedules: list[Schedule]
    registry: Registry
    unlisted: tuple[str, ...] = ()


def load(settings: Settings) -> App:
    """Run the `setup` hook, then read each of `settings.modules`."""
    if settings.setup:
        setup = load_function(settings.setup, "setup")
        try:
            setup()
        except Exception as error:
            raise _failure(f'setup "{settings.setup}" failed', error) from error
    schedules: dict[str, tuple[Schedule, str]] = {}
    handlers: dict[str, tuple[Handler | Workflow, str]] = {}
    wrappers: dict[AroundJob, None] = {}
    built: dict[str, None] = {}
    for path in settings.modules:
        found = [*_read(path, settings, built)]
        if not any(each.schedules or each.handlers or each.wrappers for _, each in found):
            raise InvalidInput(
                f'"{path}" declares nothing: it needs a list named `schedules`, a Workflow, '
                "or a function under @handler" + _shadowing(path)
            )
        for source, declared in found:
            _merge(schedules, declared.schedules, source, "schedule")
            _merge(handlers, declared.handlers, source, "handler")
            wrappers |= dict.fromkeys(declared.wrappers)
    registry = Registry((each for each, _ in handlers.values()), wrappers)
    for each in registry.handlers.values():
        _check_signatures(each)
    unlisted = tuple(name for name in built if name not in schedules)
    return App([each for each, _ in schedules.values()], registry, unlisted)


def locate(path: str) -> Path:
    """A file or folder, from the working directory or else from the project's root."""
    return _root_for(Path(path)) / path


def load_function(path: str, field: str) -> Callable[..., Any]:
    if ":" not in path:
        raise InvalidInput(f'{field} "{path}" must be written module:function')
    function = cast(Callable[..., Any], _resolve(path))
    check_hook(function, field, path)
    return function


def _check_signatures(declared: Handler | Workflow) -> None:
    """Or else the mistake would wait for the first job, in the middle of some night."""
    if isinstance(declared, Handler):
        _require_ctx(declared.function, f'handler "{declared.name}"')
        return
    for key, task in declared.tasks.items():
        what = f'task "{key}" of workflow "{declared.name}"'
        _require_ctx(task.function, what)
        if task.condition:
            _require_ctx(task.condition, f"the condition of {what}")


def _require_ctx(function: Callable[..., Any], what: str) -> None:
    try:
        # A decorator may supply the other arguments of the function that it wraps.
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(None)
    except TypeError:
        raise InvalidInput(
            f"{what} takes ({', '.join(signature.parameters)}), but is called with one argument: "
            "make it take (ctx), and read its data from ctx.input"
        ) from None


def _shadowing(path: str) -> str:
    name = path.removesuffix(".py")
    if name not in sys.stdlib_module_names:
        return ""
    return f'. Python has a module "{name}" of its own, so give yours another name'


def _merge(known: dict[str, Any], items: Sequence[Any], source: str, kind: str) -> None:
    """An object that several modules import counts once."""
    for item in items:
        first, first_source = known.setdefault(item.name, (item, source))
        if first is not item:
            where = (
                f"twice in {source}"
                if source == first_source
                else f"in both {first_source} and {source}"
            )
            raise InvalidInput(f'{kind} "{item.name}" is declared {where}')


def _read(
    path: str, settings: Settings, built: dict[str, None]
) -> Iterator[tuple[str, Declarations]]:
    """Adds to `built` the name of every schedule at a module's top level, listed or not."""
    if path.lower().endswith(DOMAIN_SUFFIXES):
        from outpost.domains import load_domain

        yield path, load_domain(locate(path), settings.home)
    elif not isinstance(target := _resolve(path), ModuleType):
        items = [*target] if isinstance(target, list | tuple) else [target]
        yield path, _sorted([each for each in items if isinstance(each, Schedule)], _spread(items))
    else:
        for module in _with_submodules(target):
            values = _spread([*vars(module).values()])
            built.update({each.name: None for each in values if type(each) is Schedule})
            yield module.__name__, _sorted(_listed_schedules(module), values)


def _spread(values: list[Any]) -> list[Any]:
    # By type(), since isinstance() would wake lazy objects such as Django's settings.
    return values + [each for value in values if type(value) in (list, tuple) for each in value]


def _sorted(schedules: list[Schedule], values: list[Any]) -> Declarations:
    handlers = [each for each in values if issubclass(type(each), Handler | Workflow)]
    return Declarations(schedules, handlers, [each for each in values if type(each) is AroundJob])


def _listed_schedules(module: ModuleType) -> list[Schedule]:
    listed = vars(module).get("schedules", [])
    if isinstance(listed, ModuleType):
        return []
    if not isinstance(listed, list | tuple):
        raise InvalidInput(
            f"{module.__name__}.schedules must be a list, not {type(listed).__name__}"
        )
    for each in listed:
        if not isinstance(each, Schedule):
            raise InvalidInput(
                f"{module.__name__}.schedules holds {each!r}, which is not a Schedule"
            )
    return [*listed]


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for folder in map(Path, getattr(module, "__path__", ())):
        # Not pkgutil, which passes over folders that lack an __init__.py.
        for file in sorted(folder.rglob("*.py")):
            parts = [
                each
                for each in file.relative_to(folder).with_suffix("").parts
                if each != "__init__"
            ]
            if parts and parts[-1] != "__main__" and not any("." in each for each in parts):
                yield _import(".".join([module.__name__, *parts]))


def _resolve(path: str) -> object:
    if "://" in path:
        raise InvalidInput(
            f'"{redact(path)}" is a URL, not an import path. A Redis URL goes after --redis-url'
        )
    name, _, attribute = path.partition(":")
    if "/" in name or (name.endswith(".py") and os.path.isfile(name)):
        # What a shell completes: schedules/billing.py, or schedules/
        name = os.path.relpath(name).removesuffix(".py").replace("/", ".")
    if not all(name.split(".")):
        raise InvalidInput(
            f'"{path}" is not an import path: write package.module or module:attribute, '
            "from the working directory. For a file outside it, go to that file's project first"
        )
    target: object = _import(name)
    for part in attribute.split(".") if attribute else ():
        if not hasattr(target, part):
            raise InvalidInput(f'"{name}" has no "{attribute}"{suggestion(part, dir(target))}')
        target = getattr(target, part)
    return target


def _root_for(*candidates: Path) -> Path:
    """Settings are found from any folder of a project, so what they name must be too."""
    pyproject = find_pyproject()
    roots = [Path(), *([pyproject.parent] if pyproject else [])]
    found = (root for root in roots if any((root / each).exists() for each in candidates))
    return next(found, Path())


def _import(name: str) -> ModuleType:
    top = name.partition(".")[0]
    if (here := os.path.abspath(_root_for(Path(top), Path(f"{top}.py")))) not in sys.path:
        sys.path.insert(0, here)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            folder = Path(*(error.name or "").split(".")[:-1])
            near = (".".join(each.with_suffix("").parts) for each in folder.glob("[!._]*"))
            hint = suggestion(error.name or "", near)
            raise InvalidInput(
                f'there is no module "{name}" in {here} or installed{hint}'
            ) from None
        raise _failure(f'cannot import "{name}"', error) from error


def _failure(what: str, error: BaseException) -> InvalidInput:
    """One line, with the last place in the user's own code."""
    ours = (str(Path(__file__).parent) + os.sep, sys.prefix, sys.base_prefix, "<")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    place = f" ({os.path.relpath(theirs[-1].filename)}, line {theirs[-1].lineno})" if theirs else ""
    return InvalidInput(
        f"{what}{place}: {error if isinstance(error, OutpostError) else summary(error)}"
    )
