import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.cost.baselines import Baseline
from benchmarks.cost.measure import measure
from benchmarks.cost.setting import Refresh, Setting
from benchmarks.cost.workloads import read_folder

ROOT = Path(__file__).parents[2]
CHILD = [[500, 100, 3, 200], [2000, 100, 3, 200], [500, 200, 3, 0]]
SHAPE = {
    "name": "mixed",
    "period_s": 43_200,
    "schedules": 2,
    "own_tokens": 500,
    "calls": [[300, 100, 4, 1], [20_000, 100, 4, 700], [500, 300, 4, 400], [4000, 200, 4, 0]],
    "children_after": [2],
    "child_calls": CHILD,
}
TRACED = {"new_input_tokens": 900, "output_tokens": 50, "generation_seconds": None, "wait_seconds": 400}


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.cost", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_command_bills_a_folder_and_draws_its_chart(tmp_path):
    shapes = {"days": 1, "tool_tokens": 3000, "system_tokens": 3000, "workloads": [SHAPE]}
    (tmp_path / "schedules.json").write_text(json.dumps(shapes))
    calls = [TRACED | {"wait_kind": kind} for kind in ("tool", "human", "unknown")]
    traces = (json.dumps({"id": str(n), "prefix_tokens": 5000, "calls": calls}) for n in range(3))
    (tmp_path / "traces.jsonl").write_text("\n".join(traces))

    done = benchmark(
        "--workloads", tmp_path, "--price", "0.05", "--refresh", "hit-only", "--chart", tmp_path / "c.svg"
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Simulated")
    rows = {cells[1].strip(): cells for line in done.stdout.splitlines() if len(cells := line.split("|")) > 1}
    ratios = [float(cell.strip(" *")) for cell in rows["mixed"][3:9]]
    assert 1 < ratios[-1] < min(ratios[:-1])
    assert all(float(cell.strip(" *")) > 1 for cell in rows["recorded-traces"][3:9])
    assert "mixed" in "".join(ElementTree.parse(tmp_path / "c.svg").getroot().itertext())


def test_a_fleet_is_billed_for_each_kind_of_batch_and_no_result_is_late(tmp_path):
    run = [[300, 800, 10, 2], [1000, 800, 10, 2], [1000, 800, 10, 0]]
    job = {"name": "job", "cron": "0 7 * * *", "own_tokens": 500, "runs": [run]}
    fleet = {"name": "small", "days": 1, "tool_tokens": 8000, "system_tokens": 500, "jobs": [job]}
    (tmp_path / "fleets.json").write_text(json.dumps({"fleets": [fleet]}))

    done = benchmark("--workloads", tmp_path, "--price", "0.05", "--refresh", "hit-only", "--batches")

    assert done.returncode == 0, done.stderr
    lines = done.stdout.partition("With ready_within")[2].splitlines()
    rows = {cells[2]: cells for line in lines if "small" in (cells := [c.strip() for c in line.split("|")])}
    assert rows["2 minutes, 100% hits"][4:7:2] == ["2.00", "100%"]
    assert rows["never end"][6] == "0%"
    assert {cells[7] for cells in rows.values()} == {"0"}


def test_a_bad_trace_is_refused_with_its_line(tmp_path):
    (tmp_path / "traces.jsonl").write_text('\n{"id": "a"}')
    done = benchmark("--workloads", tmp_path)
    assert done.returncode == 2
    assert "traces.jsonl:2" in done.stderr


@pytest.mark.skipif("WARMCRON_TEST_WORKLOADS" not in os.environ, reason="WARMCRON_TEST_WORKLOADS is not set")
def test_no_daily_workload_is_much_dearer_than_its_best_baseline():
    workloads = read_folder(Path(os.environ["WARMCRON_TEST_WORKLOADS"]))
    daily = [each for each in workloads if len(each.runs) <= 7]
    with ThreadPoolExecutor(1) as pool:
        results = measure(daily, [Setting(Decimal("0.05"), Refresh.HIT_ONLY)], pool)
    assert results
    for result in results:
        assert result.planner <= Decimal("1.05") * min(result.baselines[name] for name in Baseline)
        assert result.pings_between_runs == 0
