"""The parameters, bodies and responses of the prediction service, as its OpenAPI schema describes them."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field

from unsal.flows.inference.options import Format, Kind
from unsal.learner.quality import DEFAULT_QUALITY, Quality


class PredictionParameters(BaseModel, extra="forbid"):
    """The fields of `OutputOptions`, which validates their values."""

    kind: Kind | None = Field(None, description="Default: map, or classes if the model segments.")
    quality: Quality = Field(DEFAULT_QUALITY, description="Trades time for detail.")
    threshold: float | None = Field(None, description="Make the mask binary at this level, between 0 and 1.")
    background: str | None = Field(None, description="A colour, such as white or ff8000, or blur. Implies cutout.")
    crop: bool = Field(False, description="Crop to the foreground.")
    margin: str | None = Field(None, description="Space around the foreground, such as 20 or 5%. Implies crop.")
    format: Annotated[Format, BeforeValidator(lambda name: name.lower().replace("jpg", "jpeg"))] = "png"


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    task: str = Field(description="What the model was trained for.")
    request_count: int = Field(description="Requests that are being uploaded, waiting or being predicted.")
    capacity: int = Field(description="The request_count at which further requests get status 503.")


class Error(BaseModel):
    detail: str


_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["photo"], "properties": {"photo": _FILE, "background": _FILE}}
_ERROR_DESCRIPTIONS = {
    400: "An image is broken, or the options conflict.",
    401: "The token is missing or wrong.",
    408: "The upload has stalled, or is too slow.",
    413: "The body or an image exceeds a limit.",
    422: "A parameter is unknown, or has a wrong type.",
    503: "The queue or the memory is full. Retry later.",
}
REQUEST_BODY = {
    "required": True,
    "content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}},
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The result.",
        "content": {f"image/{name}": {"schema": _FILE} for name in get_args(Format)},
        "headers": {
            "Unsal-Confidence": {"description": "The model's confidence, 0 to 1.", "schema": {"type": "number"}},
            "Unsal-Area": {"description": "The foreground's fraction of the photo.", "schema": {"type": "number"}},
        },
    },
    **{status: {"description": text, "model": Error} for status, text in _ERROR_DESCRIPTIONS.items()},
}
