"""Receiving and validating the images in a request's body. No name or content that a client sends becomes a path."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, cast

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from unsal.server.prediction.limits import Limits
from unsal.storage.errors import InputError
from unsal.storage.images.files import open_image

MIN_BYTES_PER_SECOND = 10_000  # otherwise a client that sends single bytes could keep its queue slot indefinitely


@dataclass(frozen=True)
class RequestBody:
    """The uploaded images, and the text fields of a multipart form."""

    photo: Path
    background: Path | None
    fields: dict[str, str]


@dataclass(frozen=True)
class _Upload:
    """An anonymous temporary file, with the two methods of `Path` that the image decoder uses."""

    description: str  # constant, since `InvalidImage.messages` keeps every distinct message
    file: IO[bytes]

    def __str__(self) -> str:
        return self.description

    def open(self, mode: str) -> AbstractContextManager[IO[bytes]]:
        self.file.seek(0)
        return nullcontext(self.file)


def check_body_size(byte_count: int, limits: Limits) -> None:
    if byte_count > limits.max_megabytes * 1e6:
        raise HTTPException(413, f"The body exceeds {limits.max_megabytes} MB, the server's --max-megabytes")


@asynccontextmanager
async def receive_body(request: Request, limits: Limits) -> AsyncIterator[RequestBody]:
    """Receive a multipart form, or else a photo as the whole body. The files are deleted after the block."""
    chunks = _stream_body(request, limits)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        with SpooledTemporaryFile(MultiPartParser.spool_max_size) as file:
            async for chunk in chunks:
                file.write(chunk)
            yield RequestBody(_wrap_file("the photo", file), None, {})
        return
    try:
        form = await MultiPartParser(request.headers, chunks, max_files=2, max_fields=32, max_part_size=1024).parse()
    except MultiPartException as error:
        raise InputError(f"Invalid form: {error.message}") from None
    try:
        files = [(name, value.file) for name, value in form.multi_items() if isinstance(value, UploadFile)]
        photos = [_wrap_file("the photo", file) for name, file in files if name != "background"]
        if len(photos) != 1:
            raise InputError(f"The form must have one photo as a file, as in curl -F photo=@FILE, not {len(photos)}")
        background = next((_wrap_file("the background", file) for name, file in files if name == "background"), None)
        # Swagger UI sends blank fields too.
        fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
        yield RequestBody(photos[0], background, fields)
    finally:
        await form.close()


def validate_images(body: RequestBody, limits: Limits) -> None:
    """Refuse an image that is too large or broken, in a fraction of the time that decoding it takes."""
    for upload in filter(None, (body.photo, body.background)):
        with open_image(upload) as image:
            if image.width * image.height > limits.max_megapixels * 1e6:
                limit = f"{limits.max_megapixels} megapixels, the server's --max-megapixels"
                raise HTTPException(413, f"At {image.width} x {image.height}, {upload} exceeds {limit}")
            if image.format in ("JPEG", "MPO"):  # it has no checksum
                image.draft(None, (1, 1))
                image.load()
            else:
                image.verify()


def _wrap_file(description: str, file: IO[bytes]) -> Path:
    return cast(Path, _Upload(description, file))


async def _stream_body(request: Request, limits: Limits) -> AsyncGenerator[bytes]:
    """Yield the body's chunks. Raises status 408 once it is `upload_timeout` seconds behind the minimum rate."""
    chunks, byte_count, get_time = request.stream(), 0, asyncio.get_running_loop().time
    deadline = get_time() + limits.upload_timeout
    try:
        while chunk := await asyncio.wait_for(anext(chunks), deadline - get_time()):
            check_body_size(byte_count := byte_count + len(chunk), limits)
            deadline = min(deadline + len(chunk) / MIN_BYTES_PER_SECOND, get_time() + limits.upload_timeout)
            yield chunk
    except TimeoutError:
        message = f"The upload stalled or was too slow for {limits.upload_timeout:g} s, the server's --upload-timeout"
        raise HTTPException(408, message, {"Connection": "close"}) from None
