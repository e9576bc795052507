"""Write docs/reference/ from the settings' descriptions, the help texts, the routes and the docstrings."""

import ast
import inspect
import json
import textwrap
from collections import Counter
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import typer
from pydantic import SecretStr

import stream
from stream.cli.main import command_tree
from stream.services.api.app import create_app

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
_NOTICE = "<!-- Written by `make reference`. Change the source, not this file. -->"
_SECTIONS = {"Llm": "LLM", "Api": "The api", "Span": "Spans"}
_INTEGRATIONS = {"langgraph": ["MemoryMiddleware", "MemoryNode"], "mem0": ["GatedMem0"]}
# Settings have their own page, and most of a baseline is private.
_DOCSTRING_ONLY = {"Settings", "Baseline"}


def settings():
    yield "# Settings"
    yield (
        "Give a setting as `--set NAME=VALUE`, as the variable `SURPRISE_<NAME>`, or in a TOML file. "
        "The first of these wins. The file is `--config`, `$SURPRISE_CONFIG` or `./surprise-stream.toml`. "
        "In a flag or a variable, write a list or a table as JSON. "
        "`surprise-stream settings` prints the values in use."
    )
    for group in reversed(stream.Settings.__mro__):
        own = [name for name in inspect.get_annotations(group) if name in stream.Settings.model_fields]
        if own:
            title = group.__name__.removesuffix("Settings")
            fields = [(name, group.model_fields[name]) for name in own]
            rows = [(f"`{name}`", _value(field.default), field.description) for name, field in fields]
            yield f"## {_SECTIONS.get(title, title)}"
            yield _table(["name", "default", "meaning"], rows)


def commands():
    found = dict(_leaves(typer.main.get_command(command_tree())))
    shared = [each for each in found["worker"].params if each.rich_help_panel == "Settings"]
    yield "# Commands"
    yield "Write `surprise-stream` before each command. These flags give it its [settings](settings.md):"
    yield _flags(shared)
    for name, command in sorted(found.items()):
        yield f"## {name}"
        yield inspect.cleandoc(command.help)
        own = [each for each in command.params if each.rich_help_panel != "Settings" and not each.hidden]
        if own:
            yield _flags(own)


def _leaves(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def _flags(parameters):
    def row(each):
        is_argument = each.param_type_name == "argument"
        names = [each.name.upper()] if is_argument else [*each.opts, *each.secondary_opts]
        kind = each.type_descriptor.annotation
        choices = ", ".join(f"`{choice}`" for choice in get_args(kind) if get_origin(kind) is Literal)
        default = "required" if each.required else _value(each.default or None)
        meaning = f"{each.help or ''} One of {choices}." if choices else each.help
        return ", ".join(f"`{name}`" for name in names), default, meaning

    return _table(["argument", "default", "meaning"], map(row, parameters))


def routes():
    service = SimpleNamespace(health=None, settings=stream.Settings.model_construct())
    document = create_app(service).openapi()
    operations = [
        (f"{method.upper()} {path}", operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    uses = Counter(row for _, route in operations for row in _query(route))
    # A name stands in the shared table only with the one meaning that most routes give it.
    shared = {row[0]: row for row, count in reversed(uses.most_common()) if count >= 4}
    yield "# Routes"
    yield (
        "[HTTP](../http.md) explains how to use the api. "
        "A running api also describes itself at `/docs` and `/openapi.json`. "
        "Many routes take these parameters:"
    )
    yield _table(["parameter", "default", "meaning"], sorted(shared.values()))
    for title, route in operations:
        rows = _query(route)
        common = [row[0] for row in rows if shared.get(row[0]) == row]
        yield f"## `{title}`"
        yield f"{route['summary']}. {route.get('description', '')}".strip()
        if own := [row for row in rows if row[0] not in common]:
            yield _table(["parameter", "default", "meaning"], own)
        if common:
            yield f"It {'also ' if own else ''}takes {', '.join(common)}."
        parts = {"Body": route.get("requestBody", {})} | route["responses"]
        yield " ".join(
            f"{name}: {_type(content['schema'])}."
            for name, part in parts.items()
            if name != "4XX"
            and (content := part.get("content", {}).get("application/json", {})).get("schema")
        )
    yield "## Types"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield from (f"### {name}", schema.get("description"))
        fields = schema.get("properties", {}).items()
        rows = [(f"`{field}`", _type(each), each.get("description")) for field, each in fields]
        if any(row[2] for row in rows):
            yield _table(["field", "type", "meaning"], rows)
        elif rows:
            yield "Fields: " + ", ".join(f"{field} ({kind})" for field, kind, _ in rows) + "."


def _type(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{each}`" for each in schema["enum"])
    if schema.get("items"):
        return f"list of {_type(schema['items'])}"
    return schema.get("format") or schema.get("type", "any")


def _query(route):
    return [_parameter(each) for each in route.get("parameters", ()) if each["in"] == "query"]


def _parameter(parameter):
    schema = parameter["schema"]
    parts = [parameter.get("description", "")]
    for kind in schema.get("anyOf", [schema]):
        if "enum" in kind:
            parts.append(f"One of {', '.join(f'`{choice}`' for choice in kind['enum'])}.")
        if "minimum" in kind and "maximum" in kind:
            parts.append(f"From {kind['minimum']:,.0f} to {kind['maximum']:,.0f}.")
    default = "required" if parameter["required"] else _value(schema.get("default"))
    return f"`{parameter['name']}`", default, " ".join(parts).strip()


def library():
    yield "# Library"
    yield (
        "Import these names from `stream`, unless a heading gives another module. "
        "All other names may change in any release. [The library](../library.md) explains how to use them."
    )
    named = {name: getattr(stream, name) for name in sorted(stream.__all__, key=str.lower)}
    for module, names in _INTEGRATIONS.items():
        path = f"stream.integrations.{module}"
        named |= {f"{path}.{name}": getattr(import_module(path), name) for name in names}
    for name, value in named.items():
        yield f"## {name}"
        yield from _described(value, with_members=name not in _DOCSTRING_ONLY)


def _described(value, *, with_members):
    source = textwrap.dedent(inspect.getsource(value))
    node = ast.parse(source).body[0]
    if not isinstance(node, ast.ClassDef):
        yield from (_code(_signature(node)), ast.get_docstring(node))
        return
    yield ast.get_docstring(node)
    if not with_members:
        return
    if fields := [each for each in node.body if isinstance(each, ast.AnnAssign)]:
        # Taken as written, since comments explain the fields.
        start = node.body[0].end_lineno if ast.get_docstring(node) else node.lineno
        yield _code(textwrap.dedent("\n".join(source.splitlines()[start : fields[-1].end_lineno])).strip())
    for method in node.body:
        if not isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if method.name == "__init__":
            yield _code(f"{node.name}({_arguments(method)})")
        elif not method.name.startswith("_") and ast.get_docstring(method) and not fields:
            yield from (f"### {node.name}.{method.name}", _code(_signature(method)))
            yield ast.get_docstring(method)


def _arguments(function):
    text = ast.unparse(function.args).removeprefix("self").removeprefix(", ").replace("=", " = ")
    return text if len(text) < 80 else "\n" + textwrap.indent(_one_a_line(text), "    ") + "\n"


def _one_a_line(arguments):
    lines = [""]
    for part in arguments.split(", "):
        lines[-1] += f"{part}, "
        if lines[-1].count("[") == lines[-1].count("]") and lines[-1].count("(") == lines[-1].count(")"):
            lines.append("")
    return "\n".join(line.strip() for line in lines[:-1])


def _signature(function):
    is_property = any(ast.unparse(each) == "property" for each in function.decorator_list)
    if is_property:
        return f"{function.name}: {ast.unparse(function.returns)}"
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    return f"{prefix}{function.name}({_arguments(function)}) -> {ast.unparse(function.returns)}"


def _code(text):
    return f"```text\n{text}\n```"


def _value(default):
    """Show a default as a user would write it. One that is unset or depends on the machine is left out."""
    if isinstance(default, SecretStr):
        default = default.get_secret_value()
    if isinstance(default, str):
        return f"`{default}`" if default else ""
    return f"`{json.dumps(default)}`" if isinstance(default, bool | int | float | list | dict) else ""


def _table(head, rows):
    def line(cells):
        return "| " + " | ".join(" ".join((cell or "").split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(head), "|---" * len(head) + "|", *map(line, rows)])


def pages():
    """Give each page's path and text."""
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([*filter(None, page()), _NOTICE]) + "\n"
        for page in (settings, commands, routes, library)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
