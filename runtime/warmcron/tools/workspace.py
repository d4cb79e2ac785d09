"""The one folder that file tools may touch, and what is off limits inside it."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from warmcron.errors import WarmcronError

_MODULE_SUFFIXES = frozenset({".py", ".pyc", ".pyd", ".so"})


@dataclass(frozen=True)
class Workspace:
    """Every path here is absolute, with its symlinks resolved."""

    folder: Path
    hidden: tuple[Path, ...] = ()  # neither read nor changed
    locked: tuple[Path, ...] = ()  # not changed
    import_folders: tuple[Path, ...] = ()  # where tools import Python modules from

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WarmcronError(
                f"The workspace {self.folder} cannot be created: {error.strerror}."
            ) from error

    def fresh(self, occurrence_id: str) -> Workspace:
        """An occurrence's own workspace inside this one. A script that is locked here is locked there too."""
        folder = self.folder / occurrence_id

        def in_both(paths: tuple[Path, ...]) -> tuple[Path, ...]:
            inside = (path for path in paths if path.is_relative_to(self.folder))
            return (*paths, *(folder / path.relative_to(self.folder) for path in inside))

        return replace(
            self, folder=folder, locked=in_both(self.locked), import_folders=in_both(self.import_folders)
        )

    def readable(self, path: str) -> Path:
        real = real_path(self.folder / path)
        if not real.is_relative_to(self.folder):
            raise WarmcronError(f"{path} is outside the workspace. Use a path inside it.")
        if self._is_hidden(real) or _is_env(Path(path).name):
            raise WarmcronError(f"{path} is off limits: it may hold secrets or warmcron's own state.")
        return real

    def writable(self, path: str) -> Path:
        real = self.readable(path)
        if ".git" in _folded(real) + _folded(Path(path)):
            raise WarmcronError(f"{path} cannot be changed: it is part of .git.")
        if _is_under(real, self.locked):
            raise WarmcronError(f"{path} cannot be changed: it is part of warmcron's config or tool code.")
        if any(self._is_importable(real, folder) for folder in self.import_folders):
            raise WarmcronError(f"{path} cannot be changed: a tool could import it as Python code.")
        return real

    def entries(self, folder: Path) -> list[Path]:
        """What a readable folder shows, in order of name."""
        return sorted(path for path in folder.iterdir() if not self._is_hidden(path))

    def walk(self, start: Path, unreadable: Callable[[Path], object]) -> Iterator[Path]:
        """The regular files at or below a readable path. Symlinks and .git are passed over."""
        pending = [start]
        while pending:
            path = pending.pop()
            if path.is_symlink():
                continue
            if not os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK):
                unreadable(path)
            elif path.is_file():
                yield path
            elif path.is_dir():
                pending += [entry for entry in reversed(self.entries(path)) if entry.name != ".git"]

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def _is_hidden(self, path: Path) -> bool:
        return any(map(_is_env, path.parts[len(self.folder.parts) :])) or _is_under(path, self.hidden)

    def _is_importable(self, path: Path, folder: Path) -> bool:
        if path.suffix.lower() not in _MODULE_SUFFIXES or not _is_under(path, [folder]):
            return False
        if folder.is_relative_to(self.folder):
            return True
        # A workspace further down is the model's own, so long as it is no package and does not become one.
        top = Path(*path.parts[: len(folder.parts) + 1])
        makes_package = path.parent == top and path.name.lower().startswith("__init__.")
        return makes_package or (top / "__init__.py").exists()


def received_folder(schedule_id: str) -> str:
    """The name of the folder in a follower's workspace that has its predecessor's files."""
    return f"received-{schedule_id}"


def real_path(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # At a symlink loop, realpath stops resolving and only tidies the rest, which may hold more links.
    if real != Path(os.path.realpath(real)):
        raise WarmcronError(f"{path} leads through a loop of symlinks.")
    return real


def sorted_paths(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Each path once, in an order that keeps a stored definition the same from load to load."""
    return tuple(sorted(set(paths)))


def _is_env(name: str) -> bool:
    return name.casefold().startswith(".env")


def _folded(path: Path) -> list[str]:
    # Some file systems ignore letter case.
    return [part.casefold() for part in path.parts]


def _is_under(path: Path, others: Iterable[Path]) -> bool:
    parts = _folded(path)
    return any(parts[: len(other.parts)] == _folded(other) for other in others)
