"""Prints the data and the files of a result, for `run` and `show`."""

from warmcron.cli.screen import Screen
from warmcron.views.occurrences import Summary
from warmcron.views.wording import short, size, spelled_out


def print_data_and_files(out: Screen, shown: Summary) -> None:
    if shown.data is not None:
        out.say()
        out.say(("data", "dim"))
        out.block(spelled_out(shown.data))
    if shown.files:
        out.say()
        out.say((f"files (warmcron show {short(shown.occurrence_id)} --save FOLDER)", "dim"))
    for file in shown.files:
        out.say(file.name, (f"  {size(file.size)}", "dim"))
