import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from stream import SurpriseError
from stream.cli.main import command_tree
from stream.library.evaluation import figures_of, mean_of
from tests.scoring.worlds import World, surprises
from tests.support.episodes import write_lines


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A set in which only the trace tells the labels."""
    monkeypatch.chdir(tmp_path)
    world, folder = World(), tmp_path / "calls"
    folder.mkdir()
    history = world.routine(200, trace={"success": True})
    test = [world.routine(1, trace={"success": row % 10 != 9})[0] for row in range(200)]
    labels = [{"id": each["id"], "surprising": not each["trace"]["success"]} for each in test[20:]]
    for name, records in {"train": history, "test": test, "labels": labels}.items():
        write_lines(folder / f"{name}.jsonl", records)
    return folder, history, test, [label["surprising"] for label in labels]


def run(*arguments):
    app = command_tree(["evaluate"])
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).stdout


def test_figures_have_their_known_values():
    scores, labels = np.array([0.9, 0.8, 0.5, 0.1, 0.2]), np.array([True, False, True, False, False])
    found = figures_of("a", scores, labels)
    assert (found.auroc, found.average_precision) == pytest.approx((5 / 6, 5 / 6))
    assert (found.precision, found.recall, found.flagged, found.routine_flagged) == (0.5, 0.5, 0.4, 1 / 3)
    one_sided = figures_of("b", scores[2:], np.zeros(3, bool))
    assert (one_sided.auroc, one_sided.precision, one_sided.recall) == (None, None, None)
    assert mean_of([found, one_sided]).auroc == found.auroc


def test_it_agrees_with_train_and_score_and_drops_the_trace_unless_asked(example):
    folder, history, test, truth = example
    kept = json.loads(run(folder, "--json", "--keep-trace"))
    assert kept["auroc"] == roc_auc_score(truth, surprises(test, history)[20:]) > 0.95
    assert json.loads(run(folder, "--json"))["auroc"] < 0.7


def test_it_measures_a_named_signal_and_the_positives_kept_at_a_budget(example):
    def kept(*flags):
        return json.loads(run(example[0], "--json", "--keep-trace", *flags))["kept"]

    assert kept("--measure", "signals.failure", "--budget", 0.05) == pytest.approx(0.5)
    assert kept("--measure", "failure") == 1
    assert kept("--measure", "revision") == pytest.approx(0.25)  # All tie.
    with pytest.raises(SurpriseError, match=r"no measure 'revisions'.*memory_worth.*revision"):
        kept("--measure", "revisions")


def test_it_prints_a_table_and_draws_a_plot(example):
    table = run(example[0], "--feedback", 100)
    assert table.splitlines()[-1].split()[:3] == ["calls", "80", "10%"]
    assert (example[0].parent / "evaluation.png").read_bytes().startswith(b"\x89PNG")


def test_it_gives_the_estimate_beside_the_measured_precision(example):
    found = json.loads(run(example[0], "--json", "--keep-trace", "--feedback", 100))
    assert found["estimated_precision"] == pytest.approx(found["precision"], abs=0.2)
    assert json.loads(run(example[0], "--json"))["estimated_precision"] is None


@pytest.mark.parametrize(
    ("file", "text", "flags", "message"),
    [
        ("labels.jsonl", None, [], "has no labels.jsonl"),
        ("labels.jsonl", '{"id": "nobody", "surprising": true}', [], "no label in"),
        ("test.jsonl", '{"content": "fine"}\n{"content": 3}', [], "test.jsonl:2: content"),
        ("other", "", ["--feedback", 180], "leaves none to judge"),
        ("other", "", ["--plot", "curves.txt"], "end its name in .png"),
    ],
)
def test_a_bad_set_is_named(example, file, text, flags, message):
    path = example[0] / file
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(SurpriseError, match=message):
        run(example[0], *flags)
