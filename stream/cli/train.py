"""The `train` command."""

from pathlib import Path
from typing import Annotated

import typer

from stream.baselines.active import active_outlines, publish_baselines
from stream.cli.files import BadRecords, check_output, read_files, with_file_options
from stream.errors import SurpriseError
from stream.ingest.files import FileOptions, read_records
from stream.library.labels import decode_labels
from stream.library.training import Trained, save_baselines, train_records
from stream.runtime.deployment import Deployment, operate
from stream.runtime.outages import run_command
from stream.scoring.baseline import Baseline
from stream.scoring.engine import Engine
from stream.scoring.training.schedule import is_far_poorer
from stream.settings import Settings
from stream.terminal import counted, print_table, progress_bar, tell

_DEFAULT_OUTPUT = Path("baseline.bin")


@with_file_options
def train(
    settings: Settings,
    options: FileOptions,
    history: Annotated[Path, typer.Argument(help="Past episodes; - is standard input.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help=f"Where to save it; {_DEFAULT_OUTPUT} unless published."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="`id` and `surprising` for episodes of HISTORY.")
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Make it the running workers' baseline.")
    ] = False,
) -> None:
    """It exits with 1 if any record was rejected."""
    output = output or (None if publish else _DEFAULT_OUTPUT)
    if output:
        check_output(output, [history, labels])
    label_records = read_records(labels, FileOptions(encoding=options.encoding)) if labels else ()
    known_labels = decode_labels(label_records, str(labels))
    bad = BadRecords(history)
    # A running tenant keeps its embedding model until `baseline switch`.
    current = operate(settings, _current_baselines) if publish else {}
    with progress_bar() as progress:
        records = counted(progress, read_files([history], options), "Training")
        engine, days = Engine(settings), settings.training_days
        trained = train_records(engine, records, known_labels, days, bad.report, current)
    if not trained.baselines:
        raise SurpriseError(f"{history} holds no episode to train on.")
    _report(trained, history, days)
    if output:
        save_baselines(trained.baselines, output)
        tell(f"Saved to {output}.")
    if publish:
        _publish(settings, trained.baselines, current)
    bad.fail_if_any()


async def _current_baselines(deployment: Deployment) -> dict[str, Baseline]:
    return await active_outlines(deployment)


def _publish(settings: Settings, baselines: list[Baseline], current: dict[str, Baseline]) -> None:
    run_command(publish_baselines(settings, baselines))
    tell("Published to the workers.")
    for new in baselines:
        if (old := current.get(new.tenant)) and is_far_poorer(new.episode_count, old.episode_count):
            tell(
                f"The baseline that {new.tenant!r} had was trained on far more: {old.episode_count:,} "
                "episodes. `baseline rollback` brings it back."
            )


def _report(trained: Trained, history: Path, days: int) -> None:
    rows = [
        (each.tenant, each.version, f"{each.episode_count:,}", each.space or "none", "yes" * each.provisional)
        for each in trained.baselines
    ]
    print_table(["tenant", "version", "episodes", "vectors", "provisional"], rows)
    used = sum(each.episode_count for each in trained.baselines)
    if left_out := sum(trained.episodes_read.values()) - used:
        tell(f"Left out {left_out:,} that repeat an id or are older than the {days} days of training_days.")
    if labels := sum(each.label_count for each in trained.baselines):
        tell(f"Used {labels:,} labels.")
    for each in trained.baselines:
        if each.calibration.estimate:
            tell(f"{each.tenant}: {each.calibration.estimate}")
    if unmatched := trained.unmatched_labels:
        tell(f"{len(unmatched):,} labels name no episode of {history}, such as {unmatched[0].id!r}.")
