"""Longer runs of the fault tests and generators that CI runs short."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("executable", "test", "sizes"),
    [
        ("commits", "faults::every", {"FAULT_POINTS": "20000", "SEED": "2"}),
        ("segments", "merging::every", {"MERGE_SEEDS": "300"}),
        ("wire", "faults::kill::a_kill", {"KILLS": "100", "SEED": "2"}),
        ("wire", "faults::races", {"RACE_ROUNDS": "20"}),
        ("wire", "faults::layout::single_row", {"INSERTS": "100000"}),
        ("wire", "query_shapes", {"SHAPES": "5000", "SHAPES_FROM": "1000"}),
        ("wire", "generated_expressions", {"EXPRESSIONS": "5000", "SEED": "2"}),
    ],
)
def test_a_long_run(executable, test, sizes):
    command = ["cargo", "test", "--workspace", "--features", "distributed", "--locked"]
    command += ["--test", executable, test]
    run = subprocess.run(
        command, cwd=ROOT, env=os.environ | sizes, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "running 0 tests" not in run.stdout
