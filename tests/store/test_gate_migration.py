import io
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from warmcron.sources.diff import compare
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter
from warmcron.store import migrations

SCHEDULE = """
    INSERT INTO schedules (id, timetable, accounted_until, failures, memory, gate_digest, gate_lines)
    VALUES ('job', '', 0, 0, '', 'digest', 'lines')
"""


def test_the_lines_that_a_gate_had_printed_are_still_known_after_the_migration():
    hashes = compare(io.BytesIO(b"a\nb\n"), Seen(), TextFilter(str)).seen.hashes
    with sa.create_engine("sqlite://").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0004")
        connection.exec_driver_sql("INSERT INTO blobs VALUES ('lines', ?)", (hashes,))
        connection.exec_driver_sql(SCHEDULE)
        migrations.upgrade(connection)
        seen = connection.exec_driver_sql("SELECT seen FROM sources WHERE id = 'job/gate'").scalar()
    diff = compare(io.BytesIO(b"b\nc\n"), Seen.decoded(seen), TextFilter(str)).diff
    assert diff == "- (1 line is gone here)\n+ c\n"
