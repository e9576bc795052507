"""`train`, `score` and settings, with no server."""

import base64
import json

import pytest

from stream import SurpriseError
from stream.settings import load_settings
from stream.terminal import plain
from tests.support.bad_records import BAD_RECORDS
from tests.support.episodes import make_episodes, read_lines, write_lines
from tests.support.system import run_cli


def test_bad_records_are_reported_by_line_and_their_neighbours_scored(tmp_path):
    write_lines(tmp_path / "history.jsonl", make_episodes(250))
    assert run_cli("train", "history.jsonl", "-o", "baseline", cwd=tmp_path).returncode == 0
    good = make_episodes(len(BAD_RECORDS), seed=1)
    lines = [
        line
        for each, (raw, *_) in zip(good, BAD_RECORDS, strict=True)
        for line in (json.dumps(each), raw.decode())
    ]
    (tmp_path / "live.jsonl").write_text("\n".join(lines))

    outputs = "--ticks", "ticks.jsonl", "--rejects", "rejects.jsonl"
    result = run_cli("score", "live.jsonl", "--baseline", "baseline", *outputs, cwd=tmp_path)
    assert result.returncode == 1
    for published in (result.stdout, (tmp_path / "ticks.jsonl").read_text()):
        assert [each["id"] for each in read_lines(published)] == [each["id"] for each in good]
    rejects = read_lines((tmp_path / "rejects.jsonl").read_text())
    for number, (found, (raw, cause, _)) in enumerate(zip(rejects, BAD_RECORDS, strict=True), 1):
        assert (base64.b64decode(found["original"]), found["cause"]) == (raw, cause)
        assert f"live.jsonl:{2 * number}: {found['reason']}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("score", "absent.jsonl"), "absent.jsonl: No such file"),
        (("score", "a.jsonl", "--baseline", "a.jsonl"), "this is not a baseline"),
        (("score", "a.jsonl", "--ticks", "a.jsonl"), "would overwrite"),
        (("score", ".", "--ticks", "a.jsonl"), "a part of the folder"),
        (("train", "a.jsonl", "-o", "a.jsonl"), "would overwrite"),
    ],
)
def test_mistakes_get_a_message_and_destroy_nothing(tmp_path, arguments, message):
    path = write_lines(tmp_path / "a.jsonl", make_episodes(1))
    result = run_cli(*arguments, cwd=tmp_path)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert read_lines(path.read_text()) == make_episodes(1)


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    file.write_text("\ufeffpartitions = 1\ntraining_days = 1\nmax_tenants = 1\n")
    monkeypatch.setenv("SURPRISE_PARTITIONS", "2")
    monkeypatch.setenv("SURPRISE_TRAINING_DAYS", "2")
    settings = load_settings(file, partitions=3)
    assert (settings.partitions, settings.training_days, settings.max_tenants) == (3, 2, 1)
    with pytest.raises(SurpriseError, match="did you mean partitions"):
        load_settings(file, partition=3)


def test_users_text_is_neither_markup_nor_an_escape_sequence():
    assert plain("[red]a\x1b[2J\u202e").plain == "[red]a\\x1b[2J\\u202e"
