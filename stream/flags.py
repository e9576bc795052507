"""The flags that commands share, and the command that lists the settings which they give."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from stream.errors import SurpriseError
from stream.schema.episode import normal_name
from stream.settings import Settings, load_settings
from stream.terminal import print_table

_Command = Callable[..., None]

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def _shared_flags(
    kafka: Annotated[
        str | None,
        typer.Option(help="Kafka bootstrap servers.", metavar="HOST:PORT", rich_help_panel="Settings"),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(help="Redis URL.", metavar="URL", rich_help_panel="Settings")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of settings.", rich_help_panel="Settings")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any setting; `surprise-stream settings` lists them.",
            rich_help_panel="Settings",
        ),
    ] = None,
) -> Settings:
    flags = dict(map(_parse_assignment, assignments or []))
    flags |= {name: value for name, value in (("kafka", kafka), ("redis", redis)) if value is not None}
    return load_settings(config, **flags)


def name_option(*flags: str, help: str) -> Any:
    """Return an option that names a tenant or an agent, in any spelling."""
    return typer.Option(*flags, help=help, callback=lambda name: name and normal_name(name))


def with_flags(name: str, build: Callable[..., Any]) -> Callable[[_Command], _Command]:
    """Replace a command's parameter `name` by the flags of `build`, whose result it then gets."""
    shared = inspect.signature(build).parameters

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{flag: arguments.pop(flag) for flag in shared})
            command(**{name: built}, **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        run.__dict__["__signature__"] = inspect.Signature([*own, *shared.values()])
        run.__annotations__ = {each.name: each.annotation for each in (*own, *shared.values())}
        return run

    return decorate


with_settings = with_flags("settings", _shared_flags)


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise SurpriseError(f"--set takes NAME=VALUE, and {name!r} has no '='")
    name = name.strip().replace("-", "_").lower()
    # An IPv6 address or a password may start with a bracket too.
    is_json = value.startswith(("[", "{")) and not name.endswith(("kafka", "_password", "_key"))
    try:
        return name, json.loads(value) if is_json else value
    except ValueError as error:
        raise SurpriseError(f"setting {name}: write a list or a table as JSON ({error})") from None


def show_settings(settings: Settings) -> None:
    """Each is also a SURPRISE_* variable. Secrets are hidden."""
    values = settings.model_dump(mode="json")
    print_table(
        ["name", "value", "meaning"],
        [
            (name, "" if values[name] is None else values[name], field.description)
            for name, field in Settings.model_fields.items()
        ],
    )
