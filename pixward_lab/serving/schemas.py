"""The request and response types of the OpenAPI document."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pixward_lab.serving.errors import STATUS_BY_CAUSE, Cause, RequestError

OutputFormat = Literal["jpeg", "jpg", "png", "webp", "gif", "tiff", "tif", "bmp", "avif", "heif", "heic"]

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}

UPLOAD_BODY = {
    "requestBody": {
        "description": "An image file. Its format is determined from its content.",
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {"schema": _FORM},
        },
    }
}
IMAGE_RESPONSE = {"description": "The sanitized file", "content": {"image/*": {"schema": _BINARY}}}


class SanitizeOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelled option must not fall back to its default

    strength: Literal["light", "standard", "strong"] = "standard"
    format: Annotated[OutputFormat, BeforeValidator(str.lower)] | None = Field(
        None, description="Default: the format of the upload"
    )
    quality: int | None = Field(None, ge=1, le=100, description="Of a lossy format")
    max_size: int | None = Field(None, ge=1, le=2**31, description="The longest side in pixels")
    keep_geometry: bool = Field(False, description="Do not displace pixels; removes fewer payloads")

    @classmethod
    def parse_query(cls, query: Mapping[str, str]) -> Self:
        """FastAPI's `Query()` inspects the annotations on every request, a third of the server's time."""
        try:
            return cls.model_validate(dict(query))
        except ValidationError as error:
            details = (f"Parameter {item['loc'][0]}: {item['msg']}." for item in error.errors())
            raise RequestError("invalid_request", " ".join(details)) from None


SANITIZE_PARAMETERS = {
    "parameters": [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in SanitizeOptions.model_json_schema()["properties"].items()
    ]
}


class DetectResponse(BaseModel):
    status: Literal["ok"]
    reason: None
    label: int
    class_name: str | None
    adversarial: bool
    score: float | None = Field(None, description="Only if the server was started with --return-scores")
    threshold: float | None = Field(None, description="Only if the server was started with --return-scores")
    decoding: str | None = Field(None, description="Only if the server was started with --return-scores")


class HealthResponse(BaseModel):
    status: Literal["ok"] = "ok"
    version: str
    has_guard: bool


class ErrorResponse(BaseModel):
    error: Cause
    detail: str


def describe_errors(*causes: Cause) -> dict[int | str, dict[str, Any]]:
    """Return FastAPI's `responses` argument for these causes."""
    return {
        status: {
            "model": ErrorResponse,
            "description": ", ".join(cause for cause in causes if STATUS_BY_CAUSE[cause] == status),
        }
        for status in sorted({STATUS_BY_CAUSE[cause] for cause in causes})
    }
