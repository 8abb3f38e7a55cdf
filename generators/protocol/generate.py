"""Generates Python's side of the protocol from the installed engine.

Run `python generators/protocol/generate.py`, after building the engine. With `--check` it writes
nothing, and fails if a generated file is out of date.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
MODELS = CHECKOUT / "generators/protocol/__init__.py"
CONSTANTS = CHECKOUT / "schema/constants.py"
NOTICE = "Generated from the Rust in generators/protocol by its generate.py. Do not edit."

Schema = dict[str, Any]

# The engine checks ranges and formats. Left in, they would wrap each number in a type of its own.
_CONSTRAINTS = ("format", "minimum", "maximum")
_OPTIONS = """
    --input-file-type jsonschema --output-model-type pydantic_v2.BaseModel --no-formatters
    --target-python-version 3.11 --use-standard-collections --use-union-operator
    --disable-future-imports --use-type-alias --use-specialized-enum --capitalise-enum-members
    --use-one-literal-as-default --use-tuple-for-fixed-items --set-default-enum-member
    --use-schema-description --use-field-description --use-single-line-docstring
    --use-default-kwarg --strict-nullable --skip-root-model --base-class gaplab.schema.model.Record
"""


def _drop_constraints(node: object) -> None:
    if isinstance(node, list):
        for item in node:
            _drop_constraints(item)
    if not isinstance(node, dict):
        return
    if "type" in node:
        for keyword in _CONSTRAINTS:
            node.pop(keyword, None)
    if "items" in node:
        node.pop("minItems", None)
        node.pop("maxItems", None)
    # That is how schemars writes a map with numbers as its keys.
    if patterns := node.pop("patternProperties", None):
        node["additionalProperties"] = next(iter(patterns.values()))
        node["propertyNames"] = {"x-python-type": "int"}
    _drop_constraints(list(node.values()))


def _name_variants(enum: Schema, definitions: dict[str, Schema]) -> None:
    """Makes each variant of a Rust enum a definition of its own, and so a class with its name."""
    references = []
    for variant in enum["oneOf"]:
        [(tag, tag_schema)] = [item for item in variant["properties"].items() if "const" in item[1]]
        if "$ref" in variant:
            name = variant["$ref"].rpartition("/")[2]
            definitions[name]["properties"][tag] = tag_schema
            definitions[name]["required"].append(tag)
        else:
            name = variant.pop("title", tag_schema["const"].title().replace("-", ""))
            if name in definitions:
                sys.exit(f"Two types are called {name}: give the variant a title for schemars.")
            definitions[name] = variant
        references.append({"$ref": f"#/$defs/{name}"})
    enum["oneOf"] = references
    enum["discriminator"] = {"propertyName": tag}


def _simplify(schema: Schema) -> Schema:
    """Rewrites what schemars makes into the forms from which plain classes are generated."""
    definitions = schema["$defs"]
    _drop_constraints(definitions)
    for definition in list(definitions.values()):
        variants = definition.get("oneOf", [])
        if variants and variants[0]["type"] == "string":
            # An enum is split up where its members have comments.
            groups = [variant.get("enum") or [variant["const"]] for variant in variants]
            del definition["oneOf"]
            definition.update(type="string", enum=[name for group in groups for name in group])
        elif variants:
            _name_variants(definition, definitions)
    return {"$defs": definitions}


def _run(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def _formatted(source: str, path: Path) -> str:
    ruff = [sys.executable, "-m", "ruff"]
    options = ["--quiet", "--stdin-filename", str(path)]
    fixed = _run(*ruff, "check", "--fix-only", *options, text=source)
    compact = ["--config", "format.skip-magic-trailing-comma = true"]
    return _run(*ruff, "format", *options, *compact, text=fixed)


def _models(schema: Schema) -> str:
    header = f'"""The engine\'s commands, jobs, events and reports.\n\n{NOTICE}\n"""'
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "protocol.json")
        path.write_text(json.dumps(_simplify(schema)))
        return _run(
            *[sys.executable, "-m", "datamodel_code_generator", *_OPTIONS.split()],
            *["--type-overrides", json.dumps({"Source": "gaplab.schema.source.Source"})],
            *["--custom-file-header", header, "--input", str(path)],
        )


def _constants(exported: Schema) -> str:
    values = {"ENGINE_VERSION": exported["version"], "PROTOCOL_DIGEST": exported["digest"]}
    lines = [f'"""Facts that the engine defines.\n\n{NOTICE}\n"""\n']
    for name, value in (values | exported["constants"]).items():
        lines.append(f"{name} = {tuple(value) if isinstance(value, list) else value!r}")
    return "\n".join(lines)


def main(check_only: bool) -> None:
    exported = json.loads(_run(Path(sys.executable).with_name("gaplab-engine"), "--schema"))
    sources = {MODELS: _models(exported["schema"]), CONSTANTS: _constants(exported)}
    for path, source in sources.items():
        text = _formatted(source, path)
        if not check_only:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run `python generators/protocol/generate.py`.")


if __name__ == "__main__":
    main(check_only="--check" in sys.argv[1:])
