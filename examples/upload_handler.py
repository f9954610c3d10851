"""An avatar upload route that stores only sanitized images.

Start `pixward serve`, then run `uvicorn upload_handler:app --port 8080` in this directory:

    curl --data-binary @photo.jpg http://127.0.0.1:8080/avatars

This process never decodes the upload. It needs `fastapi` and `httpx2`, but not pixward.
"""

import os
import uuid
from pathlib import Path

import httpx2
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

PIXWARD_URL = os.environ.get("PIXWARD_URL", "http://127.0.0.1:8000")
PIXWARD_HEADERS = {"Authorization": f"Bearer {token}"} if (token := os.environ.get("PIXWARD_TOKEN")) else {}
AVATAR_DIRECTORY = Path("avatars")
AVATAR_OPTIONS = {"format": "webp", "max_size": "512"}
REFUSAL_STATUSES = {413, 415, 422}  # the file is at fault; any other error is ours

app = FastAPI()


@app.post("/avatars", status_code=201)
async def upload_avatar(request: Request) -> dict[str, str]:
    headers = PIXWARD_HEADERS | {
        "Content-Type": request.headers.get("Content-Type", "application/octet-stream")
    }
    try:
        async with httpx2.AsyncClient(base_url=PIXWARD_URL, timeout=120) as client:
            response = await client.post(
                "/v1/sanitize", params=AVATAR_OPTIONS, content=request.stream(), headers=headers
            )
        if response.status_code in REFUSAL_STATUSES:
            raise HTTPException(response.status_code, response.json()["detail"])
        response.raise_for_status()
    except httpx2.HTTPError as error:  # fail closed: the original is never stored instead
        raise HTTPException(503, "Uploads are unavailable. Retry later.", {"Retry-After": "5"}) from error

    path = AVATAR_DIRECTORY / f"{uuid.uuid4()}.webp"  # never the client's file name
    AVATAR_DIRECTORY.mkdir(exist_ok=True)
    await run_in_threadpool(path.write_bytes, response.content)
    return {"name": path.name}
