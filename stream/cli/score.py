"""The `score` command."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec
import typer

from stream.cli.files import (
    BadRecords,
    FilesArgument,
    check_output,
    read_files,
    show_reading,
    with_file_options,
)
from stream.cli.overview import Overview
from stream.errors import SurpriseError
from stream.ingest.adapters import Reading
from stream.ingest.files import FileOptions
from stream.lessons.file_judge import FileJudge
from stream.library.scoring import Learner, OfflineScoring
from stream.library.training import load_baselines
from stream.scoring.engine import Engine
from stream.settings import Settings
from stream.terminal import counted, out, print_lines, print_scored, progress_bar, tell

DEFAULT_VERDICTS = Path("verdicts.jsonl")
DEFAULT_BUDGET = 100


@with_file_options
def score(
    settings: Settings,
    options: FileOptions,
    files: FilesArgument,
    baseline: Annotated[
        Path | None, typer.Option(help="A file from `train`. Without it, learn while reading.")
    ] = None,
    by: Annotated[
        Literal["episode", "session"],
        typer.Option(help="`session` lists whole runs, the most troubled first."),
    ] = "episode",
    ticks: Annotated[Path | None, typer.Option(help="Write the ticks to this file, as JSON Lines.")] = None,
    rejects: Annotated[Path | None, typer.Option(help="Write the rejected records to this file.")] = None,
    judge: Annotated[
        bool, typer.Option("--judge", help="Ask the LLM at SURPRISE_LLM_URL about a sample, too.")
    ] = False,
    verdicts: Annotated[
        Path | None, typer.Option(help=f"Add its verdicts to this labels file; unset is {DEFAULT_VERDICTS}.")
    ] = None,
    judge_budget: Annotated[
        int | None, typer.Option(min=1, help=f"Most episodes in that sample; unset is {DEFAULT_BUDGET}.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show how the file is read. Nothing is scored or written.")
    ] = False,
) -> None:
    """It exits with 1 if any record was rejected."""
    if dry_run:
        reading, bad = Reading(), BadRecords(files[0])
        show_reading(read_files(files, options, reading), reading, bad)
        bad.fail_if_any()
        return

    judging = open_judge(settings, judge, verdicts, judge_budget, [*files, baseline, ticks, rejects])
    for output, other in ((ticks, rejects), (rejects, ticks)):
        if output:
            check_output(output, [*files, baseline, other])
    records = read_files(files, options)
    scoring = OfflineScoring(
        Engine(settings),
        {each.tenant: each for each in load_baselines(baseline)} if baseline else Learner(settings),
    )
    as_table, repeats, tenants, overview = sys.stdout.isatty(), 0, set[str](), Overview()
    with ExitStack() as stack:
        tick_file = _open_output(stack, ticks)
        bad = BadRecords(files[0], _open_output(stack, rejects))
        progress = stack.enter_context(progress_bar(shown=by == "session" or not out.is_terminal))
        for batch in scoring.score(counted(progress, records, "Scoring")):
            if as_table or by == "session":
                overview.add(batch.scored, batch.ticks)
            if by == "episode" and as_table and batch.scored:
                print_scored(batch.scored, header=not tenants)
            elif by == "episode":
                print_lines(batch.scored)
            if tick_file:
                tick_file.write(msgspec.json.Encoder().encode_lines(batch.ticks))
            if judging:
                judging.show(batch.scored, batch.ticks)
            for each in batch.bad:
                bad.report(each)
            repeats += batch.repeats
            tenants.update(episode.tenant for episode in batch.scored)
    if by == "session" and as_table:
        overview.show_sessions()
    elif by == "session":
        print_lines(overview.sessions())
    if by == "session" and overview.without_session:
        tell(f"{overview.without_session:,} episodes have no session; add --map session_id=SOURCE.")
    if repeats:
        tell(f"Left out {repeats:,} that repeat an id which their agent had just sent.")
    if baseline and (missing := sorted(tenants - scoring.baselines.keys())):
        tell(f"{baseline} has no baseline for {', '.join(map(repr, missing[:5]))}; scored as new.")
    if judging:
        run_judge(judging)
    if as_table:
        overview.show_incidents()
    bad.fail_if_any()


def _open_output(stack: ExitStack, path: Path | None) -> BinaryIO | None:
    return stack.enter_context(path.open("wb")) if path else None


def open_judge(
    settings: Settings, wanted: bool, verdicts: Path | None, budget: int | None, others: list[Path | None]
) -> "FileJudge | None":
    """Check the flags before any scoring, and return the judge if one is wanted."""
    if not wanted:
        if verdicts or budget:
            raise SurpriseError("--verdicts and --judge-budget are for the judge; add --judge")
        return None
    path = verdicts or DEFAULT_VERDICTS
    check_output(path, others)
    judge = FileJudge(settings, budget or DEFAULT_BUDGET, path)
    path.open("ab").close()
    return judge


def run_judge(judge: "FileJudge") -> None:
    with progress_bar() as progress:
        judge.run(lambda cases: iter(progress.track(cases, description="Judging")))
    for why, count in judge.failures.most_common(3):
        tell(f"No verdict for {count:,}: {why}")
    if judge.failures and not (judge.verdicts or judge.reused):
        raise SurpriseError("the judge gave no verdict; try another llm_model, or other llm_options")
    surprising = sum(verdict.surprising for verdict in judge.verdicts)
    kept = f"; {judge.reused:,} were there already" if judge.reused else ""
    tell(f"Added {len(judge.verdicts):,} verdicts to {judge.path}, {surprising:,} of them surprising{kept}.")
