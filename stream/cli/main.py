"""The list of commands, and the entry point that loads one and turns the user's errors into messages."""

import inspect
import io
import os
import pkgutil
import sys
from collections.abc import Callable, Container
from importlib import metadata
from typing import Annotated, Any

import typer

from stream.errors import SurpriseError
from stream.flags import with_settings
from stream.settings import Settings
from stream.terminal import complain

# By heading and name: where each command is in `stream`, and the start of its help, which its docstring ends.
# A command is a function of the settings and its own flags, a group of those, or the coroutine of a service.
COMMANDS = {
    "Try it": {
        "demo": ("local.demo:demo", "Stream three synthetic weeks through a local Kafka."),
        "up": ("local.stack:up", "Run local Kafka, Redis and all our services, until Ctrl-C."),
    },
    "Files, with no server": {
        "score": ("cli.score:score", "Score files: a table on a terminal, JSON Lines when piped."),
        "train": ("cli.train:train", "Build each tenant's baseline from a file."),
        "evaluate": ("cli.evaluate:evaluate", "Measure scores and the memory gate against labels."),
    },
    "Talk to a running system": {
        "send": ("cli.send:send", "Publish the episodes of files."),
        "tail": ("cli.tail:tail", "Watch scored episodes: a table on a terminal, JSON Lines when piped."),
        "mcp": ("integrations.mcp:serve", "Give an agent MCP tools on stdin and stdout."),
    },
    "Services": {
        "worker": ("services.worker.main:run_worker", "Score episodes. Run up to one for each partition."),
        "api": ("services.api.main:run_api", "Serve the routes and the page, and keep the analytics."),
        "trainer": ("baselines.trainer:run_trainer", "Keep each tenant's baseline current."),
        "reflector": ("lessons.reflector:run_reflector", "Turn ticks into lessons."),
        "consolidator": ("consolidation.service:run_consolidator", "Boost what led to breakthroughs."),
    },
    "Operate": {
        "doctor": ("admin.doctor.main:doctor", "Check Kafka, Redis, the database and the newest input."),
        "settings": ("flags:show_settings", "List every setting with its current value."),
        "erase": ("admin.erase:erase_command", "Forget a tenant, an agent or a person."),
        "rebuild": ("admin.repair:rebuild_command", "Discard the state in Redis and the api's database."),
        "reprocess": ("admin.repair:reprocess_command", "Move the workers to another place in the input."),
        "consolidate": ("consolidation.command:consolidate", "Consolidate one day now, and report on it."),
        "baseline": ("baselines.commands:group", "List, refresh, roll back, export or switch baselines."),
        "rejected": ("admin.rejected_commands:group", "List rejected records, and send them again."),
    },
}


def command_tree(loaded: Container[str] | None = None) -> typer.Typer:
    """Build the tree. Importing all commands takes seconds, so those outside `loaded` are only listed."""
    app = typer.Typer(
        help="Tells AI agents which of their experiences are worth remembering, and which were surprising.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for heading, commands in COMMANDS.items():
        for name, (place, summary) in commands.items():
            found = pkgutil.resolve_name(f"stream.{place}") if loaded is None or name in loaded else _unloaded
            if isinstance(found, typer.Typer):
                app.add_typer(found, name=name, help=summary, rich_help_panel=heading)
            else:
                command = _service(name, found) if inspect.iscoroutinefunction(found) else found
                help = f"{summary} {inspect.getdoc(found) or ''}".strip()
                app.command(name, help=help, rich_help_panel=heading)(with_settings(command))
    return app


def _unloaded(settings: Settings) -> None:
    raise NotImplementedError


def _service(name: str, work: Any) -> Callable[[Settings], None]:
    from stream.runtime.service import run_service

    def command(settings: Settings) -> None:
        run_service(name, settings, work)

    return command


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(metadata.version("surprise-stream"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Our matrices are small, so more BLAS threads only spin. This must be set before numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a letter of a user's text.
    named = [word for word in sys.argv[1:] if not word.startswith("-")][:1]
    try:
        command_tree(named)(prog_name="surprise-stream")
    except KeyboardInterrupt:
        sys.exit(130)
    except SurpriseError as error:
        complain(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        if error.filename is None:
            raise
        complain(f"error: {error.filename}: {error.strerror}")
        sys.exit(1)
