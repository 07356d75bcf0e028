"""The routes of the review page. A URL names a photo by its digest, and never by a path."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Base64Bytes, BaseModel, Field

from unsal.flows.review.images import VIEW_SIZE, decode_layer, encode_data_url, encode_jpeg, fit_shape, resize_image
from unsal.flows.review.jobs import BackgroundJobs, UpdateStatus
from unsal.flows.review.maps import MapPicture
from unsal.flows.review.photos import ReviewPhoto, get_decision
from unsal.flows.review.session import Action, ReviewSession
from unsal.flows.runtime.errors import flatten_message
from unsal.learner.selection import Click
from unsal.server.app import create_app
from unsal.storage.outputs.corrections import Revision, RevisionConflictError

PAGE_DIRECTORY = Path(__file__).with_name("templates")
THUMBNAIL_SIZE, DETAIL_SIZE = 128, 8192
PHOTO_HEADERS = {"Cache-Control": "private, max-age=86400, immutable"}


class Decision(BaseModel):
    action: Action
    revision: int
    mask_key: str
    edit_layer: Base64Bytes = b""


class Restoration(BaseModel):
    number: int
    revision: int


class Selection(BaseModel):
    mask: Base64Bytes  # a PNG whose opacity is the current mask
    x: float = Field(ge=0, le=1)
    y: float = Field(ge=0, le=1)
    adds: bool


def create_review_app(session: ReviewSession, jobs: BackgroundJobs) -> FastAPI:
    app = create_app("unsal review")

    def get_photo(digest: str) -> ReviewPhoto:
        if not (photo := session.photos.get(digest)):
            raise HTTPException(404, "The run has no such photo: reload the page")
        return photo

    Photo = Annotated[ReviewPhoto, Depends(get_photo)]

    @app.exception_handler(RevisionConflictError)
    def report_conflict(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": flatten_message(error)}, 409)

    @app.exception_handler(OSError)
    def report_io_error(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": flatten_message(error)}, 507)

    @app.get("/api/photos")
    def list_photos() -> Response:
        session.reload()
        rows = [
            (digest, photo.name, photo.confidence, get_decision(session.corrections.get_revision(digest)))
            for digest, photo in session.photos.items()
        ]
        return JSONResponse({"workspace": str(session.workspace.root), "run": session.run.record.name, "photos": rows})

    @app.get("/api/photos/{digest}")
    def read_state(photo: Photo) -> dict[str, Any]:
        shown = session.find_mask(photo)
        mask = session.run.read_mask(photo, shown.path)
        view_mask = encode_data_url(resize_image(mask, fit_shape(mask.shape, VIEW_SIZE)), as_alpha=True)
        state = {"mask": view_mask, "mask_key": shown.key, "height": mask.shape[0], "width": mask.shape[1]}
        return state | _describe_revision(shown.revision)

    @app.get("/api/photos/{digest}/view.jpg")
    def read_view(photo: Photo) -> Response:
        return _create_jpeg_response(encode_jpeg(session.run.read_view(photo)))

    @app.get("/api/photos/{digest}/thumbnail.jpg")
    def read_thumbnail(photo: Photo) -> Response:
        return _create_jpeg_response(encode_jpeg(session.run.read_pixels(photo, THUMBNAIL_SIZE)))

    @app.get("/api/photos/{digest}/detail.jpg")
    def read_detail(photo: Photo) -> Response:
        return _create_jpeg_response(encode_jpeg(session.run.read_pixels(photo, DETAIL_SIZE)))

    @app.get("/api/photos/{digest}/maps")
    def read_maps(photo: Photo) -> list[MapPicture]:
        return session.run.maps.render_maps(photo.digest)

    @app.post("/api/photos/{digest}/features")
    def prepare_features(photo: Photo) -> None:
        session.run.prepare_selector(photo)

    @app.post("/api/photos/{digest}/region")
    def select_region(photo: Photo, body: Selection) -> str:
        region = session.run.select_region(photo, decode_layer(body.mask)[1], Click(body.x, body.y, body.adds))
        return encode_data_url(region, as_alpha=True)

    @app.post("/api/photos/{digest}/decision")
    def save_decision(photo: Photo, body: Decision) -> dict[str, Any]:
        revision = session.save_decision(photo, body.action, body.revision, body.mask_key, body.edit_layer)
        jobs.request_delivery()
        return _describe_revision(revision)

    @app.post("/api/photos/{digest}/restoration")
    def restore_revision(photo: Photo, body: Restoration) -> dict[str, Any]:
        revision = session.restore_revision(photo, body.number, body.revision)
        jobs.request_delivery()
        return _describe_revision(revision)

    @app.post("/api/update")
    def start_update() -> UpdateStatus:
        jobs.request_update()
        return jobs.read_update_status()

    @app.get("/api/update")
    def read_update_status() -> UpdateStatus:
        return jobs.read_update_status()

    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))
    return app


def _describe_revision(revision: Revision) -> dict[str, Any]:
    return {"revision": revision.number, "decision": get_decision(revision)}


def _create_jpeg_response(jpeg: bytes) -> Response:
    return Response(jpeg, headers=PHOTO_HEADERS, media_type="image/jpeg")
