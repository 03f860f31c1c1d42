"""How an option is declared, and how a group of them becomes a function's keywords."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ParamSpec, Self, TypeVar, dataclass_transform

from tensortap.pipeline.errors import UserError, did_you_mean

P = ParamSpec("P")
R = TypeVar("R")
G = TypeVar("G", bound="Group")


@dataclass(frozen=True, slots=True)
class Option:
    """One without `help` has no flag. `flags` default to the field's name."""

    panel: str
    default: Any
    check: Callable[[Any], Any]  # one of `checks`
    help: str | None = None
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    repeatable: bool = False
    parse: Callable[[Any], Any] = lambda typed: typed  # from the flag's value to the keyword's

    @property
    def accepts(self) -> Any:
        return self.check.__annotations__["value"]


def option(*arguments: Any, **keywords: Any) -> Any:
    """A group's field, from the arguments of `Option`."""
    declared = Option(*arguments, **keywords)
    return field(default=declared.default, metadata={"option": declared})


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Group:
    """Checked values. A field's name is also its Python keyword and its key in a jobs file."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, Option]:
        declared = {f.name: f.metadata["option"] for f in fields(cls)}
        return {
            name: replace(x, flags=x.flags or (f"--{name.replace('_', '-')}",))
            for name, x in declared.items()
        }

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Takes its own keys, and leaves the others. None is the default."""
        values = {}
        for name, declared in cls.options().items():
            if (value := given.get(name)) is not None:
                try:
                    values[name] = declared.check(value)
                except ValueError as wanted:
                    known_as = name if declared.accepts is bool else declared.flags[0]
                    raise UserError(f"{known_as} {value!r} is not {wanted}.") from None
        return cls(**values)

    def only(self, group: type[G]) -> G:
        """The values of one of the groups that this one extends."""
        return group(**{name: getattr(self, name) for name in group.options()})

    def changed(self) -> dict[str, Any]:
        """The values that are not the default."""
        return {
            name: value
            for name, declared in self.options().items()
            if (value := getattr(self, name)) is not None
            and (declared.default is None or value != declared.default)
        }

    def flags(self) -> list[str]:
        """The command-line arguments that give these values."""
        options, changed = self.options(), self.changed().items()
        return [word for name, value in changed for word in _arguments(options[name], value)]


def _arguments(declared: Option, value: Any) -> list[str]:
    flag = declared.flags[0]
    match value:
        case bool():
            return [flag]
        case str() | int():
            return [flag, str(value)]
        case Mapping():
            return [f"{flag}={name}={_joined(item)}" for name, item in value.items()]
    items = value if declared.repeatable else [_joined(value)]
    return [f"{flag}={item}" for item in items]


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


class UnknownKeyword(UserError, TypeError):
    """Programs catch the one from `batch`, and the other from every other function."""


def options_of(
    groups: Iterable[type[Group]], without: Collection[str], defaults: Mapping[str, Any]
) -> dict[str, Option]:
    return {
        name: replace(declared, default=defaults.get(name, declared.default))
        for group in groups
        for name, declared in group.options().items()
        if name not in without
    }


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: p for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD}


def takes(
    *groups: type[Group], without: Collection[str] = (), **defaults: Any
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A function's `**keywords` are these groups' options: in its signature, and no others.

    `defaults` are shown for those whose default the function chooses itself.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = named_parameters(function)
        for name, declared in options_of(groups, [*without, *parameters], defaults).items():
            parameters[name] = inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=declared.default,
                annotation=declared.accepts,
            )

        @functools.wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            if unknown := keywords.keys() - parameters.keys():
                raise UnknownKeyword(
                    f"{function.__qualname__}() got an unexpected keyword argument "
                    f"{min(unknown)!r}.{did_you_mean(min(unknown), parameters)}"
                )
            return function(*arguments, **keywords)

        signature = inspect.signature(function).replace(parameters=list(parameters.values()))
        vars(checked)["__signature__"] = signature
        return checked

    return decorate
