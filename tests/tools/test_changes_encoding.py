import io

from warmcron.tools.changes import compare


def test_a_line_in_windows_1252_after_a_megabyte_of_ascii_is_read_right():
    old = b"".join(b"ERROR %d the payment service did not answer\n" % n for n in range(30_000))
    new = old + "ERROR Müller owes 5 € for the café\n".encode("cp1252")
    news = compare(io.BytesIO(new), compare(io.BytesIO(old), b"", str).hashes, str).news
    assert news.endswith("+ ERROR Müller owes 5 € for the café\n")
