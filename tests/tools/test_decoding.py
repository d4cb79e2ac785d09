import gzip
import io
import random
import struct
import zipfile

import pytest

from warmcron.tools.decoding import NotText, decode

LOG = "".join(f"10:{n % 60:02} INFO request {n} served\n" for n in range(10_000))
SAMPLES = [
    ("cp1252", "name,price\nCafé,3 €\n"),
    ("cp1252", "name,city\nZoë,Köln\nJoão,Málaga\n"),
    ("cp1252", "\x1b[31mHe said “déjà vu”\x1b[0m\n"),
    ("cp1252", "id;value\r\nNoël,£12.50\n"),
    ("cp1252", "Köln,19°C\nOslo,4°C\n"),
    ("cp1252", "Tea,50 µg\n"),
    ("utf-8", "café\n"),
]


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


@pytest.mark.parametrize(("encoding", "text"), SAMPLES)
def test_text_is_read_right_when_short_or_long_or_after_much_ascii(encoding, text):
    for whole in (text, text * 500, LOG + text):
        assert decode(whole.encode(encoding)).text == whole


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "имя, город\n Иван, Москва\n"),
        ("cp932", "名前,価格\nりんご,100円\n"),
        ("gb18030", "错误: 找不到文件\n"),
    ],
)
def test_another_code_page_is_read_right_or_where_it_is_sparse_said_to_be_a_guess(encoding, text):
    for whole in (text, text * 500):
        assert decode(whole.encode(encoding)).text == whole
    assert "a guess" in decode((LOG + text).encode(encoding)).doubt


@pytest.mark.parametrize("seed", range(40))
def test_a_windows_table_of_names_and_amounts_is_read_right(seed):
    chance = random.Random(seed)
    names = ["Inès", "Günther", "Bjørn", "Muñoz", "Conceição", "Éloïse", "D\u2019Arcy", "Rent", "Post"]
    amount = chance.choice(["£%d.50", "%d €", "€%d", "%d°C", "%d m²"])
    rows = range(chance.choice([1, 2, 10, 100]))
    text = "".join(f"{chance.choice(names)};{amount % chance.randint(1, 99)}\r\n" for _ in rows)
    assert decode(text.encode("cp1252")).text == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_its_bom_and_without_doubt(encoding):
    decoded = decode("name,price\r\nCafé,3 €\r\n".encode(encoding))
    assert (decoded.text, decoded.doubt) == ("name,price\r\nCafé,3 €\r\n", "")


@pytest.mark.parametrize(
    "text", ["", "\x1b[32mok\x1b[0m\n", "./a\0./b\0", "up\n" + "\0" * 4096 + "up again\n"]
)
def test_what_terminals_and_logs_hold_is_text(text):
    assert decode(text.encode()).text == text


@pytest.mark.parametrize("damage", [b"\xff and more", "€".encode()[:2]])
def test_a_bad_byte_in_utf8_spoils_only_itself_and_is_told(damage):
    decoded = decode("Zoë ".encode() + damage)
    assert decoded.text.startswith("Zoë \ufffd")
    assert "not valid utf-8" in decoded.doubt


def test_utf16_without_a_bom_may_hold_any_punctuation():
    text = "He said \u201cit\u2019s fine\u201d \u2013 or \u2018so\u2019 \u2014 twice.\n"
    assert decode(text.encode("utf-16-le")).text == text


def test_a_weak_guess_is_told():
    assert "a guess" in decode(b"na\xefve").doubt


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(20), "image/png"),
        (b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n%%EOF\n", "application/pdf"),
        (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj\n", "application/pdf"),
        (workbook(), "spreadsheet"),
        (gzip.compress(b"hello", mtime=0), "application/gzip"),
        (b"SQLite format 3\0" + bytes(100), "sqlite"),
        (random.Random(1).randbytes(5000), "octet-stream"),
        (bytes(4096), "octet-stream"),
        (struct.pack("<100h", *range(100)), "binary data"),  # it starts as an icon does
        (
            struct.pack("<30i", *range(30)) + b"A table of offsets, and then its strings.\0" * 100,
            "octet-stream",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_binary_content_is_named(data, kind):
    with pytest.raises(NotText, match=kind):
        decode(data)
