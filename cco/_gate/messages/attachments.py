"""Pictures, sounds and files. Whoever attaches a file did not write it, so it is not trusted."""

import base64
import re
from typing import Any

from cco._gate.messages.model import LEFT_OUT, Media, Part, Quoted, Unknown, fields_of, first_of

KINDS = frozenset(
    [
        "image",
        "imageurl",
        "inputimage",
        "audio",
        "inputaudio",
        "video",
        "file",
        "inputfile",
        "document",
        "textplain",
        "inlinedata",
        "filedata",
    ]
)

_LARGEST_READ = 2**20  # characters of base64; a larger file is kept as it is, unread
_DATA = (
    *("data", "bytes", "base64", "filedata", "url", "imageurl"),
    *("image", "audio", "video", "document"),  # Inspect's
)
_PLACES = ("fileid", "fileurl", "fileuri", "uri")
_FORMATS = ("mediatype", "mimetype", "format")
_DESCRIPTIONS = ("name", "filename", "displayname", "title", "context")
_SETTINGS = ("type", "sourcetype", "id", "index", "detail", "bucketowner")
_KNOWN = frozenset(("text", *_DATA, *_PLACES, *_FORMATS, *_DESCRIPTIONS, *_SETTINGS))
_IGNORED = frozenset(
    {"cachecontrol", "promptcachebreakpoint", "citations", "transformations", "extras", "internal"}
)
_DATA_URL = re.compile(r"data:([\w/+.-]{0,100})[^,]{0,100};base64,")
_BYTES = re.compile(rf"data:|[\w+/=-]+$|{re.escape(LEFT_OUT)}$")
_TEXT_FORMAT = re.compile(r"^text/|\b(?:json|xml|yaml|txt|md|csv|html)$")


def read_attachment(block: dict[str, Any]) -> Part:
    fields = _flattened(block)
    data = first_of(fields, *_DATA)
    if not fields.keys() <= _KNOWN or not isinstance(data, str | None):
        return Unknown(block)  # such as a record in a listing of files
    text = fields.get("text", data if fields.get("type") == "text" else _decoded(data, fields))
    if isinstance(text, str):
        context = fields.get("context")
        return Quoted(text if context is None else f"{context}\n{text}")
    if data is None and fields.keys().isdisjoint(_PLACES):
        return Unknown(block)
    return Media(block, is_link=data is None or not _BYTES.match(data))


def _flattened(block: dict[str, Any]) -> dict[str, Any]:
    """Providers nest the same few fields in different ways."""
    flat: dict[str, Any] = {}
    for name, value in fields_of(block).items():
        if name not in _IGNORED:
            flat |= _flattened(value) if isinstance(value, dict) else {name: value}
    return flat


def _decoded(data: str | None, fields: dict[str, Any]) -> str | None:
    if data is None or len(data) > _LARGEST_READ:
        return None
    format = first_of(fields, *_FORMATS, "filename")
    if url := _DATA_URL.match(data):
        format, data = url[1], data[url.end() :]
    if not _TEXT_FORMAT.search(str(format)):
        return None
    try:
        return base64.b64decode(data, b"-_", validate=True).decode(errors="replace")
    except ValueError:  # it is a link
        return None
