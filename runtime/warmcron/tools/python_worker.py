"""A script that describes and calls Python functions, one JSON line in and one out.

It imports nothing from warmcron, so that it starts quickly. With --built-in it serves warmcron's own
functions, whose arguments need no conversion, and so it spares the import of pydantic too.
"""

import importlib
import inspect
import json
import os
import sys
import traceback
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


def _call(target: str, arguments: dict[str, Any]) -> str:
    if _BUILT_IN:
        return str(_load(target)(**arguments))
    result = _adapter(target).validate_python(arguments)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    if result is None:
        return ""
    return result if isinstance(result, str) else to_json(result, fallback=str).decode()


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
        try:
            os.chdir(folder)
            target, arguments = request["target"], request["arguments"]
            _load(target)
            _note_sources(sources, folder)
            # Only now, lest a module keep one schedule's values for all the others.
            os.environ.update(request["variables"])
            text = _describe(target) if arguments is None else _call(target, arguments)
            failed = False
        except (Exception, SystemExit) as error:
            text, failed = _explain(error, folder), True
        for name in request["variables"]:
            os.environ.pop(name, None)
        _note_sources(sources, folder)
        reply = {"text": text[: request["limit"]], "failed": failed, "sources": sources}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
