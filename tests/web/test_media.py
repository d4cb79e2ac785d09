"""A run's images and PDFs on its page."""

from tests.support.media import pdf, picture, saved
from tests.web.test_browser import browser, expect, page, pytestmark  # noqa: F401
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.transaction import digest

NAME = "<b>chart & co.png"


def test_the_page_shows_images_and_offers_pdfs_to_those_with_the_token_alone(page, site):  # noqa: F811
    warmcron, files = site.warmcron, {NAME: saved(picture()), "report.pdf": pdf(2)}
    other = site.ended(site.start("job"))["occurrence_id"]
    warmcron.schedule('tools = ["read_file"]', "look")
    (folder := warmcron.root / "workspaces/look").mkdir(parents=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    warmcron.script(Say(*(tool_use("read_file", path=name) for name in files)), Say(finish("Seen.")))
    warmcron("run", "look")
    key = site.get("/api/occurrences").json()[0]["occurrence_id"]

    page.goto(f"{site.address}/occurrences/{key}")
    expect(page.get_by_alt_text(NAME)).to_have_js_property("naturalWidth", 200)
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF, 2 pages").click()
    assert download.value.path().read_bytes() == files["report.pdf"]
    assert site.ask(f"/occurrences/{key}/media/{digest(files[NAME])}").status_code == 401
    site.get(f"/occurrences/{other}/media/{digest(files[NAME])}", 404)
    site.get(f"/occurrences/{key}/media/%00", 404)
