"""The `score` command."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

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
from stream.library.scoring import Learner, OfflineResults, OfflineScoring
from stream.library.training import load_baselines
from stream.scoring.engine import Engine
from stream.settings import Settings
from stream.terminal import counted, out, print_lines, print_scored, progress_bar, tell

if TYPE_CHECKING:
    from stream.lessons.file_judge import FileJudge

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
    printer = _Printer(by_session=by == "session")
    with ExitStack() as stack:
        tick_file = _open_output(stack, ticks)
        bad = BadRecords(files[0], _open_output(stack, rejects))
        progress = stack.enter_context(progress_bar(shown=by == "session" or not out.is_terminal))
        for batch in scoring.score(counted(progress, records, "Scoring")):
            printer.add(batch)
            if tick_file:
                tick_file.write(msgspec.json.Encoder().encode_lines(batch.ticks))
            if judging:
                judging.show(batch.scored, batch.ticks)
            for each in batch.bad:
                bad.report(each)
    printer.finish()
    if baseline and (missing := sorted(printer.tenants - scoring.baselines.keys())):
        tell(f"{baseline} has no baseline for {', '.join(map(repr, missing[:5]))}; scored as new.")
    if judging:
        judging.run()
    if printer.as_table:
        printer.overview.show_incidents()
    bad.fail_if_any()


class _Printer:
    """Prints episodes as they are scored or sessions at the end, as a table or as JSON Lines."""

    def __init__(self, by_session: bool) -> None:
        self._by_session, self._repeats = by_session, 0
        self.as_table, self.overview, self.tenants = sys.stdout.isatty(), Overview(), set[str]()

    def add(self, batch: OfflineResults) -> None:
        if self.as_table or self._by_session:
            self.overview.add(batch.scored, batch.ticks)
        if batch.scored and not self._by_session:
            if self.as_table:
                print_scored(batch.scored, header=not self.tenants)
            else:
                print_lines(batch.scored)
        self._repeats += batch.repeats
        self.tenants.update(episode.tenant for episode in batch.scored)

    def finish(self) -> None:
        if self._by_session:
            if self.as_table:
                self.overview.show_sessions()
            else:
                print_lines(self.overview.sessions())
            if count := self.overview.without_session:
                tell(f"{count:,} episodes have no session; add --map session_id=SOURCE.")
        if self._repeats:
            tell(f"Left out {self._repeats:,} that repeat an id which their agent had just sent.")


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
    from stream.lessons.file_judge import FileJudge  # Its HTTP client is slow to import.

    path = verdicts or DEFAULT_VERDICTS
    check_output(path, others)
    return FileJudge(settings, budget or DEFAULT_BUDGET, path)
