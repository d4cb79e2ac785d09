"""A result's data and files, read back through the commands, the API and the page."""

from hashlib import sha256

DATA = {"total": 19.99, "id": 10**20 + 1, "note": "<b>\x1b[2J"}
FILES = {"50% #1.html": b"<script>document.title = 'ran'</script>", "big.bin": bytes(range(256)) * 7000}


def test_commands_and_the_api_give_the_data_and_the_files(site, tmp_path):
    warmcron = site.warmcron
    key = site.reported("Text.", DATA, FILES)
    files = [(name, len(body), sha256(body).hexdigest()) for name, body in FILES.items()]
    for shown in (
        site.get(f"/api/occurrences/{key}").json(),
        site.get("/api/occurrences?schedule=report").json()[0],
        *warmcron.json("history", "report", "--limit", "1"),
        *warmcron.json("show", key),
        *warmcron.json("run", "report"),
    ):
        assert shown["data"] == DATA
        assert [(each["name"], each["size"], each["sha256"]) for each in shown["files"]] == files

    told = warmcron("show", key).out
    assert all(each in told for each in ('"id": 100000000000000000001', "big.bin  1.8 MB", "--save"))
    assert "\x1b" not in told
    warmcron("show", key, "--save", str(tmp_path / "new"))
    assert {each.name: each.read_bytes() for each in (tmp_path / "new").iterdir()} == FILES
    assert "exists already" in warmcron("show", key, "--save", str(tmp_path / "new"), status=1).err


def test_a_download_needs_the_token_and_is_never_served_as_its_own_type(site):
    files = f"/api/occurrences/{site.reported('Text.', DATA, FILES)}/files"
    assert site.get(f"{files}/big.bin").content == FILES["big.bin"]
    headers = site.get(f"{files}/50%25%20%231.html").headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''50%25%20%231.html"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert site.ask(f"{files}/big.bin").status_code == 401
    assert "no file named" in site.get(f"{files}/journal.db", 404).text
