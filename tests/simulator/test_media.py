from base64 import b64encode

import anthropic
import pytest

from tests.simulator.support import ask, assistant, call, connected, result, user
from tests.support.media import encrypted, pdf, picture, saved
from warmcron.simulator.script import Say, turns
from warmcron.simulator.server import ModelFacts, Simulator

pytestmark = pytest.mark.anyio

OLDER = ModelFacts(context_window=200_000, image_tokens=1568, image_side=1568)


def block(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": b64encode(data).decode()}
    return {"type": "image" if media_type.startswith("image") else "document", "source": source}


def image(*size):
    return block(saved(picture(size)))


def document(data):
    return block(data, "application/pdf")


async def tokens(facts, *blocks):
    async with connected(Simulator(turns(Say("Seen.")), models={"claude-test": facts})) as client:
        reply = await ask(client, user("Look."), assistant(call("a")), user(result("a", list(blocks))))
    return reply["usage"]["input_tokens"]


async def test_an_image_is_billed_by_its_area_and_a_pdf_by_its_pages():
    async def cost(facts, it):
        return await tokens(facts, it) - await tokens(facts, image(28, 28)) + 1

    assert await cost(ModelFacts(), image(1920, 1080)) == 2691
    assert await cost(ModelFacts(), image(3000, 3000)) == 4784
    assert await cost(OLDER, image(1920, 1080)) == 1568
    assert await cost(OLDER, document(pdf(3))) == 3 * (1500 + 1568)


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        (lambda: [block(saved(picture(), "BMP"), "image/bmp")], "not supported"),
        (lambda: [block(saved(picture(), "JPEG"))], "does not match"),
        (lambda: [block(saved(picture())[:80])], "Could not process"),
        (lambda: [block(saved(picture()) + bytes(8_000_000))], "10 MB"),
        (lambda: [image(8001, 2)], "8000 pixels"),
        (lambda: [image(2001, 2)] + [image(2, 2)] * 20, "2000 pixels"),
        (lambda: [image(2, 2)] * 101, "100 images"),
        (lambda: [document(pdf(51))] * 2, "100 PDF pages"),
        (lambda: [document(encrypted(pdf(1), ""))], "encrypted"),
        (lambda: [document(b"%PDF-1.4")], "not valid"),
    ],
)
async def test_what_the_api_refuses_is_refused(blocks, words):
    with pytest.raises(anthropic.BadRequestError, match=words):
        await tokens(OLDER, *blocks())


async def test_twenty_images_may_be_large():
    assert await tokens(OLDER, *[image(8000, 2)] * 20)


async def test_an_error_may_hold_only_text():
    async with connected(Simulator(turns(Say("Seen.")))) as client:
        with pytest.raises(anthropic.BadRequestError, match="must be type `text`"):
            await ask(
                client, user("Look."), assistant(call("a")), user(result("a", [image(2, 2)], is_error=True))
            )
