"""The `baseline` commands."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from stream.baselines.active import active_entry, find_version, is_answered, request_refresh, roll_back
from stream.baselines.from_history import switch_model, tenants_on_other_embedders
from stream.errors import SurpriseError
from stream.flags import name_option, with_settings
from stream.library.training import save_baselines
from stream.runtime.deployment import Deployment, operate
from stream.schema.episode import DEFAULT_NAME
from stream.schema.limits import MAX_DIMENSION
from stream.scoring.engine import Engine
from stream.scoring.spaces import Space
from stream.settings import Settings
from stream.terminal import print_table, tell

group = typer.Typer(no_args_is_help=True)

Tenant = Annotated[str, name_option(help="Whose baseline.")]
AnyTenant = Annotated[str | None, name_option(help="Only this tenant.")]


@group.command("list")
@with_settings
def list_baselines(settings: Settings, tenant: AnyTenant = None) -> None:
    """Show the stored versions, newest first."""

    async def rows(deployment: Deployment) -> list[tuple[str, ...]]:
        catalog = deployment.catalog
        return [
            (
                name,
                each.version,
                "active" * (each.version == activation.version),
                f"{each.episode_count:,}",
                f"{datetime.fromtimestamp(each.published_at, UTC):%Y-%m-%d %H:%M}",
                each.vectors or "none",
                f"{each.label_count:,}",
                each.reason or "",
            )
            for name, activation in sorted(catalog.activations.items())
            for each in reversed(catalog.baselines.get(name, {}).values())
            if tenant in (None, name)
        ]

    if found := operate(settings, rows):
        print_table(
            ["tenant", "version", "", "episodes", "published (UTC)", "vectors", "labels", "reason"], found
        )
    else:
        tell("There is no baseline yet. The trainer builds a tenant's first after 50 episodes.")


@group.command()
@with_settings
def refresh(
    settings: Settings,
    tenant: AnyTenant = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the trainer.")] = 30,
) -> None:
    """Have the trainer build new baselines now."""

    async def request(deployment: Deployment) -> None:
        tenants = [name for name in await deployment.index.totals() if tenant in (None, name)]
        if not tenants:
            raise SurpriseError(
                f"No episode of {f'tenant {tenant!r}' if tenant else 'any tenant'} has been scored."
            )
        requests, catalog = await request_refresh(deployment, tenants), deployment.catalog
        deadline = asyncio.get_running_loop().time() + wait
        while asyncio.get_running_loop().time() < deadline and not all(
            is_answered(catalog, each) for each in requests
        ):
            await asyncio.sleep(0.1)
            await catalog.catch_up()
        for each in requests:
            if is_answered(catalog, each) and (active := active_entry(catalog, each.tenant)):
                tell(f"{each.tenant}: {active.version} is active, from {active.episode_count:,} episodes.")
            else:
                tell(f"{each.tenant}: requested; a running trainer will build it.")

    operate(settings, request)


@group.command()
@with_settings
def rollback(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(help="Unset is the one before the active one.")] = None,
    tenant: Tenant = DEFAULT_NAME,
) -> None:
    """Make an earlier version active, until the next one is due."""
    tell(
        f"{tenant}: {operate(settings, lambda system: roll_back(system, tenant, version)).version} is active."
    )


@group.command()
@with_settings
def export(
    settings: Settings,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save it.")],
    version: Annotated[str | None, typer.Argument(help="Unset is the active one.")] = None,
    tenant: Tenant = DEFAULT_NAME,
) -> None:
    """Save a version as a file for `score --baseline`."""
    baseline = operate(settings, lambda system: system.baselines.load(find_version(system, tenant, version)))
    save_baselines([baseline], output)
    tell(f"Saved {baseline.version} to {output}.")


@group.command()
@with_settings
def switch(
    settings: Settings,
    dimension: Annotated[
        int | None, typer.Option(min=1, max=MAX_DIMENSION, help="Unset is our own embedder's vectors.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The new `embedding_model`, if episodes name it.")] = None,
    tenant: Tenant = DEFAULT_NAME,
    everyone: Annotated[
        bool, typer.Option("--all", help="Every tenant whose text we embed with another model.")
    ] = False,
) -> None:
    """Move a tenant to the configured embedder, or to its producers' next model before they change."""
    if model and not dimension:
        raise SurpriseError("--model needs --dimension.")
    if everyone and (dimension or tenant != DEFAULT_NAME):
        raise SurpriseError("--all moves tenants to the configured embedder. Leave out the other options.")
    engine = Engine(settings)
    if dimension:
        space = Space(model, dimension)
    else:
        space = Space(engine.embedder.model, engine.embedder.embed([""]).shape[1])

    async def run(deployment: Deployment) -> None:
        tenants = await tenants_on_other_embedders(deployment, engine, space) if everyone else [tenant]
        if not tenants:
            tell(f"No tenant's text is embedded with another model than {space.model!r}.")
        async for baseline in switch_model(deployment, engine, tenants, space):
            said = f"{baseline.tenant} takes {space} from now on."
            if baseline.episode_count:
                said += f" Its baseline was trained on {baseline.episode_count:,} episodes of its history."
            tell(said + " Scores are provisional until it has 200 such episodes." * baseline.provisional)

    operate(settings, run)
