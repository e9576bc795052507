"""The bodies of requests and replies. Each is a msgspec type, which the OpenAPI document describes."""

import asyncio
import codecs
import datetime
import gzip
import io
import zlib
from collections.abc import Callable
from functools import wraps
from typing import Any, get_type_hints

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response

_MOST_JSON_BYTES = 2**20
# Filled as the routes are defined.
COMPONENTS: dict[str, Any] = {}


class Router(APIRouter):
    """A router that takes a reply's schema from the return annotation, as FastAPI does for pydantic's."""

    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        reply_type = get_type_hints(endpoint)["return"]
        if not issubclass(reply_type, msgspec.Struct):
            return super().add_api_route(path, endpoint, **options)

        @wraps(endpoint)
        async def encoded(**parameters: Any) -> Response:
            return json_reply(await endpoint(**parameters))

        options |= {"response_model": None, "responses": {200: json_of(reply_type)}}
        return super().add_api_route(path, encoded, **options)


class Problem(msgspec.Struct):
    """What is wrong, and how to fix it."""

    detail: str


class AboutDays(msgspec.Struct, rename={"first": "from", "last": "to"}):
    """The days and the tenant of a reply, as resolved. `date` is null unless it is about one day."""

    date: datetime.date | None
    first: datetime.date | None
    last: datetime.date | None
    tz: str
    tenant: str


def json_of(*kinds: Any, example: object = None) -> dict[str, Any]:
    """Return the OpenAPI description of a JSON body of one of these types."""
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    COMPONENTS.update(components)
    schema = schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}
    return {"content": {"application/json": {"schema": schema} | ({"example": example} if example else {})}}


def json_body(kind: Any, example: object = None, *, required: bool = True) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads its own body."""
    return {"requestBody": {"required": required, **json_of(kind, example=example)}}


def json_reply(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")


async def read_json(request: Request, kind: Any, wanted: str, empty: object = None) -> Any:
    """Return a small body as `kind`, or answer 422 with what is `wanted`. `empty` stands for no body."""
    body = (await read_body(request, _MOST_JSON_BYTES)).removeprefix(codecs.BOM_UTF8)
    if empty is not None and not body.strip():
        return empty
    try:
        given, known = msgspec.json.decode(body), getattr(kind, "__struct_fields__", ())
        if known and isinstance(given, dict) and (unknown := sorted(given.keys() - known)):
            raise ValueError(f"{unknown[0]:.60}: there is no such field, but only {', '.join(known)}")
        return msgspec.convert(given, kind, strict=False)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"{error!s:.300}; send {wanted}") from None


async def read_body(request: Request, limit: int) -> bytes:
    """Return the body, of which `limit` bounds the size both before and after decompression."""
    too_large = HTTPException(413, f"the body has over {limit:,} bytes; send it in smaller parts")
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate"):
        raise HTTPException(415, f"Content-Encoding: {encoding!r:.40} is not read; send gzip or deflate")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > limit:
            raise too_large
    if encoding == "identity":
        return bytes(received)
    try:
        body = await asyncio.to_thread(_inflate, received, encoding, limit + 1)
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, f"the body is not whole {encoding}, as Content-Encoding says") from None
    if len(body) > limit:
        raise too_large
    return body


def _inflate(packed: bytearray, encoding: str, most: int) -> bytes:
    if encoding == "gzip":
        return gzip.GzipFile(fileobj=io.BytesIO(packed)).read(most)
    inflater = zlib.decompressobj()
    body = inflater.decompress(packed, most)
    if len(body) < most and not inflater.eof:
        raise EOFError
    return body
