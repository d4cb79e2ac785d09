import csv
import shutil
import sqlite3
import struct
from contextlib import closing

import pytest

from tests.support.results import report
from tests.support.sinks import SmtpSink, WebhookSink, attachments_of, plain_text_of
from warmcron.simulator.script import Say, tool_use

pytestmark = pytest.mark.skipif(
    not (shutil.which("sqlite3") and shutil.which("gnuplot")), reason="sqlite3 or gnuplot is not on PATH"
)

ORDERS = [
    ("2026-12-27", "North", 99900),
    ("2026-12-28", "North", 1999),
    ("2026-12-30", "North", 120050),
    ("2027-01-03", "South, coast", 64007),
]
QUERY = """
    SELECT region, sum(cents) / 100.0 AS revenue, count(*) AS orders FROM orders
    WHERE day BETWEEN '2026-12-28' AND '2027-01-03' GROUP BY region
"""


@pytest.fixture(autouse=True)
def database(warmcron):
    path = warmcron.root / "schedules/sales-report.toml"
    path.write_text(path.read_text().replace("\nenabled = false", "\nenabled = true"))
    with closing(sqlite3.connect(warmcron.root / "sales.db")) as connection, connection:
        connection.execute("CREATE TABLE orders (day, region, cents)")
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?)", ORDERS)
    return warmcron.root / "sales.db"


def analyst(asked):
    """Tries to leave its bounds, then works from the rows that it was really given."""
    trespasses = [
        tool_use("sales_query", sql=each) for each in ("DELETE FROM orders", ".shell touch planted")
    ]
    steps = [
        Say(*trespasses),
        Say(tool_use("sales_query", sql=QUERY), tool_use("bar_chart")),
        Say(tool_use("read_file", path="chart.png")),
    ]
    if asked.turn < len(steps):
        return steps[asked.turn]
    rows = csv.DictReader(asked.body["messages"][4]["content"][0]["content"].splitlines())
    regions = {row["region"]: float(row["revenue"]) for row in rows}
    table = "".join(f"\n| {name} | {dollars} |" for name, dollars in regions.items())
    data = {"week_of": "2026-12-28", "revenue": round(sum(regions.values()), 2), "regions": regions}
    text = f"**North** leads.\n\n| Region | Revenue |\n|---|--:|{table}"
    return report(text, data=data, files=["chart.png", "figures.csv"])


def test_the_sales_report_queries_draws_looks_mails_and_posts(warmcron, database):
    warmcron.sim.model, before = analyst, database.read_bytes()
    with SmtpSink() as smtp, WebhookSink() as hook:
        warmcron.write(".env", f"SALES_MAIL_URL={smtp.url}\nSALES_HOOK_URL={hook.url}/figures")
        (ended,) = warmcron.json("run", "sales-report")
    (mail,), (post,) = smtp.received, hook.received
    _, refused, drawn, looked = (each.asked.results for each in warmcron.sim.exchanges)
    assert [each.is_error for each in (*refused, *drawn)] == [True, True, False, False]
    assert (database.read_bytes(), list(warmcron.root.rglob("planted"))) == (before, [])
    seen = warmcron.sim.exchanges[3].asked.body["messages"][-1]["content"][0]["content"]
    assert not looked[0].is_error
    assert "image" in [each["type"] for each in seen]

    regions = {"North": 1220.49, "South, coast": 640.07}
    assert (
        post.json["data"]
        == ended["data"]
        == {"week_of": "2026-12-28", "revenue": 1860.56, "regions": regions}
    )
    files = attachments_of(mail)
    assert (files, ended["delivery"]) == (post.files, "delivered")
    assert files["figures.csv"].splitlines() == [
        b"region,revenue,orders",
        b"North,1220.49,2",
        b'"South, coast",640.07,1',
    ]
    assert struct.unpack(">4s12xII", files["chart.png"][:24]) == (b"\x89PNG", 900, 500)
    assert plain_text_of(mail) == ended["result"]
    assert ">1220.49</td>" in mail.get_body("html").get_content()
