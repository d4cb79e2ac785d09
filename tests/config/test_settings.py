from decimal import Decimal

import pytest

from warmcron.config.settings import Settings

TOOL = '[tools.t]\ncommand = ["ls"]\n'


def test_settings_are_stored_and_read_back_unchanged(folder):
    folder.write(
        "config.toml",
        """
        [budget]
        daily_usd = 0.3
        timezone = "asia/tokyo"
        [models."local-1.5"]
        input_per_mtok = 0.07
        [tools.size]
        command = ["du", "-d", "{depth}", "{path}"]
        parameters = { path = { type = "string" }, depth = { type = "number", default = 1.5 } }
        timeout = "250ms"
        [tools.phone]
        device = true
        [mcp.docs]
        url = "https://docs.example/mcp"
        headers = { Authorization = "Bearer ${DOCS_TOKEN}" }
        """,
    )
    settings = folder.load().settings
    assert settings.models["local-1.5"].input_per_mtok == Decimal("0.07")
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    "argument", ["{print $1}", "{ print }", ".[] | {name: .n}", "{}", "${HOME}", "%{http_code}", "{{end}}"]
)
def test_another_programs_braces_are_no_placeholder(folder, argument):
    folder.write("config.toml", f"[tools.t]\ncommand = ['run', '{argument}']")
    assert folder.load().settings.tools["t"].command == ("run", argument)


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ("[tools.t]", "tools.t", "needs one of command, python or device"),
        (TOOL + 'python = "a:b"', "tools.t.python", "together with command"),
        ('[tools.t]\ncommand = "ls -l"', "tools.t.command", "must be a list"),
        ('[tools.t]\ncommand = ["sleep", 5]', "tools.t.command[1]", "in quotes"),
        ('[tools.t]\npython = "tools.py"', "tools.t.python", "module:function"),
        ('[tools.t]\ncommand = ["ls", "{pth}"]\nparameters.path = {}', "tools.t.command", 'mean "path"?'),
        ('[tools.t]\ncommand = ["awk", "{print}"]', "tools.t.command", "{ print }"),
        (TOOL + 'parameters.path = "string"', "tools.t.parameters.path", "JSON Schema table"),
        (TOOL + 'parameters.path.type = "str"', "tools.t.parameters.path", "not valid JSON Schema at type"),
        (TOOL + "parameters.day.default = 2027-01-01", "tools.t.parameters.day", "Put it in quotes"),
        ('[tools.t]\ndevice = true\ntimeout = "301s"', "tools.t.timeout", "at most 300s"),
        (TOOL + "aproval = true", "tools.t.aproval", 'Did you mean "approval"?'),
        ('[tools."disk usage"]\ndevice = true', "tools.disk usage", "the API allows"),
        (TOOL + "[tools.T]\ndevice = true", "tools.T", "taken by [tools.t]"),
        (TOOL + '[mcp.t]\ncommand = ["serve"]', "mcp.t", "taken by [tools.t]"),
        (TOOL + TOOL, "line 3", "('tools', 't') twice"),
        ("[mcp.s]", "mcp.s", "needs one of command or url"),
        ('[mcp.s]\nurl = "docs.example"', "mcp.s.url", "http or https"),
        ('[mcp.s]\ncommand = ["serve"]\nheaders.A = "b"', "mcp.s.headers", "only to a url"),
        ('[web]\nlisten = "localhost:70000"', "web.listen", "a host and a port"),
        ('[web]\npublic_url = "agents.example.com"', "web.public_url", "must be a URL"),
        ('[web]\npublic_url = "https://example.com/agents"', "web.public_url", "cannot have a path"),
        ('[web]\nallowed_hosts = ["warmcron:8477"]', "web.allowed_hosts[0]", "no scheme or port"),
        ("[runtime]\nmax_concurrent_runs = 0", "runtime.max_concurrent_runs", "at least 1"),
        ('[runtime]\nschedules_dir = "jobs"', "runtime.schedules_dir", "cannot be listed"),
        ('[context]\nsystem_file = "absent.md"', "context.system_file", "absent.md does not exist"),
        ("[bugdet]", "bugdet", 'Did you mean "budget"?'),
        ("daily_usd = 5", "daily_usd", "belongs under [budget]"),
        ('model = "m"', "model", "under [defaults]"),
        ("defaults = 5", "defaults", "must be a table"),
        ('[[schedules]]\nprompt = "Look."', "schedules", "must be a table"),
        ('[defaults]\noverlap = "never"', "defaults.overlap", "must be one of"),
    ],
)
def test_a_bad_setting_is_refused_by_file_key_and_cause(folder, text, key, cause):
    folder.write("config.toml", text)
    [error] = folder.errors()
    assert error.startswith(f"config.toml: {key}: ")
    assert cause in error
