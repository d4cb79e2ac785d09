"""Fits the images and PDFs of a tool's result into the run, and stores them."""

from base64 import b64encode
from functools import partial

from warmcron.budget import tracker
from warmcron.config.settings import Budget
from warmcron.runs.lease import RunLease
from warmcron.runs.model import drafts, media_limits
from warmcron.runs.state import Run
from warmcron.store.records import Media, MediaUse
from warmcron.store.transaction import Tx
from warmcron.tools.media.converter import Shown
from warmcron.tools.media.job import Room
from warmcron.tools.tool import Output


async def show(lease: RunLease, output: Output) -> Shown:
    """Convert a result's attachments, to fit beside the transcript and the turn's stored results."""
    services, run = lease.services, lease.run
    room = await services.store.read(partial(_room, run, services.catalog.config.settings.budget))
    own_mask = services.toolbox.masker(run.definition.toolset)
    return await services.toolbox.converter.show(
        output, room, lambda text: services.store.mask(own_mask(text))
    )


def keep(tx: Tx, run: Run, shown: Shown) -> tuple[Media, ...]:
    """Store a result's images and PDFs. Bytes that the journal already has are not stored again."""
    kept, occurrence_id = [], run.session.occurrence_id
    for label, piece in shown.pieces or ():
        blob = tx.put_blob(piece.data)
        media = Media(
            blob=blob,
            media_type=piece.media_type,
            size=len(piece.data),
            tokens=piece.tokens,
            pages=piece.pages,
            label=label,
        )
        if not tx.find(MediaUse, key := f"{occurrence_id}/{blob}"):
            tx.add(MediaUse(id=key, occurrence_id=occurrence_id, blob=blob, media=media, created_at=tx.now))
        run.payloads = {**run.payloads, blob: b64encode(piece.data)}
        kept.append(media)
    return tuple(kept)


def _room(run: Run, budget: Budget, tx: Tx) -> Room:
    model, caps = run.model, tracker.caps_of(tx, run.session, run.schedule, budget)
    headroom, in_window = tracker.headroom(tx, caps, run.session), drafts.tokens_to_spare(run)
    affordable = drafts.tokens_affordable(run, headroom.left(holds=0), in_window)
    count, image_bytes, pdf_bytes = media_limits.left(run)
    return Room(
        images=model.images,
        pdfs=model.pdfs,
        image_tokens=model.image_tokens,
        by_area=model.bills_by_area,
        count=count,
        image_bytes=image_bytes,
        pdf_bytes=pdf_bytes,
        tokens=affordable,
        token_limit=f"the cap {headroom.tightest.reason}" if affordable < in_window else "the context window",
    )
