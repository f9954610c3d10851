"""Extract a file from a request body in memory. Starlette's form parser would spool it to disk."""

import math

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, parse_options_header

from pixward_lab.serving.errors import RequestError

_MULTIPART = "multipart/form-data"


def extract_file(body: bytes, content_type: str) -> bytes:
    """Return the only file of a multipart body, or a body of any other type unchanged."""
    media_type, parameters = parse_options_header(content_type)
    if media_type.lower() != _MULTIPART.encode():
        return body
    files: list[File] = []
    boundary, config = parameters.get(b"boundary"), {"MAX_MEMORY_FILE_SIZE": math.inf}
    try:
        FormParser(_MULTIPART, None, files.append, boundary=boundary, config=config).write(body)
    except FormParserError:
        raise RequestError("invalid_request", f"The body is not valid {_MULTIPART}.") from None
    if len(files) != 1:
        raise RequestError(
            "invalid_request", f"A multipart body must have 1 part with a filename, got {len(files)}."
        )
    files[0].file_object.seek(0)
    return files[0].file_object.read()
