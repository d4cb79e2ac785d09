import sys

import pytest

from benchmarks.soak.endurance import soak
from benchmarks.soak.workload import write_schedules


@pytest.mark.skipif(sys.platform != "linux", reason="it measures through /proc")
def test_days_of_faults_leave_no_process_file_or_journal_growing(tmp_path):
    write_schedules(tmp_path, count=10, daily_share=1)
    soaked = soak(tmp_path, days=6, retention="1d", report=lambda sample: None)

    settled, last = soaked.samples[2], soaked.samples[-1]
    assert soaked.endings == {"succeeded": 60}
    assert soaked.faults
    assert soaked.ledger >= soaked.bill
    assert last.processes <= settled.processes
    # Pools keep a connection or two more after a busy day.
    assert last.open_files <= max(each.open_files for each in soaked.samples[:3]) + 6
    assert last.journal_mb <= settled.journal_mb * 1.2
