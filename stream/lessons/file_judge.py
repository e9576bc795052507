"""The judge of `score --judge`, which rates a sample of a file and writes the verdicts to another."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from stream.errors import SurpriseError
from stream.lessons.judging import EARLIER_EPISODES, Case, JudgedEpisode, Shortlist
from stream.lessons.llm import Llm, MisconfiguredError, NoAnswerError
from stream.lessons.prompts import judge_question
from stream.schema.outputs import Scored, Tick, Verdict
from stream.settings.services import LlmSettings
from stream.terminal import progress_bar, tell


class FileJudge:
    """`show` it every episode, then `run` it. A verdict that `path` holds is not paid for again."""

    def __init__(self, settings: LlmSettings, budget: int, path: Path) -> None:
        self._llm, self._budget, self._path = Llm(settings), budget, path
        self._concurrency = settings.llm_concurrency
        self._known = _read_verdicts(path)
        path.open("ab").close()  # A path that cannot be written fails before any scoring.
        self._shortlist = Shortlist[Case](budget)
        self._earlier = defaultdict[tuple[str | int | None, ...], deque[JudgedEpisode]](
            lambda: deque(maxlen=EARLIER_EPISODES)
        )
        self._verdicts: list[Verdict] = []
        self._failures = Counter[str]()

    def show(self, scored: Iterable[Scored], ticks: Iterable[Tick]) -> None:
        for episode in map(JudgedEpisode.from_outputs, scored, ticks):
            earlier = self._earlier[episode.person]
            if episode.can_be_judged:
                self._shortlist.offer(episode.tenant, episode.priority, Case(episode, tuple(earlier)))
            earlier.append(episode)

    def run(self) -> None:
        """Judge the sample, and say how it went. Raise SurpriseError if the endpoint is of no use."""
        sample = list(islice(iter(self._shortlist.take, None), self._budget))
        # A verdict without a user is for whoever has that id, as any label is.
        new = [case for case in sample if self._known.isdisjoint(_names_of(case.episode))]
        with self._path.open("a+b") as file, progress_bar() as progress:
            _end_line(file)
            asyncio.run(self._judge_all(iter(progress.track(new, description="Judging")), file))
        for why, count in self._failures.most_common(3):
            tell(f"No verdict for {count:,}: {why}")
        added, reused = self._verdicts, len(sample) - len(new)
        if self._failures and not (added or reused):
            raise SurpriseError("the judge gave no verdict; try another llm_model, or other llm_options")
        surprising = sum(verdict.surprising for verdict in added)
        kept = f"; {reused:,} were there already" if reused else ""
        tell(f"Added {len(added):,} verdicts to {self._path}, {surprising:,} of them surprising{kept}.")

    async def _judge_all(self, cases: Iterator[Case], file: BinaryIO) -> None:
        fatal: list[NoAnswerError] = []

        async def work() -> None:
            while not fatal and (case := next(cases, None)):
                try:
                    verdict = case.verdict(await self._llm.ask(judge_question(case)), self._llm.model)
                except NoAnswerError as error:
                    self._failures[str(error)] += 1
                    if isinstance(error, MisconfiguredError) or self._llm.is_down:
                        fatal.append(error)
                else:
                    self._verdicts.append(verdict)
                    file.write(msgspec.json.encode(verdict) + b"\n")
                    file.flush()

        async with self._llm:
            await asyncio.gather(*(work() for _ in range(self._concurrency)))
        if fatal:
            raise SurpriseError(f"{fatal[0]}. The verdicts so far are in {self._path}; run it again to go on")


def _names_of(episode: JudgedEpisode) -> list[tuple[str, str, str | None, str]]:
    return [episode.identity, episode._replace(user_id=None).identity]


def _read_verdicts(path: Path) -> set[tuple[str, str, str | None, str]]:
    try:
        verdicts = msgspec.json.Decoder(Verdict).decode_lines(path.read_bytes() if path.is_file() else b"")
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SurpriseError(
            f"{path} holds something other than verdicts ({error}); name another file with --verdicts"
        ) from None
    return {(each.tenant, each.agent_id, each.user_id, each.id) for each in verdicts}


def _end_line(file: BinaryIO) -> None:
    """End the last line, since an editor may have dropped its line feed."""
    if file.seekable() and (size := file.tell()):
        file.seek(size - 1)
        if file.read(1) != b"\n":
            file.write(b"\n")
