"""The `demo` command, which streams the synthetic sample through a local system and shows what stood out."""

import asyncio
import time
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from rich.progress import Progress

from stream.client import Client
from stream.errors import SurpriseError
from stream.local.process import ChildProcess
from stream.local.servers import LOOPBACK, free_port, require_free_port
from stream.local.stack import SERVICES, local_stack, until_interrupted, watch
from stream.runtime.deployment import Deployment, open_deployment
from stream.runtime.outages import run_command
from stream.runtime.service import alongside
from stream.sample import TALKING_AGENT, sample_episodes
from stream.schema.episode import DEFAULT_NAME
from stream.schema.outputs import Scored
from stream.scoring.training.schedule import FIRST_BASELINE_AFTER, LastTraining, is_due
from stream.settings import Settings
from stream.terminal import out, plain, print_scored, print_table, progress_bar, tell

_SHOWN = 10
_ADDRESSES = {
    "kafka": (9092, "127.0.0.1:{}"),
    "redis": (6379, "redis://127.0.0.1:{}/0"),
    "api_port": (8000, "{}"),
}

# The first step includes making the embedding model.
_STEP_SECONDS = 600


def demo(
    settings: Settings,
    keep: Annotated[bool, typer.Option("--keep", help="Stay up afterwards, until Ctrl-C.")] = False,
) -> None:
    """It prints what stood out."""
    settings = _on_free_ports(settings)
    with (
        until_interrupted(),
        TemporaryDirectory(prefix="surprise-demo-") as folder,
        local_stack(settings, Path(folder), SERVICES, tell) as processes,
    ):
        with progress_bar() as progress:
            scored = run_command(_stream(settings, processes, progress))
        print_scored(_top([each for each in scored if each.agent_id != TALKING_AGENT]), "\nTop surprises")
        key_moments = sum(episode.key_moment for episode in scored)
        out.print(plain(f"\n{key_moments} of {len(scored)} episodes were key moments."))
        _print_gate([each for each in scored if each.agent_id == TALKING_AGENT and each.role == "user"])
        if keep:
            tell(f"The page is at {settings.local_page}")
            tell(f"Kafka is at {settings.kafka}. Ctrl-C stops everything.")
            asyncio.run(watch(processes))


def _top(scored: list[Scored]) -> list[Scored]:
    """Return the most surprising episodes, with each incident once."""
    rising = sorted((each for each in scored if not each.provisional), key=lambda each: each.surprise)
    once = {each.incident or each.id: each for each in rising}
    return sorted(once.values(), key=lambda each: -each.surprise)[:_SHOWN]


def _print_gate(messages: list[Scored]) -> None:
    texts, rows = dict[str, str](), []
    for each in messages:
        notes = [f"forgets “{texts[it]}”" for it in each.forgets]
        for statement in each.statements:
            texts[statement.id] = statement.text
            notes += [f"keeps “{statement.text}”"] * (statement.text != each.content)
            notes += [f"replaces “{texts[it]}”" for it in statement.replaces]
            notes += [f"may change “{it.text}”" for it in statement.conflicts]
        rows.append(
            [
                each.memory_action,
                plain(each.content).append(plain("".join(f"\n  {it}" for it in notes), "dim")),
            ]
        )
    print_table(["action", "what one user said"], rows, "\nThe memory gate")
    skipped = sum(each.memory_action == "skip" for each in messages)
    out.print(plain(f"A memory system is spared {skipped} of {len(messages)} messages."))


def _on_free_ports(settings: Settings) -> Settings:
    """Where a default port is taken and the user has not asked for it, use another."""
    moved: dict[str, Any] = {}
    for name, (port, form) in _ADDRESSES.items():
        if name not in settings.model_fields_set:
            try:
                require_free_port(name, LOOPBACK, port)
            except SurpriseError:
                moved[name] = form.format(free_port())
                tell(f"Port {port} is in use, so {name} is {moved[name]}.")
    return Settings(**settings.model_dump(exclude_unset=True) | moved)


async def _stream(settings: Settings, processes: list[ChildProcess], progress: Progress) -> list[Scored]:
    """Send the sample, and return its scored episodes."""
    episodes = sample_episodes(datetime.now(UTC))
    task = progress.add_task("Streaming the sample", total=len(episodes))
    scored: list[Scored] = []
    async with (
        alongside(watch(processes)),
        open_deployment(settings) as deployment,
        Client(settings) as client,
        aclosing(client.scored()) as results,
    ):
        # Weeks pass in seconds here, so each step gives the trainer the time that it would have had.
        for start in range(0, len(episodes), FIRST_BASELINE_AFTER):
            step = episodes[start : start + FIRST_BASELINE_AFTER]
            try:
                async with asyncio.timeout(_STEP_SECONDS):
                    for episode in step:
                        await client.send(episode)
                    for _ in step:
                        scored.append(await anext(results))
                        progress.advance(task)
                    await _until_trained(deployment, len(scored))
            except TimeoutError:
                raise SurpriseError(f"the demo stalled after {len(scored)} episodes") from None
    return scored


async def _until_trained(deployment: Deployment, seen: int) -> None:
    catalog = deployment.catalog
    while True:
        await catalog.catch_up()
        last = None
        if active := catalog.activations.get(DEFAULT_NAME):
            size = catalog.baselines[DEFAULT_NAME][active.version].episode_count
            last = LastTraining(active.seen, size, active.at)
        if not is_due(last, seen, time.time()):
            return
        await asyncio.sleep(0.1)
