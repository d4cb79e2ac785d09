"""The folders of `fresh_workspace`: one in the schedule's workspace for each occurrence, named by its id."""

from dataclasses import replace
from pathlib import Path

from warmcron.tools.workspace import Workspace


def workspace_in(shared: Workspace, occurrence_id: str) -> Workspace:
    """An occurrence's own workspace. A script that is locked in the shared folder is locked here too."""
    folder = shared.folder / occurrence_id

    def with_twins(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        inside = (path for path in paths if path.is_relative_to(shared.folder))
        return (*paths, *(folder / path.relative_to(shared.folder) for path in inside))

    return replace(
        shared,
        folder=folder,
        locked=with_twins(shared.locked),
        import_folders=with_twins(shared.import_folders),
    )
