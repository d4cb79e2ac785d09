"""The guide's report, with real sqlite3 and gnuplot, from the database to the mail and the webhook."""

import csv
import shutil
import struct

import pytest

from tests.examples.reader import MAIL_URL
from tests.support.results import report
from tests.support.sinks import SmtpSink, WebhookSink, attachments_of, plain_text_of
from warmcron.simulator.script import Say, tool_use

pytestmark = pytest.mark.skipif(
    not (shutil.which("sqlite3") and shutil.which("gnuplot")), reason="sqlite3 or gnuplot is not on PATH"
)

QUERY = """
    SELECT region, sum(cents) / 100.0 AS revenue, count(*) AS orders FROM orders
    WHERE day > date((SELECT max(day) FROM orders), '-7 days') GROUP BY region
"""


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


def test_the_sales_report_queries_draws_looks_mails_and_posts(follow):
    with SmtpSink() as smtp, WebhookSink() as hook:
        reader = follow("guide/report.md", {MAIL_URL: smtp.url, "https://example.com": hook.url})
        warmcron, reader.sim.model = reader.warmcron, analyst
        reader.daemon("sales-report")
        reader.sees("week_of", reader.types("warmcron run"))
        (mail,), (post,) = smtp.wait_for(), hook.wait_for()
    (ended,) = warmcron.json("history")
    _, refused, drawn, looked = (each.asked.results for each in warmcron.sim.exchanges)
    assert [each.is_error for each in (*refused, *drawn)] == [True, True, False, False]
    assert not list(warmcron.root.rglob("planted"))
    seen = warmcron.sim.exchanges[3].asked.body["messages"][-1]["content"][0]["content"]
    assert not looked[0].is_error
    assert "image" in [each["type"] for each in seen]

    regions = {"North": 1220.45, "South": 640.08}
    assert (
        post.json["data"]
        == ended["data"]
        == {"week_of": "2026-12-28", "revenue": 1860.53, "regions": regions}
    )
    files = attachments_of(mail)
    assert files == post.files
    assert files["figures.csv"].splitlines() == [
        b"region,revenue,orders",
        b"North,1220.45,7",
        b"South,640.08,7",
    ]
    assert struct.unpack(">4s12xII", files["chart.png"][:24]) == (b"\x89PNG", 900, 500)
    assert plain_text_of(mail) == ended["result"]
    assert ">1220.45</td>" in mail.get_body("html").get_content()
