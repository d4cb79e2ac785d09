import pytest

from warmcron.config.loader import load
from warmcron.config.problems import ConfigError


class Folder:
    """A config folder on disk, loaded as the commands load it."""

    def __init__(self, root):
        self.root = root
        self.path = root / "config.toml"
        self.write("config.toml", "")

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def add(self, text, name="job"):
        """Writes a schedule, with a period and a prompt unless the text has its own."""
        keys = {line.partition("=")[0].strip() for line in text.splitlines()}
        time = "" if keys & {"cron", "every", "at"} else 'every = "1h"\n'
        prompt = "" if keys & {"prompt", "prompt_file"} else 'prompt = "Look around."\n'
        return self.write(f"schedules/{name}.toml", time + prompt + text)

    def load(self, **environ):
        return load(self.path, {"TZ": "UTC", **environ})

    def schedule(self, text, **environ):
        self.add(text)
        return self.load(**environ).schedule("job")

    def errors(self, **environ):
        """The lines of the error, with paths relative to the folder."""
        with pytest.raises(ConfigError) as raised:
            self.load(**environ)
        return str(raised.value).replace(f"{self.root}/", "").splitlines()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path.resolve())
