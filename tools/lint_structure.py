#!/usr/bin/env python3
"""Holds the C to its design: layers, no circle of includes, and one meaning for each type name.

tools/lint_structure.py [ROOT]
"""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A folder includes only itself, those that it rests on, and theirs.
RESTS_ON = {
    "include": [],
    "runtime/base": ["include"],
    "runtime/format": ["runtime/base"],
    "runtime/scheme": ["runtime/format"],
    "runtime/abi": ["runtime/scheme"],
    "runtime/interpreter": ["runtime/abi"],
    "runtime/tensor": ["runtime/abi"],
    "runtime/product": ["runtime/tensor"],
    "runtime/api": ["runtime/interpreter", "runtime/product"],
    "runtime/standalone": ["runtime/api"],
    "generator": ["runtime/api"],
    "tools": ["generator"],
    "models": ["generator"],
    "measure": ["models"],
    "cli": ["measure"],
    "engines": ["measure"],
    "python": ["measure"],
    "tests": ["cli", "engines", "runtime/standalone"],
    "bench": ["tests"],
}
INCLUDE_PATH = ["include", "runtime", ".", "tests"]
SUFFIXES = {".c", ".cpp", ".h", ".def"}

OWN_NAMESPACE = "tests/"  # each test is a program of its own

Sources = dict[str, str]


def read_sources(root: Path) -> Sources:
    """Each file's text without comments, by its path from the root."""
    rooms = sorted({folder.split("/")[0] for folder in RESTS_ON})
    paths = (path for room in rooms for path in sorted((root / room).rglob("*")))
    return {
        path.relative_to(root).as_posix(): re.sub(r"(?s)/\*.*?\*/", " ", path.read_text("utf-8"))
        for path in paths
        if path.suffix in SUFFIXES
    }


def includes_of(path: str, sources: Sources) -> Iterator[str]:
    for name in re.findall(r'(?m)^\s*#\s*include\s*["<](.*?)[">]', sources[path]):
        folders = [os.path.dirname(path), *INCLUDE_PATH]
        places = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
        if found := next((place for place in places if place in sources), None):
            yield found


def layer_of(path: str) -> str | None:
    return next((folder for folder in RESTS_ON if path.startswith(f"{folder}/")), None)


def is_within(layer: str, user: str) -> bool:
    return layer == user or any(is_within(layer, lower) for lower in RESTS_ON[user])


def breaches(sources: Sources) -> Iterator[str]:
    for path in sources:
        if not (own := layer_of(path)):
            yield f"{path}: is in no layer"
            continue
        for included in includes_of(path, sources):
            other = layer_of(included)
            if other and not is_within(other, own):
                yield f"{path}: includes {included}, but {own} does not rest on {other}"


def circles(sources: Sources) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter({path: includes_of(path, sources) for path in sources}).prepare()
    except graphlib.CycleError as error:
        yield f"a circle of includes: {' -> '.join(reversed(error.args[1]))}"


def types_in(text: str) -> Iterator[tuple[str, str]]:
    """Each tag and typedef name, with its definition. Forward declarations have none."""
    body = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
    for tag, members in re.findall(rf"\b(?:struct|union|enum)\s+(\w+)\s*({body})", text):
        yield tag, members
    for declaration in re.findall(rf"\btypedef\s+((?:[^{{}};]|{body})*);", text):
        if re.fullmatch(r"(?:struct|union|enum)\s+(\w+)\s+\1", declaration):
            continue
        declarator = declaration.rpartition("}")[2].partition(" __attribute__")[0]
        if name := re.search(r"\(\*(\w+)\)|(\w+)\s*(?:[(\[](?!\*)|$)", declarator):
            members = re.search(body, declaration)
            yield name[1] or name[2], members[0] if members else declaration


def homonyms(sources: Sources) -> Iterator[str]:
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for path, text in sources.items():
        for name, definition in () if path.startswith(OWN_NAMESPACE) else types_in(text):
            meanings[name].setdefault("".join(definition.split()), path)
    for name, places in meanings.items():
        if len(paths := sorted(set(places.values()))) > 1:
            yield f"the type {name} means different things in {' and '.join(paths)}"


def main() -> int:
    sources = read_sources(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])
    faults = [*breaches(sources), *circles(sources), *homonyms(sources)]
    print("\n".join(faults) or f"{len(sources)} files keep to the layers")
    return 1 if faults or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
