"""The `consolidate` command, which does one day at once and reports on it."""

from datetime import UTC, date, datetime
from typing import Annotated

import typer

from stream.consolidation.boosts import DayReport
from stream.consolidation.partition import consolidate_day
from stream.consolidation.run import RunResult
from stream.errors import SurpriseError
from stream.runtime.deployment import Deployment, operate
from stream.schema.times import parse_day
from stream.settings import Settings
from stream.terminal import out, plain, print_table, progress_bar, tell


def consolidate(
    settings: Settings,
    given: Annotated[
        str, typer.Option("--date", metavar="DAY", help="A UTC day: today, yesterday or YYYY-MM-DD.")
    ] = "yesterday",
    republish: Annotated[
        bool, typer.Option("--republish", help="Also publish the records that are already on the topic.")
    ] = False,
) -> None:
    day = _day(given, datetime.now(UTC).date())

    async def run(deployment: Deployment) -> None:
        with progress_bar() as bar:
            task = bar.add_task("Partitions", total=len(deployment.partition_numbers))

            def show(done: int, waiting: bool) -> None:
                doing = "Waiting for another consolidator" if waiting else "Partitions"
                bar.update(task, completed=done, description=doing)

            outcome = await consolidate_day(deployment, day, republish=republish, progress=show)
        _print_report(day, outcome.report, settings.consolidation_novelty)
        tell(_what_was_published(outcome, deployment.topics.consolidated))

    operate(settings, run)


def _day(given: str, today: date) -> date:
    try:
        return parse_day(given, today)
    except ValueError as error:
        raise SurpriseError(f"--date: {error}, such as {today}") from None


def _print_report(day: date, report: DayReport, novelty: str) -> None:
    counts = (
        f"episodes {report.episodes:,}, agents {len(report.agents):,}, breakthroughs {report.breakthroughs:,}"
    )
    if report.breakthroughs:
        counts += f", mean chain length {report.linked / report.breakthroughs:.1f}"
    out.print(plain(f"{day} (UTC): {counts}"), soft_wrap=True)
    if not report.episodes:
        return
    rows = []
    for name, group in ((f"{novelty} > 0.7", report.high_novelty), ("the others", report.others)):
        salience = f"{group.mean_salience:.3f} to {group.mean_salience + group.mean_gain:.3f}"
        means = (f"{group.mean_boost:.3f}", salience) if group.episodes else ("-", "-")
        rows.append((name, f"{group.episodes:,}", f"{group.boosted:,}", *means))
    print_table(["", "episodes", "boosted", "mean boost", "mean salience"], rows)


def _what_was_published(outcome: RunResult, topic: str) -> str:
    if outcome.published:
        return f"Published to {topic}: {', '.join(f'{n:,} {kind}' for kind, n in outcome.published.items())}."
    if not outcome.report.episodes:
        return "No scored episode has a created_at on that day, so nothing was published."
    if not outcome.report.high_novelty.boosted + outcome.report.others.boosted:
        return "No episode earned a boost, so nothing was published."
    return f"Nothing has changed: the day's records are already on {topic}. --republish sends them again."
