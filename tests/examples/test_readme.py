"""The README's schedule, through the real daemon, on a blog that is served on loopback."""

import os
import re
import threading
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urljoin

import pytest
from selectolax.lexbor import LexborHTMLParser

from tests.support.command import command_in, until
from warmcron.simulator.script import Say, finish, tool_use

README = Path(__file__).parents[2] / "README.md"
SAVED_INDEX = os.environ.get("WARMCRON_TEST_BLOG")
PARAGRAPH = (
    "<p>This release mends a crash in the parser, and makes the <a href='/docs'>start-up</a> quicker.</p>"
)


@contextmanager
def serving(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=["made up", "saved"])
def index(request, tmp_path):
    if request.param == "saved":
        if not SAVED_INDEX:
            pytest.skip("WARMCRON_TEST_BLOG does not name the index page of a saved blog")
        return Path(SAVED_INDEX)
    (folder := tmp_path / "blog").mkdir()
    for n in range(10):
        (folder / f"{n}.html").write_text(f"<main><h1>Version 3.{n} is out</h1>{PARAGRAPH * 280}</main>")
    posts = "".join(
        f"<article><h2><a href='{n}.html'>Version 3.{n} is out</a></h2>{PARAGRAPH}</article>"
        for n in range(10)
    )
    (folder / "index.html").write_text(f"<title>News</title><nav><a href='/about'>About</a></nav>{posts}")
    return folder / "index.html"


def test_the_readmes_schedule_is_shown_every_headline_and_link_and_finishes_under_its_cap(tmp_path, index):
    links = LexborHTMLParser(index.read_text()).css(
        "article header a[href], article :is(h1, h2, h3) a[href], .header a[href]"
    )
    with serving(index.parent) as host, command_in(tmp_path) as warmcron:
        address = f"http://{host}/{index.name}"
        posts = {urljoin(address, link.attributes["href"]): " ".join(link.text().split()) for link in links}
        schedule = re.search(r"(?s)```toml\n(.*?)```", README.read_text())[1].replace(
            "https://blog.python.org", address
        )
        warmcron.write("schedules/news.toml", f'{schedule}options.fetch_hosts = ["{host}"]\n')
        warmcron.script(
            Say(*(tool_use("fetch", url=url) for url in list(posts)[:4])),
            Say(finish("Four posts are new."), output_tokens=900),
        )
        assert warmcron.json("check")[0]["notes"] == []
        # Due every second, so that the daemon's own timer starts it.
        daemon = warmcron.daemon(WARMCRON_SCHEDULES__NEWS__EVERY="1s")
        ended, again, *_ = until(lambda: (found := daemon.events("occurrence.finished"))[1:] and found)
        until(lambda: list((tmp_path / "reports").glob("*.md")))
        daemon.stop()

    assert (ended["status"], Decimal(ended["total_usd"]) < Decimal("0.50")) == ("succeeded", True)
    assert (again["reason"], again["model_calls"]) == ("unchanged", 0)
    first, second = (each.asked for each in warmcron.sim.exchanges)
    assert len(posts) >= 10
    assert [each for post in posts.items() for each in post if each not in first.first_text] == []
    assert not [result for result in second.results if result.is_error or "[Cut at" in result.text]
