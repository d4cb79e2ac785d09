"""The README and the manual: every TOML example loads, and every relative link leads somewhere."""

import os
import re
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.support.first_release import extract
from warmcron.config.settings import Settings
from warmcron.config.variables import REFERENCE
from warmcron.runs.validation import load_catalog

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)|\b(?:src|href)=\"([^\"]+)\"")
SECTIONS = {*Settings.model_fields, "defaults", "schedules"}

# What a page's examples of a schedule use without declaring it.
DECLARED = """
tools.disk_usage.command = ["du"]
mcp.github.command = ["true"]
"""
URLS = {"DATABASE_URL": "postgresql://db.example.com/warmcron"}


def name_of(page):
    return str(page.relative_to(ROOT))


def examples():
    for page in PAGES:
        if page.parent.name == "guide":  # tests/examples runs these whole, since a job can span several files
            continue
        for number, text in enumerate(toml_in(page), 1):
            yield pytest.param(text, id=f"{name_of(page)}-{number}")


def toml_in(page):
    return [textwrap.dedent(text) for language, text in FENCE.findall(page.read_text()) if language == "toml"]


def values_of(table, *keys):
    """The values of these keys, at any depth."""
    for key, value in table.items():
        if key in keys:
            yield value
        elif isinstance(value, dict):
            yield from values_of(value, *keys)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def provide(folder, text):
    """Makes the files and programs that an example names, and returns its variables."""
    table = tomllib.loads(text)
    for name in values_of(table, "prompt_file", "system_file"):
        write(folder / name, "Text.")
    for names in values_of(table, "skills"):
        for name in names:
            write(folder / name / "SKILL.md", "---\ndescription: A skill.\n---\n")
    for program, *_ in values_of(table, "command", "gate"):
        if not Path(program).is_absolute():
            path = folder / (program if "/" in program else f"bin/{program}")
            write(path, "#!/bin/sh\n")
            path.chmod(0o755)
    secrets = [name for names in values_of(table, "secrets", "gate_secrets") for name in names]
    return {name: URLS.get(name, "https://example.com/") for name in (*REFERENCE.findall(text), *secrets)}


def completed(text):
    """A part of a schedule, with a time and a prompt."""
    keys = tomllib.loads(text).keys()
    time = "" if keys & {"cron", "every", "at", "webhook", "after"} else 'every = "1h"\n'
    prompt = "" if keys & {"prompt", "prompt_file"} else 'prompt = "Work."\n'
    return time + prompt + text


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def loads(tmp_path, text):
    table = tomllib.loads(text)
    if any(isinstance(table.get(key), dict) for key in SECTIONS):
        # A schedule that lists its tools, since only those in use are checked in full.
        settings, schedule = text, f"tools = {[*table.get('tools', ()), *table.get('mcp', ())]}"
    else:
        settings, schedule = DECLARED, text
    write(tmp_path / "config.toml", settings)
    if "after" in table:
        write(tmp_path / f"schedules/{table['after']}.toml", completed(""))
    write(tmp_path / "schedules/example.toml", completed(schedule))
    environment = {"TZ": "UTC", "PATH": f"{tmp_path}/bin{os.pathsep}{os.defpath}", **provide(tmp_path, text)}
    return "example" in load_catalog(tmp_path / "config.toml", environment).config.written


@pytest.mark.parametrize("text", list(examples()))
def test_every_toml_example_loads(tmp_path, text):
    assert loads(tmp_path, text)


def test_every_toml_example_of_the_first_releases_manual_still_loads(tmp_path):
    pages = sorted(extract(tmp_path / "old", "README.md", "docs").rglob("*.md"))
    texts = [text for page in pages for text in toml_in(page)]
    assert len(texts) > 10
    assert [text for number, text in enumerate(texts) if not loads(tmp_path / str(number), text)] == []


def test_the_first_releases_schedules_still_load_when_they_are_enabled(tmp_path):
    files = sorted(extract(tmp_path, "config.toml", "schedules").glob("schedules/*.toml"))
    names = REFERENCE.findall("".join(file.read_text() for file in files))
    for file in files:
        file.write_text(file.read_text().replace("enabled = false", "enabled = true"))
    environment = provide(tmp_path, (tmp_path / "config.toml").read_text()) | dict.fromkeys(
        names, "https://example.com/"
    )
    environment |= {"TZ": "UTC", "PATH": f"{tmp_path}/bin{os.pathsep}{os.defpath}"}
    schedules = load_catalog(tmp_path / "config.toml", environment).config.schedules
    assert [name for name, each in schedules.items() if each.enabled] == [file.stem for file in files]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_relative_link_resolves(page):
    links = ["".join(found) for found in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page)))]
    assert [link for link in links if not re.match(r"[a-z]+:", link) and not resolves(page, link)] == []


def test_every_test_that_a_guarantee_names_exists():
    page = (ROOT / "docs/reference/guarantees.md").read_text()
    rows = [line for line in page.splitlines() if line.endswith("` |")]
    named = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[2])}
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert not {name for name in named if f"def test_{name}(" not in source}


def test_every_file_and_name_that_the_page_on_extending_gives_exists():
    package = ROOT / "runtime/warmcron"
    spans = re.findall(r"`([\w./]+)`", prose(ROOT / "docs/internals/extending.md"))
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in package.rglob("*.py"))))
    paths = [each for each in spans if "/" in each or each.endswith(".toml")]
    assert paths
    assert [each for each in paths if not ((package / each).exists() or (ROOT / each).exists())] == []
    assert [each for each in spans if each not in paths and not words.issuperset(each.split("."))] == []
