"""Tables."""

from warmcron.cli.screen import Screen

HEADS = ("name", "cost", "")
ROWS = [("漢字" * 10, "$1", ("late", "red")), ("job", "$10.50", "")]


def printed(capsys):
    Screen().table(HEADS, ROWS, right={1})
    return capsys.readouterr().out.splitlines()


def test_columns_line_up_by_width_on_the_screen_and_no_line_ends_in_spaces(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    assert printed(capsys) == [f"{'name':44}cost", f"{'漢字' * 10}      $1  late", f"{'job':42}$10.50"]


def test_the_widest_column_gives_way_to_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "25")
    assert printed(capsys) == ["name           cost", "漢字漢字漢…      $1  late", "job          $10.50"]
