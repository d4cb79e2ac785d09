"""Images and PDFs as people have them, through the tools and a real worker."""

import random
import struct
import zlib
from base64 import b64encode
from dataclasses import replace
from math import ceil

import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from tests.support.media import BLUE, RED, encrypted, noise, opened, pdf, picture, saved, texts_in
from tests.support.site import Page, Site
from tests.tools.test_mcp import scripted
from warmcron.config.masking import Masker
from warmcron.tools.media import pixels
from warmcron.tools.media.job import Room

pytestmark = pytest.mark.anyio
pillow_heif.register_heif_opener()

ROOM = Room(True, True, 4784, True, 600, 45_000_000, 21_000_000, 900_000, "the cap")
SECRET = "hunter2-hunter2-hunter2"
WHITE, BLACK = (255, 255, 255), (0, 0, 0)


async def shown(bench, output, **room):
    async with output.held():
        return await bench.toolbox.converter.show(output, replace(ROOM, **room), Masker([SECRET]))


async def read(bench, data, room=None, **arguments):
    toolset = bench.toolset('tools = ["read_file"]')
    toolset.workspace.create()
    (toolset.workspace.folder / "it").write_bytes(data)
    return await shown(bench, await bench.call(toolset, "read_file", path="it", **arguments), **room or {})


def files(result):
    return [piece.data for _, piece in result.pieces]


def image_of(result):
    ((_, piece),) = result.pieces
    image = opened(piece.data)
    assert image.get_format_mimetype() == piece.media_type
    assert piece.tokens == ceil(image.width / 28) * ceil(image.height / 28) <= 4784
    assert max(image.size) <= 2000
    assert len(piece.data) <= 500_000
    return image


def is_near(image, place, colour):
    seen = image.convert("RGB").getpixel((int(image.width * place[0]), int(image.height * place[1])))
    return all(abs(a - b) < 25 for a, b in zip(seen, colour, strict=True))


def has_halves(image, left=RED, right=BLUE):
    return is_near(image, (0.25, 0.5), left) and is_near(image, (0.75, 0.5), right)


async def test_an_image_that_the_api_takes_is_passed_on_untouched(bench):
    for kind in ("PNG", "JPEG", "GIF", "WEBP"):
        result = await read(bench, data := saved(picture(), kind))
        assert (files(result), result.is_error) == ([data], False)
        assert result.text == f"[warmcron: it is a {kind} image of 200x100 pixels.]"


async def test_other_formats_and_modes_keep_their_colours(bench):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for data in (
        *(saved(picture(), kind) for kind in ("TIFF", "BMP", "AVIF", "HEIF")),
        saved(picture().convert("CMYK"), "JPEG"),
        saved(picture().convert("CMYK"), "JPEG", icc_profile=b"broken"),
        saved(picture().convert("CMYK"), "TIFF", compression="tiff_lzw"),
        saved(picture().convert("P", palette=Image.Palette.ADAPTIVE), "BMP"),
        saved(picture().convert("LAB"), "TIFF"),
        saved(picture(), "TIFF", icc_profile=profile),
        saved(picture(), "MPO", save_all=True, append_images=[noise((50, 50))]),
    ):
        image = image_of(await read(bench, data))
        assert (image.format in ("PNG", "JPEG"), image.mode, image.size) == (True, "RGB", (200, 100))
        assert has_halves(image)


async def test_a_photograph_is_turned_upright_and_loses_its_metadata(bench):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.update({0x0112: orientation, 0x010F: "A camera"})
        data = saved(picture(), "JPEG", exif=exif)
        image, upright = image_of(await read(bench, data)), ImageOps.exif_transpose(opened(data))
        assert (image.size, dict(image.getexif())) == (upright.size, {})
        assert is_near(image, (0.25, 0.25), upright.getpixel((upright.width // 4, upright.height // 4)))
        assert f"of {upright.width}x{upright.height} pixels." in (await read(bench, data)).text


async def test_deep_greys_are_scaled_and_not_clipped(bench):
    for mode, kind, dark, light in [
        ("I;16", "PNG", 16_384, 65_535),
        ("I;16", "TIFF", 1024, 4095),
        ("I;16B", "TIFF", 16_384, 65_535),
        ("F", "TIFF", 0.25, 1.0),
    ]:
        image = Image.new(mode, (200, 100), light)
        image.paste(Image.new(mode, (100, 100), dark))
        assert has_halves(image_of(await read(bench, saved(image, kind))), (64, 64, 64), WHITE)


async def test_what_is_drawn_on_transparency_stays_visible(bench):
    for ink, paper, word in [(BLACK, WHITE, "white"), (WHITE, BLACK, "black")]:
        image = Image.new("RGBA", (200, 100), (*ink, 0))
        image.paste((*ink, 255), (0, 0, 100, 100))
        for data in (saved(image), saved(image.convert("LA")), saved(image, "GIF")):
            result = await read(bench, data)
            assert has_halves(image_of(result), ink, paper)
            assert f"transparent is shown {word}" in result.text
    faint = saved(Image.new("RGBA", (20, 20), (*BLACK, 100)))
    assert is_near(image_of(await read(bench, faint)), (0.5, 0.5), (155, 155, 155))


async def test_a_large_image_is_shrunk_in_proportion(bench):
    result = await read(bench, saved(picture((12_000, 9000)), "JPEG"))
    assert "12000x9000 pixels, shown at 2000x1500" in result.text
    assert has_halves(image_of(result))
    assert image_of(await read(bench, saved(picture((9000, 2))))).size == (2000, 1)
    assert image_of(await read(bench, saved(noise((2100, 2100)), "BMP"))).width > 700
    older = image_of(await read(bench, saved(picture((1920, 1080))), {"image_tokens": 1568}))
    assert 1500 < ceil(older.width / 28) * ceil(older.height / 28) <= 1568


def test_any_size_is_fitted_to_the_limits_and_one_within_them_is_left_alone():
    dice = random.Random(1)
    for _ in range(2000):
        size = tuple(int(10 ** dice.uniform(0, 4.8)) for _ in range(2))
        width, height = pixels.fitted(size, ROOM)
        assert 1 <= min(width, height) <= max(width, height) <= 2000
        assert ceil(width / 28) * ceil(height / 28) <= 4784
        assert pixels.fitted((width, height), ROOM) == (width, height)


async def test_a_long_screenshot_is_sliced_so_that_it_stays_legible(bench):
    result = await read(bench, saved(picture((1280, 9000))))
    assert [opened(data).size for data in files(result)] == [(1280, 1900)] * 4 + [(1280, 1560)]
    assert [label for label, _ in result.pieces][-1] == "it, slice 5"


async def test_an_animation_gives_one_frame_and_a_scan_its_pages(bench):
    frames = [picture(), ImageOps.mirror(picture()), picture(mark=9)]
    gif, tiff = (saved(frames[0], kind, save_all=True, append_images=frames[1:]) for kind in ("GIF", "TIFF"))
    first = await read(bench, gif)
    assert 'in 3 frames. This is frame 1. Read on with pages="2-3".' in first.text
    assert has_halves(image_of(first))
    assert has_halves(image_of(await read(bench, gif, pages="2")), BLUE, RED)
    assert len(files(await read(bench, tiff))) == 3
    assert "This is pages 1 to 2, since the request holds" in (await read(bench, tiff, {"count": 2})).text


async def test_a_truncated_image_shows_what_is_left_and_says_so(bench):
    for kind in ("PNG", "JPEG"):
        data = saved(noise((300, 300)), kind)
        result = await read(bench, data[: len(data) // 2])
        image_of(result).load()
        assert "cut short or damaged" in result.text
        broken = await read(bench, data[:14])
        assert (broken.is_error, files(broken)) == (True, [])
        assert "it is a damaged image" in broken.text


async def test_a_bomb_is_refused_before_it_is_decoded(bench):
    data = bytearray(saved(Image.new("1", (8, 8))))
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    result = await read(bench, bytes(data))
    assert result.is_error
    assert "it has 100000x100000 pixels, and the limit is 100,000,000" in result.text


async def test_text_that_starts_like_an_image_stays_text(bench):
    for text in ("BMW sales rose by a fifth this year.", "GIF89a is a format."):
        assert (await read(bench, text.encode())).text == text


async def test_a_short_pdf_is_passed_on_whole_with_a_bound_that_holds_for_small_print(bench):
    result = await read(bench, data := pdf(2, lines=200, text="x7 " * 60 + "{}"))
    assert (files(result), result.text) == ([data], "[warmcron: it is a PDF of 2 pages.]")
    assert result.pieces[0][1].tokens >= 2 * (200 * 181 + 4784)


async def test_a_long_pdf_is_read_in_ranges_of_pages(bench):
    data = pdf(3000)
    first = await read(bench, data)
    assert 'PDF of 3,000 pages. This is pages 1 to 20. Read on with pages="21-40".' in first.text
    assert len(texts_in(*files(first))) == 20
    for pages, numbers in [
        ("7", [7]),
        (" 21 - 22 ", [21, 22]),
        ("2999-", [2999, 3000]),
        ("3000-9999", [3000]),
    ]:
        part = await read(bench, data, pages=pages)
        assert texts_in(*files(part)) == [f"Words on page {number}." for number in numbers]
    assert files(await read(bench, data)) == files(first)
    for pages, cause in [
        ("3001", "only 3,000 pages"),
        ("5-2", "one range"),
        ("0", "from 1"),
        ("1,3", "one page"),
    ]:
        wrong = await read(bench, data, pages=pages)
        assert (wrong.is_error, cause in wrong.text) == (True, True)


async def test_a_pdf_gives_as_much_as_there_is_room_for(bench):
    some = await read(bench, pdf(10), {"tokens": 20_000})
    assert len(texts_in(*files(some))) == 2
    assert 'pages 1 to 2, since the cap has no room for more. Read on with pages="3-10".' in some.text
    for room in ({"tokens": 5000}, {"count": 0}, {"images": False, "pdfs": False}):
        none = await read(bench, pdf(10), room)
        assert (files(none), "Only its text is shown, since" in none.text) == ([], True)
        assert "[Page 10]\nWords on page 10." in none.text
    asked = await read(bench, pdf(10), pages="4", text_only=True)
    assert (files(asked), asked.text.count("Words on page")) == ([], 1)


async def test_a_heavy_scan_gives_fewer_pages_or_else_their_images(bench):
    scan = saved(noise((700, 700)), "PDF", save_all=True, append_images=[noise((700, 700), 1)] * 3)
    fewer = await read(bench, scan, {"pdf_bytes": len(scan) * 2 // 3})
    assert "pages 1 to 2, since more would be too large" in fewer.text
    for room in ({"pdf_bytes": 1000}, {"pdfs": False}):
        result = await read(bench, scan, room, pages="1-2")
        assert [opened(data).format for data in files(result)] == ["JPEG"] * 2


async def test_a_pdf_that_opens_without_a_password_is_decrypted_and_others_are_named(bench):
    assert texts_in(*files(await read(bench, encrypted(pdf(1), "")))) == ["Words on page 1."]
    askew = pdf(1).replace(b"1 0 obj", b"% An edit by hand.\n1 0 obj")
    assert texts_in(*files(await read(bench, askew))) == ["Words on page 1."]
    for data, cause in [(encrypted(pdf(1), "word"), "needs a password"), (pdf(1)[:100], "cut short")]:
        result = await read(bench, data)
        assert (result.is_error, files(result), cause in result.text) == (True, [], True)


async def test_no_secret_leaves_inside_a_file(bench):
    result = await read(bench, encrypted(pdf(1, text=f"The key is {SECRET}."), ""))
    assert (files(result), "The key is [secret]." in result.text) == ([], True)
    result = await read(bench, saved(picture()) + SECRET.encode())
    assert (files(result), "holds a secret" in result.text) == ([], True)


async def test_fetch_goes_by_the_content_and_can_search_a_pdf(bench):
    with Site() as site:
        toolset = bench.toolset(f'tools = ["fetch"]\n{site.allowed}')
        site.pages = {
            "/chart": Page(saved(picture()), headers={"Content-Type": "text/html"}),
            "/moved": Page(status=302, headers={"Location": "/chart"}),
            "/large": saved(picture((2000, 2000)), "BMP"),
            "/report": pdf(50),
        }

        async def fetch(path, **arguments):
            return await shown(bench, await bench.call(toolset, "fetch", url=site.url + path, **arguments))

        moved = await fetch("/moved")
        assert (files(moved), "Redirected to" in moved.text) == ([saved(picture())], True)
        assert has_halves(image_of(await fetch("/large")))
        assert texts_in(*files(await fetch("/report", pages="50"))) == ["Words on page 50."]
        found = await fetch("/report", find="page 37")
        assert (files(found), "[Page 37]" in found.text, "[Page 36]" in found.text) == ([], True, False)


async def test_a_python_tool_returns_files_among_its_data(bench):
    (bench.root / "long.pdf").write_bytes(pdf(22))
    code = """
        import io, pathlib
        from PIL import Image

        class Figure:
            def savefig(self, file, format):
                Image.new("RGB", (30, 30)).save(file, format)

        def draw():
            Image.new("RGB", (20, 20)).save(buffer := io.BytesIO(), "BMP")
            charts = [Image.new("CMYK", (10, 10)), buffer, Figure()]
            return {"charts": charts, "said": b"text", "junk": b"\\xff"}

        def report():
            return pathlib.Path("long.pdf").read_bytes()
    """
    bench.write("mine.py", code)
    tables = 'tools.draw.python = "mine:draw"\ntools.report.python = "mine:report"'
    toolset = bench.toolset('tools = ["draw", "report"]', tables)
    drawn = await shown(bench, await bench.call(toolset, "draw"))
    assert ([opened(data).width for data in files(drawn)], drawn.is_error) == ([10, 20, 30], False)
    assert '{"charts":["[File 1]","[File 2]","[File 3]"],"said":"text","junk":"[File 4]"}' in drawn.text
    assert "File 4 cannot be shown: it is neither a PDF nor an image" in drawn.text
    report = await shown(bench, await bench.call(toolset, "report"))
    assert (len(texts_in(*files(report))), "Read on" in report.text) == (20, False)
    assert "[Page 22]\nWords on page 22." in report.text


async def test_an_mcp_server_returns_images_and_pdfs_whatever_it_calls_them(bench):
    png = b64encode(saved(picture())).decode()
    content = [
        {"type": "text", "text": "Before"},
        {"type": "image", "mimeType": "image/jpeg", "data": png},
        {"type": "image", "mimeType": "image/png", "data": f"data:image/png;base64,{png.rstrip('=')}"},
        {"type": "resource", "resource": {"uri": "file:///q3.pdf", "blob": b64encode(pdf(1)).decode()}},
    ]
    output = await bench.call(scripted(bench, {"result": {"content": content, "isError": True}}), "s__it")
    result = await shown(bench, output)
    assert (files(result), result.is_error) == ([saved(picture())] * 2 + [pdf(1)], True)
    assert result.text.endswith("Before\n[File 1]\n[File 2]\n[File 3: uri: file:///q3.pdf]")


async def test_a_file_that_is_swapped_for_a_link_after_its_check_is_not_read(bench):
    toolset = bench.toolset('tools = ["read_file"]')
    inside, outside = toolset.workspace.folder / "charts", bench.root / "private"
    for folder in (inside, outside):
        folder.mkdir(parents=True)
        (folder / "it").write_bytes(saved(picture()))
    output = await bench.call(toolset, "read_file", path="charts/it")
    inside.rename(inside.with_name("old"))
    inside.symlink_to(outside)
    result = await shown(bench, output)
    assert (files(result), "it was replaced" in result.text) == ([], True)


async def test_the_text_of_a_form_says_that_it_lacks_the_fields(bench):
    form = pdf(1).replace(b"/Type/Catalog", b"/Type/Catalog/AcroForm<</Fields[]>>")
    results = [await read(bench, each, text_only=True) for each in (form, pdf(1))]
    assert ["lacks what is filled in" in each.text for each in results] == [True, False]
