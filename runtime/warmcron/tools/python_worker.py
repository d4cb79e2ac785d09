"""A script that describes and calls Python functions, one JSON line in and one out.

It imports nothing from warmcron, so that it starts quickly. With --built-in it serves warmcron's own
functions, whose arguments need no conversion, and so it spares the import of pydantic too.
"""

import importlib
import inspect
import io
import json
import os
import sys
import traceback
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any

_BUILT_IN = "--built-in" in sys.argv
if not _BUILT_IN:  # at once, since the config folder's modules will come first on the path
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import to_json


@cache
def _load(target: str) -> Any:
    module, _, name = target.partition(":")
    importlib.invalidate_caches()
    function: Any = reduce(getattr, name.split("."), importlib.import_module(module))
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"the parameter {parameter.name} cannot be passed by name")
    return function


@cache
def _adapter(target: str) -> TypeAdapter[Any]:
    return TypeAdapter(_load(target))


def _describe(target: str) -> str:
    import docstring_parser

    class Untitled(GenerateJsonSchema):
        """A title only repeats the parameter's name, at the price of tokens."""

        def field_title_should_be_set(self, schema: object) -> bool:
            return False

    schema = _adapter(target).json_schema(schema_generator=Untitled)
    docstring = docstring_parser.parse(inspect.getdoc(_load(target)) or "")
    for parameter in docstring.params:
        if parameter.arg_name in schema["properties"] and parameter.description:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    return json.dumps({"description": (docstring.description or "").strip(), "schema": schema})


def _call(target: str, arguments: dict[str, Any], files: list[bytes]) -> str:
    """Call a function, and return its result as text. Its images and PDFs are added to `files`."""
    if _BUILT_IN:
        return str(_load(target)(**arguments))
    result = _adapter(target).validate_python(arguments)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    if result is None:
        return ""
    result = _without_files(result, files)
    return result if isinstance(result, str) else to_json(result, fallback=str).decode()


def _without_files(value: Any, files: list[bytes]) -> Any:
    """Move the images and PDFs in a value to `files`, and leave their numbers in their places."""
    if value is None or isinstance(value, str | int | float):
        return value
    if (data := _file_of(value)) is not None:
        files.append(data)
        return f"[File {len(files)}]"
    if isinstance(value, dict):
        return {key: _without_files(each, files) for key, each in value.items()}
    return [_without_files(each, files) for each in value] if isinstance(value, list | tuple) else value


def _file_of(value: Any) -> bytes | None:
    """The bytes of a value that is no text, or that is a picture of Pillow's or Matplotlib's."""
    match value:
        case io.BytesIO():
            return value.getvalue()
        case bytes() | bytearray() if value.startswith(b"%PDF-") or not _is_text(value):
            return bytes(value)
        case {"type": "image" | "document", "source": {"type": "base64", "data": str(data)}}:
            return b64decode(data)
        case _ if hasattr(type(value), "savefig"):
            value.savefig(buffer := io.BytesIO(), format="png")
            return buffer.getvalue()
        case _ if hasattr(type(value), "getbands"):  # the first gives None for a mode that PNG lacks
            return _file_of(value._repr_png_() or value._repr_jpeg_())
    return None


def _is_text(data: bytes | bytearray) -> bool:
    return b"\0\0" not in data and data.decode(errors="ignore").encode() == data


def _explain(error: BaseException, folder: str) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own(frame.filename, folder)]
    place = f" ({os.path.relpath(frames[-1].filename, folder)}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _is_own(file: str, folder: str) -> bool:
    return file.startswith(folder + os.sep) and "site-packages" not in file and file != __file__


def _note_sources(sources: dict[str, int], folder: str) -> None:
    """Record when each of the folder's modules was last changed, as of its import."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file not in sources and _is_own(file, folder):
            with suppress(OSError):
                sources[file] = Path(file).stat().st_mtime_ns


def main() -> None:
    # The protocol moves to private descriptors, out of reach of print, input and subprocesses.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    sources: dict[str, int] = {}
    for request in map(json.loads, requests):
        files: list[bytes] = []
        try:
            os.chdir(folder)
            target, arguments = request["target"], request["arguments"]
            _load(target)
            _note_sources(sources, folder)
            # Only now, lest a module keep one schedule's values for all the others.
            os.environ.update(request["variables"])
            text = _describe(target) if arguments is None else _call(target, arguments, files)
            if sum(map(len, files)) > request["file_limit"]:
                files, text = (
                    [],
                    f"[Its files are left out: they are over {request['file_limit']:,} bytes.]\n{text}",
                )
            failed = False
        except (Exception, SystemExit) as error:
            text, failed, files = _explain(error, folder), True, []
        for name in request["variables"]:
            os.environ.pop(name, None)
        _note_sources(sources, folder)
        reply = {"text": text[: request["limit"]], "failed": failed, "sources": sources}
        reply["files"] = [b64encode(each).decode() for each in files]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
