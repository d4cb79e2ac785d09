import pytest

from warmcron.config.problems import ConfigError
from warmcron.runs.validation import load_catalog


def test_mistakes_of_every_kind_are_reported_together_with_suggestions(tmp_path):
    (tmp_path / "config.toml").write_text(
        """
        [defaults]
        every = "1h"
        prompt = "Go."
        [schedules]
        a = { overlap = "skipp" }
        b = { model = "claude-sonet-5-5", tools = ["read_fil"] }
        c = { thinking = "disabled" }
        """
    )
    with pytest.raises(ConfigError) as raised:
        load_catalog(tmp_path, {})
    causes = {problem.key: problem.cause for problem in raised.value.problems}
    assert list(causes) == [f"schedules.{key}" for key in ("a.overlap", "b.model", "b.tools", "c.thinking")]
    assert '"claude-sonnet-5-5"' in causes["schedules.b.model"]
    assert '"read_file"' in causes["schedules.b.tools"]
