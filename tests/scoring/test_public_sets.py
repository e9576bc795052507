"""The floors that scores must hold on the public sets, with default settings."""

from functools import cache
from statistics import fmean

import numpy as np
import pytest

from stream import Settings
from stream.embedding.files import TRANSFORMER
from stream.library.evaluation import figures_of, measure_named, read_set, run_trial
from stream.scoring.engine import Engine
from tests.support.episodes import read_lines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trial(shared_data):
    @cache
    def run(name, feedback=0, embedder="static"):
        engine = Engine(Settings(embedder=embedder))
        return run_trial(engine, read_set(engine, shared_data / name).with_feedback(feedback), 60)

    return run


def figures(found, measure="surprise"):
    judged, labels = found
    return figures_of("", np.array(list(map(measure_named(measure), judged))), labels)


def test_the_transformer_finds_requests_that_are_out_of_scope(trial):
    assert figures(trial("clinc", 0, TRANSFORMER)).auroc >= 0.92
    assert figures(trial("clinc", 100, TRANSFORMER)).auroc >= 0.94


@pytest.mark.parametrize(
    ("name", "floors"), [("clinc", (0.92, 0.94)), ("tiage", (0.6, 0.75)), ("meld", (0.6, 0.77))]
)
def test_surprise_without_labels_and_with_a_hundred(trial, name, floors):
    assert figures(trial(name)).auroc >= floors[0]
    assert figures(trial(name, 100)).auroc >= floors[1]
    assert 0.02 <= figures(trial(name)).routine_flagged <= 0.1


def linked_episodes(results):
    """Give, by each episode's id, those of the episodes whose statements it replaces or conflicts with."""
    origin = {statement.id: each.id for each in results for statement in each.statements}
    return {
        each.id: {origin.get(id) for it in each.statements for id in it.replaces}
        | {conflict.episode_id for it in each.statements for conflict in it.conflicts}
        for each in results
    }


def test_changed_facts(trial, shared_data):
    revisions = "sgd_changes", "decode_pairs", "lme_updates"
    assert fmean(figures(trial(name), "revision").auroc for name in revisions) >= 0.75
    labels = read_lines((shared_data / "lme_updates/labels.jsonl").read_text())
    linked = linked_episodes(trial("lme_updates")[0])
    assert fmean(each["revises"] in linked[each["id"]] for each in labels if each["surprising"]) >= 0.5
    for chat in ("locomo", "realtalk"):
        assert fmean(each.memory_action == "update" for each in trial(chat)[0]) <= 0.05


def test_odd_results_and_loops(trial):
    results = figures(trial("tau_results"))
    assert results.recall >= 0.85
    assert results.routine_flagged <= 0.05
    assert figures(trial("repair_loops"), "loop").auroc >= 0.85


# The second floor is for the optional budget. Rules that were tuned on locomo held 0.7 there, but its
# licence keeps it out of the weights.
@pytest.mark.parametrize(("name", "within_budget"), [("locomo", 0.65), ("realtalk", 0.5)])
def test_what_to_remember(trial, name, within_budget):
    judged, is_needed = trial(name)
    assert np.array([each.memory_action != "skip" for each in judged])[is_needed].mean() >= 0.85
    assert figures(trial(name), "memory_worth").kept >= within_budget
