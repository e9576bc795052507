"""Where compiled loops are kept, and when they are compiled again."""

import os
import subprocess
import sys

import pytest

LOOP = """
from stream.compiled import compiled
from loops.constants import STEP

@compiled
def stepped(number):
    return number + STEP
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "loops").mkdir()
    (tmp_path / "loops" / "loop.py").write_text(LOOP)

    def run(step, then="", **environment):
        (tmp_path / "loops" / "constants.py").write_text(f"STEP = {step}")
        command = [sys.executable, "-B", "-c", f"from loops.loop import stepped\n{then}\nprint(stepped(1))"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.stdout == f"{1 + step}\n", done.stderr
        return done.stderr

    return run


def test_a_loop_is_compiled_again_only_after_its_folder_has_changed(run):
    assert ["first run only" in run(step) for step in (1, 1, 2)] == [True, False, True]


def test_a_loop_is_not_kept_for_source_that_changed_after_its_import(run):
    run(1, then="open('loops/constants.py', 'w').write('STEP = 2')")
    assert "Compiling" in run(2)


def test_a_loop_runs_where_no_folder_can_keep_it(run, tmp_path):
    # A file in a folder's place stops root too.
    (blocked := tmp_path / "loops" / "__pycache__").touch()
    assert "set NUMBA_CACHE_DIR" in run(1, XDG_CACHE_HOME=str(blocked), NUMBA_CACHE_DIR="")


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_file_that_was_cut_short_is_replaced(run, tmp_path, pattern):
    run(1)
    (kept,) = tmp_path.rglob(pattern)
    kept.write_bytes(b"")
    assert ["Compiling" in run(1) for _ in range(2)] == [True, False]


def test_a_loop_runs_where_it_cannot_be_saved(run, tmp_path):
    (tmp_path / "loops" / "__pycache__" / "saving.lock").mkdir(parents=True)
    assert ["Compiling" in run(1) for _ in range(2)] == [True, True]


def test_turning_the_compiler_off_is_explained(run):
    with pytest.raises(AssertionError, match="Unset NUMBA_DISABLE_JIT"):
        run(1, NUMBA_DISABLE_JIT="1")
