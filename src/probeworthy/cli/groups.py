"""Option handling that every command shares."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from typer.core import TyperCommand, TyperOption

type Command = Callable[..., None]


class StrictCommand(TyperCommand):
    """Rejects a repeated single-value option, of which Typer would keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                names = "/".join(option.opts + option.secondary_opts)
                ctx.fail(f"{names} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


def expand_option_groups(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Expose the fields of each dataclass parameter as options, and pass the command the instance.

    Typer reads only flat signatures. Fields named in `without` are hidden and keep their defaults.
    """

    def decorate_command(command: Command) -> Command:
        parameters: list[Parameter] = []
        groups: dict[str, tuple[Any, list[str]]] = {}
        for name, parameter in signature(command).parameters.items():
            if is_dataclass(group := parameter.annotation):
                fields = [
                    field.replace(kind=Parameter.KEYWORD_ONLY)
                    for field in signature(parameter.annotation).parameters.values()
                    if field.name not in without
                ]
                groups[name] = group, [field.name for field in fields]
                parameters += fields
            else:
                parameters.append(parameter)

        @wraps(command)
        def run_command(*arguments: Any, **options: Any) -> None:
            for name, (group, keys) in groups.items():
                options[name] = group(**{key: options.pop(key) for key in keys if key in options})
            command(*arguments, **options)

        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run_command

    return decorate_command
