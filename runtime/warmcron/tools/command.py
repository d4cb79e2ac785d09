"""Filling a declared command's placeholders with the model's arguments."""

import json
import re
from collections.abc import Mapping
from typing import Any

from warmcron.config.settings import DeclaredTool
from warmcron.errors import WarmcronError
from warmcron.tools.kit import Kit
from warmcron.tools.processes import Launcher
from warmcron.tools.tool import Output

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


async def run_command(
    launcher: Launcher, kit: Kit, declared: DeclaredTool, arguments: Mapping[str, Any]
) -> Output:
    return (await launcher.run(argv_of(declared, arguments), kit.root, declared.secrets)).output()


def with_defaults(declared: DeclaredTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: schema["default"] for name, schema in declared.parameters.items() if "default" in schema
    }
    return defaults | dict(arguments)


def argv_of(declared: DeclaredTool, arguments: Mapping[str, Any]) -> list[str]:
    """One argument for each of the command's. Braces around anything but a parameter's name stay."""
    values = with_defaults(declared, arguments)
    if missing := sorted(declared.parameters.keys() - values.keys()):
        raise WarmcronError(f"The input lacks {', '.join(missing)}.")

    def fill(match: re.Match[str]) -> str:
        return _as_text(values[match[1]]) if match[1] in declared.parameters else match[0]

    argv = []
    options_ended = False
    for template in declared.command:
        argument = _PLACEHOLDER.sub(fill, template)
        names = [name for name in _PLACEHOLDER.findall(template) if name in declared.parameters]
        if not names:
            # A fixed word after "--" may be a program with options of its own, as in `env -- rm {path}`.
            options_ended = template == "--"
        elif argument.startswith("-") and not template.startswith("-") and not options_ended:
            for name in names:
                if not _is_offered(values[name], declared.parameters[name]):
                    raise WarmcronError(
                        f"The value of {name} would be read as an option, because the argument starts "
                        'with "-". If it is a path, put "./" before it.'
                    )
        argv.append(argument)
    return argv


def _is_offered(value: object, schema: Mapping[str, Any]) -> bool:
    """Whether the operator wrote this very value into the config."""
    return value in schema.get("enum", ()) or ("default" in schema and value == schema["default"])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
