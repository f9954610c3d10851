"""Convert every exception to a JSON response with its cause."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pixward_lab.serving.errors import STATUS_BY_CAUSE, RequestError

_HEADERS_BY_CAUSE = {"unauthorized": {"WWW-Authenticate": "Bearer"}, "queue_full": {"Retry-After": "1"}}
_CLIENT_CLOSED_REQUEST = 499  # nginx's convention; only the metrics see it


def add_exception_handlers(app: FastAPI) -> None:
    for exception_type in (RequestError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(exception_type, _build_error_response)


async def _build_error_response(_: Request, error: Exception) -> Response:
    match error:
        case ClientDisconnect():
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        case HTTPException():  # an unknown path or method
            content = {"error": "invalid_request", "detail": f"{error.detail}. See /openapi.json."}
            return JSONResponse(content, error.status_code, error.headers)
        case RequestError():
            pass
        case _:
            error = RequestError("internal_error", "The server failed. Its log has the cause.")
    content = {"error": error.cause, "detail": error.detail}
    return JSONResponse(content, STATUS_BY_CAUSE[error.cause], _HEADERS_BY_CAUSE.get(error.cause))
