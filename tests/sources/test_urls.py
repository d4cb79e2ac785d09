"""Feeds and pages, from a real server through the real converters."""

import json
import re
import threading

import pytest

from tests.sources.support import alerts, body_of, paged_through, shown, watch
from tests.support.site import Page, item, posts_in, rss
from warmcron.runs.lifecycle.on_finished import FAILURES_BEFORE_PAUSE
from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.sources import feeds
from warmcron.store.records import SourceState

MONDAY = "Mon, 04 Jan 2027 00:00:00 GMT"


@pytest.fixture
def serve(world, site):
    """Serve a document, and return what a run is then shown of it."""
    watch(world, f"{site.url}/doc", more=site.allowed)

    async def serve(page, status="report"):
        site.pages["/doc"] = page
        return await shown(world, status)

    return serve


def shop(price, menu=300):
    links = "".join(f"<a href='/{n}'>Department {n}</a> " for n in range(menu))
    others = "".join(f"<p>The kettle has feature number {n}.</p>" for n in range(20))
    return (
        f"<html><title>Shop</title><nav>{links * 5}</nav><main><h1>Kettle</h1>{others}<p>{price}</p></main>"
    )


async def test_a_feed_gives_each_entry_once_though_it_is_edited_moves_or_comes_back(serve):
    assert posts_in(await serve(rss(2, 1))) == [2, 1]
    assert posts_in(await serve(rss(4, 1, 3, 2))) == [4, 3]
    assert await serve(rss(item(3, "Now with 12 comments."), 4)) is None
    assert posts_in(await serve(rss(1, 5, 5))) == [5]


async def test_entries_without_ids_of_their_own_are_told_apart(serve):
    def entry(n, key):
        return f"<item><title>Post {n}</title>{key}</item>"

    keys = ["<link>http://blog.example/</link>", "<guid>same</guid>", ""]
    old, new = ([entry(n + at * 10, key) for at, key in enumerate(keys) for n in ns] for ns in ((1, 2), (3,)))
    assert posts_in(await serve(rss(*old))) == [1, 2, 11, 12, 21, 22]
    assert posts_in(await serve(rss(*new, *old))) == [3, 13, 23]


def post(n, guid="", link="", day=0, text="What happened."):
    date = f"{day} Jan 2027 09:00:00 GMT" if day else ""
    fields = {"title": f"Post {n}", "guid": guid, "link": link, "pubDate": date, "description": text}
    return "<item>{}</item>".format("".join(f"<{k}>{v}</{k}>" for k, v in fields.items() if v))


LINK = "http://blog.example/"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param({"guid": f"{LINK}1"}, {"guid": "https://blog.example/1"}, id="the id changes"),
        pytest.param({"link": f"{LINK}1?token=a"}, {"link": f"{LINK}1?token=b"}, id="the link changes"),
        pytest.param({"link": LINK}, {"link": LINK, "day": 2}, id="another date"),
        pytest.param({"link": LINK}, {"link": LINK, "n": 11}, id="another title"),
        pytest.param({"link": LINK}, {"link": LINK, "text": "Corrected."}, id="another text"),
    ],
)
async def test_an_entry_without_a_steady_id_is_not_new_for_one_change(serve, before, after):
    await serve(rss(post(**{"n": 1, "day": 1} | before)))
    assert await serve(rss()) is None
    assert posts_in(await serve(rss(2, post(**{"n": 1, "day": 1} | after)))) == [2]


async def test_a_feed_that_is_read_through_fetch_shows_its_edits(world, site):
    watch(world, f'{{ tool = "fetch", input = {{ url = "{site.url}/feed" }} }}', more=site.allowed)
    for text in ("Investigating.", "Resolved."):
        site.pages["/feed"] = rss(item(1, text))
        message = await shown(world)
    assert "- Investigating.\n+ Resolved." in message
    assert await shown(world) is None


async def test_a_status_feed_can_use_one_link_and_title_again(serve):
    for day, text in [(1, "Down."), (2, "Up."), (3, "Down.")]:
        assert text in await serve(rss(post(1, link=LINK, day=day, text=text)))


async def test_entries_that_differ_only_in_their_links_are_each_new(serve):
    first, second = (post(1, guid=f"{LINK}?job={n}", day=1) for n in (1, 2))
    await serve(rss(first))
    assert re.findall(r"job=(\d)", await serve(rss(second, first))) == ["2"]


async def test_an_id_that_comes_to_be_shared_repeats_no_entry_and_hides_none(serve):
    for listed, new in [([1], [1]), ([2, 1], [2]), ([3], [3]), ([3, 2], [])]:
        assert posts_in(await serve(rss(*(post(n, guid="same") for n in listed))) or "") == new


@pytest.mark.parametrize("kind", ["atom", "json"])
async def test_dated_entries_come_newest_first_in_whatever_order_they_are_listed(serve, kind):
    def feed(*days):
        if kind == "json":
            items = [
                {"id": n, "title": f"Post {n}", "date_published": f"2027-01-0{n}T00:00:00Z"} for n in days
            ]
            return json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items})
        entry = (
            "<entry><id>urn:{0}</id><title>Post {0}</title><updated>2027-01-0{0}T00:00:00Z</updated></entry>"
        )
        return f'<feed xmlns="http://www.w3.org/2005/Atom">{"".join(map(entry.format, days))}</feed>'

    assert posts_in(await serve(feed(1, 3, 2))) == [3, 2, 1]
    assert posts_in(await serve(feed(1, 3, 2, 4, 5))) == [5, 4]


async def test_only_so_many_entries_are_remembered_besides_those_that_are_listed(world, serve, monkeypatch):
    monkeypatch.setattr(feeds, "REMEMBERED_ENTRIES", 10)
    for start in range(0, 150, 50):
        assert len(posts_in(await serve(rss(*range(start, start + 50), 9999)))) == 50 + (not start)
    assert len(world.all(SourceState)[0].seen) < 8 * (10 + 2 * 51) + 200


async def test_entries_that_a_failed_run_was_shown_are_kept_though_the_feed_drops_them(site, serve):
    await serve(rss(1))
    assert posts_in(await serve(rss(2, 1), "failed")) == [2]
    assert posts_in(await serve(rss(3), "failed")) == [3, 2]
    assert posts_in(await serve(rss(3), "quiet")) == [3, 2]
    assert await serve(rss(3)) is None
    assert [status for _, status in site.answered] == [200, 200, 200, 304, 304]


async def test_a_page_comes_whole_and_then_as_its_changes_and_its_menu_is_no_news(serve):
    assert "feature number 3" in await serve(shop("49 EUR"))
    assert await serve(shop("49 EUR", menu=310)) is None
    for status in ("failed", "report"):  # the change is still new, though the ETag is no longer
        message = await serve(shop("39 EUR"), status)
        assert "- 49 EUR\n+ 39 EUR" in message
        assert ("# Kettle" in message, "feature number 3" in message) == (True, False)
    assert await serve(shop("39 EUR")) is None


async def test_tokens_in_a_pages_forms_scripts_and_frames_are_no_news(serve):
    tokens = "<input type=hidden value={0}><script nonce={0}></script><iframe src='/ad?t={0}'></iframe>"
    assert "iframe" in await serve(shop("49 EUR" + tokens.format(1)))
    assert await serve(shop("49 EUR" + tokens.format(2))) is None


async def test_a_modification_time_makes_a_request_conditional_unless_it_is_that_very_second(site, serve):
    await serve(Page("one", headers={"Last-Modified": MONDAY, "Date": MONDAY}))
    later = {"Last-Modified": MONDAY, "Date": MONDAY.replace(":00 ", ":09 ")}
    assert "+ two" in await serve(Page("two", headers=later))
    assert await serve(Page("two", headers=later)) is None
    assert site.answered[-1] == ("/doc", 304)


async def test_a_redirect_that_leads_elsewhere_is_not_asked_about_the_old_document(site, serve):
    site.pages |= {f"/v{n}": Page(f"version {n}", headers={"Last-Modified": MONDAY}) for n in (1, 2)}
    await serve(Page(status=302, headers={"Location": "/v1"}))
    assert await serve(Page(status=302, headers={"Location": "/v1"})) is None
    assert "+ version 2" in await serve(Page(status=302, headers={"Location": "/v2"}))


async def test_show_all_gives_everything_whenever_any_source_has_news(world, site):
    everything = [f'{{ url = "{site.url}/{path}", show = "all" }}' for path in ("feed", "page")]
    watch(world, *everything, f"{site.url}/other", more=site.allowed)
    site.pages |= {"/feed": rss(1), "/page": "Price: 49", "/other": rss(10)}
    await shown(world)
    assert await shown(world) is None
    for path, feed, posts in [("/other", rss(11, 10), [1, 11]), ("/feed", rss(2, 1), [2, 1])]:
        site.pages[path] = feed
        message = await shown(world)
        assert (posts_in(message), "Price: 49" in message) == (posts, True)


async def test_match_keeps_a_pages_noise_and_a_feeds_other_entries_from_counting(world, site):
    sources = [f'{{ url = "{site.url}/{path}", match = "(?i)eur" }}' for path in ("feed", "page")]
    watch(world, *sources, more=site.allowed)
    site.pages |= {"/feed": rss(1, item(2, "In Europe")), "/page": "At 10:00\n49 EUR"}
    message = await shown(world)
    assert (posts_in(message), "49 EUR" in message, "10:00" in message) == ([2], True, False)
    site.pages |= {"/feed": rss(3, 1), "/page": "At 11:00\n49 EUR"}
    assert await shown(world) is None


async def test_a_failure_is_told_once_is_never_unchanged_and_loses_nothing(world, site, serve):
    await serve(rss(1))
    assert "It cannot be read" in await serve(Page(status=503))
    for page in (Page(status=500), "<html><h1>Are you a robot?</h1></html>", ""):
        site.pages["/doc"] = page
        occurrence = await world.run()
        assert (occurrence.status, occurrence.reason, occurrence.model_calls) == (
            "failed",
            "source_failed",
            0,
        )
    message = await serve(rss(2, 1))
    assert (posts_in(message), "can be read again" in message) == ([2], True)
    assert await serve(rss(2, 1)) is None
    broke, mended = alerts(world)
    assert (f"{site.url}/doc: It answered 503" in broke, "all of its sources again" in mended) == (True, True)


async def test_the_other_sources_go_on_while_one_fails_and_the_model_knows_of_the_gap(world, site):
    watch(world, f"{site.url}/gone", f"{site.url}/feed", f"{site.url}/still", more=site.allowed)
    for n, words in [(1, "It cannot be read"), (2, "It still cannot be read")]:
        site.pages |= {"/feed": rss(n), "/still": "The same."}
        message = await shown(world)
        assert (posts_in(message), words in message) == ([n], True)
    assert f"Nothing is new in: {site.url}/still" in message
    assert len(alerts(world)) == 1


async def test_one_dead_feed_among_others_fails_no_run_pauses_nothing_and_is_alerted_once(world, site):
    watch(world, f"{site.url}/gone", f"{site.url}/feed", more=site.allowed)
    site.pages["/feed"] = rss(1)
    await shown(world)
    endings = [await world.run() for _ in range(FAILURES_BEFORE_PAUSE + 1)]
    assert {(each.status, each.reason) for each in endings} == {("skipped", "source_failed")}
    assert (len(world.calls), len(alerts(world)), world.events("schedule.paused")) == (1, 1, [])


async def test_a_status_line_that_is_not_utf8_fails_its_source_and_not_the_run(serve):
    assert "404 Non trouv\ufffd" in await serve(Page(status=404, reason="Non trouvé"))


async def test_a_private_address_is_not_reached_unless_it_is_listed(world, site):
    watch(world, f"{site.url}/doc")
    assert "not listed in fetch_hosts" in await shown(world)
    assert not site.answered


async def test_sources_are_read_side_by_side_and_shown_in_their_order(world, site):
    together = threading.Barrier(8, timeout=30)
    site.pages |= {f"/{n}": Page(rss(n), held_by=together) for n in range(8)}
    watch(world, *(site.url + path for path in site.pages), more=site.allowed)
    assert posts_in(await shown(world)) == list(range(8))


async def test_a_backlog_shows_its_newest_can_be_paged_through_and_costs_one_run(world, site, serve):
    site.pages["/doc"] = rss(*range(1500, 0, -1))
    first, rest = await paged_through(world)
    assert len(first) < PAGE_CHARS + 1000
    assert posts_in(first) + posts_in(rest) == list(range(1500, 0, -1))
    assert f"{len(posts_in(rest)):,} older entries" in first
    assert await shown(world) is None


async def test_long_entries_are_shortened_so_that_every_headline_is_shown(world, site, serve):
    site.pages["/doc"] = rss(*(item(n, "Many words. " * 300 + f"End of {n}.") for n in range(80)))
    first, rest = await paged_through(world)
    assert (posts_in(first), "End of" in first) == (list(range(80)), False)
    assert rest.endswith("End of 79.")


async def test_a_long_page_shows_its_start_and_the_rest_follows_on(world, site, serve):
    site.pages["/doc"] = "<html><body>" + "".join(f"<p>Paragraph {n}.</p>" for n in range(5000))
    first, rest = await paged_through(world)
    whole = body_of(first).partition("\n[Cut at")[0] + rest
    assert whole.split("\n\n") == [f"Paragraph {n}." for n in range(5000)]


async def test_a_secret_in_a_url_is_sent_and_is_masked_in_the_page_and_in_errors(world, site):
    world.environ["FEED_TOKEN"] = "hunter-two"
    watch(world, f"{site.url}/${{FEED_TOKEN}}", f"{site.url}/b?api_key=0123456789abcdef0", more=site.allowed)
    site.pages["/hunter-two"] = rss(item(1, "Your key is hunter-two."))
    site.pages["/b?api_key=0123456789abcdef0"] = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    told = await shown(world) + alerts(world)[0]
    assert ("Your key is [secret]." in told, "image/png" in told) == (True, True)
    assert ("hunter-two" in told, "0123456789" in told) == (False, False)
