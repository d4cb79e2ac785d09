import pytest

from tests.sources.support import shown
from warmcron.config.problems import ConfigError
from warmcron.config.sources import MAX_SOURCES
from warmcron.runs.validation import load_catalog

CONFIG = """
tools.push.command = ["true"]
tools.asks = { command = ["true"], read_only = true, approval = true }
tools.look = { command = ["true"], read_only = true, secrets = ["LOOK_TOKEN"] }
mcp.desk.command = ["true"]
[schedules.job]
every = "1h"
prompt = "Look."
"""


@pytest.mark.parametrize(
    ("sources", "error"),
    [
        ('["logs/app.log"]', 'sources[0].url: must be a URL, such as "https://example.org/feed.xml"'),
        ('["https://a.example", ["git", "log"]]', "sources[1]: must be a URL in quotes, or a table"),
        ('["https://a.example", { url = "https://a.example" }]', "sources[1] repeats sources[0]"),
        (str([f"file://{n}" for n in range(MAX_SOURCES + 1)]), "the limit is 500"),
        ('[{ show = "all" }]', "sources[0]: needs exactly one of url, command or tool."),
        ('[{ url = "file://a", tool = "look" }]', "needs exactly one"),
        ('[{ comand = ["ls"] }]', 'sources[0].comand: unknown key. Did you mean "command"?'),
        ('[{ command = "git log" }]', "sources[0].command: must be a list"),
        ('[{ command = ["absent"] }]', 'sources[0]: the program "absent" was not found.'),
        ('[{ command = ["ls"], secrets = ["ABSENT"] }]', "sources[0]: the environment variable ABSENT"),
        ('[{ command = ["ls"], secrets = ["ANTHROPIC_API_KEY"] }]', "is never given to a tool"),
        ('[{ command = ["ls"], log = true }]', "takes log only if it is a file"),
        ('[{ url = "file://a", show = "every" }]', 'sources[0].show: must be one of "new", "all"'),
        ('[{ url = "file://a", match = "(" }]', "its match is not a regular expression"),
        ('["https://a.example/${ABSENT}"]', "the environment variable ABSENT is not set"),
        ('["https://a.example:port/"]', "it is not a valid URL"),
        ('["https://a.example"]\noptions.fetch_hosts = ["b.example"]', "a.example, is not among"),
        ('["file://.env.production"]', "is off limits"),
        ('["file://.warmcron/journal.db"]', "is off limits"),
        ('["file:///proc/self/environ"]', "is off limits"),
        ('["file://."]', "is a folder"),
        ('["file://logs/*.log"]', "takes no wildcards"),
        ('[{ tool = "push" }]', "is not marked read-only"),
        ('[{ tool = "write_file" }]', "is not marked read-only"),
        ('[{ tool = "asks" }]', "waits for a person"),
        ('[{ tool = "web_search" }]', "runs at the provider"),
        ('[{ tool = "lok" }]', 'Did you mean "look"?'),
        ('[{ tool = "look" }]', "tools.look.secrets: the environment variable LOOK_TOKEN"),
        ('[{ tool = "desk" }]', "as in desk__TOOL"),
        ('[{ tool = "read_file" }]', "'path' is a required property"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_with_its_place_and_its_cause(tmp_path, sources, error):
    (tmp_path / "config.toml").write_text(f"{CONFIG}sources = {sources}")
    with pytest.raises(ConfigError) as raised:
        load_catalog(tmp_path, {"TZ": "UTC", "ANTHROPIC_API_KEY": "dummy-key"})
    assert error in str(raised.value)


@pytest.mark.parametrize(
    "keys",
    [
        'sources = " FILE://a.txt "',
        'sources = { url = "file://./a.txt", show = "All" }',
        '[[sources]]\ntool = "read_file"\ninput.path = "a.txt"\n',
    ],
)
async def test_a_source_can_be_written_as_people_write_it(world, keys):
    world.configure()
    world.schedule(f'workspace = "."\n{keys}')
    (world.root / "a.txt").write_text("The text.")
    assert "The text." in await shown(world)
