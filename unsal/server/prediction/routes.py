"""The routes of the prediction service."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import ValidationError

from unsal.flows.inference.loading import InferenceModel
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.rendering import EncodedOutput, encode_output
from unsal.server.app import create_app
from unsal.server.prediction.api_docs import add_api_docs
from unsal.server.prediction.limits import Limits
from unsal.server.prediction.request_queue import RETRY_HEADERS, RequestQueue
from unsal.server.prediction.schema import REQUEST_BODY, RESPONSES, Health, PredictionParameters
from unsal.server.prediction.uploads import RequestBody, check_body_size, receive_body, validate_images
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import decode_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.memory import guard_memory


def create_prediction_app(model: InferenceModel, thread_count: int, limits: Limits) -> FastAPI:
    """Return an app that predicts `thread_count` photos at a time with `model`."""
    app = create_app("unsal", openapi_url="/openapi.json")
    app.router.dependencies.append(Depends(HTTPBearer(auto_error=False)))  # only declares the token in the schema
    add_api_docs(app)
    queue = RequestQueue(thread_count, limits.max_queue)
    validation_executor = ThreadPoolExecutor(thread_count)  # so that a broken image does not wait in the queue

    @app.post("/predict", response_class=Response, responses=RESPONSES, openapi_extra={"requestBody": REQUEST_BODY})
    async def predict_photo(request: Request, parameters: Annotated[PredictionParameters, Query()]) -> Response:
        """Return the mask or cut-out of a photo, which is the whole body or a file in a form."""
        check_body_size(int(request.headers.get("content-length", 0)), limits)
        with queue.reserve_slot():
            async with receive_body(request, limits) as body:
                options = _parse_options(parameters, body).resolve(model.task)
                await asyncio.wrap_future(validation_executor.submit(validate_images, body, limits))
                output = await queue.run_in_thread(partial(_encode_upload, model, body, options), request)
        headers = {f"Unsal-{name}": output.tags[name] for name in ("Confidence", "Area")}
        return Response(output.data, headers=headers, media_type=f"image/{options.format}")

    @app.get("/health")
    async def get_health() -> Health:
        """Report that the model is loaded. The answer does not wait in the queue."""
        return Health(task=model.task, request_count=queue.request_count, capacity=queue.capacity)

    return app


def _parse_options(parameters: PredictionParameters, body: RequestBody) -> OutputOptions:
    """Combine the query with the form's fields, which take precedence."""
    try:
        values = dict(PredictionParameters.model_validate(dict(parameters) | body.fields))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    if body.background:
        if values["background"] is not None:
            raise InputError("background is both a file and a parameter: send only one")
        values["background"] = "white"  # validated and resolved like the image, which a prediction thread decodes
    return OutputOptions(**values)


def _encode_upload(model: InferenceModel, body: RequestBody, options: OutputOptions) -> EncodedOutput:
    try:
        if body.background:
            with guard_memory(body.background, "pixels"):
                options = replace(options, background=decode_photo(body.background))
        with guard_memory(body.photo, options.memory_key):
            return encode_output(model, decode_photo(body.photo, with_colours=options.needs_colours), options)
    except UnreadableImage as error:
        if isinstance(error.__cause__, MemoryError):
            raise HTTPException(503, str(error), RETRY_HEADERS) from None
        raise
