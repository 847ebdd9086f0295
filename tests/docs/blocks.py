"""The blocks of code in a Markdown page."""

import re
import textwrap
from typing import NamedTuple

FENCED = r"^(?P<indent> *)```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?)(?P=indent)```$"
INDENTED_COMMANDS = r"(?<=\n\n)(?P<indented>    (?:qloom|\./dev) .*\n(?:    .*\n)*)"


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(markdown):
    """Shell blocks come apart into their commands."""
    for found in re.finditer(f"{FENCED}|{INDENTED_COMMANDS}", markdown, re.MULTILINE):
        language = "sh" if found["indented"] else found["language"]
        text = textwrap.dedent(found["indented"] or found["fenced"])
        if language == "sh":
            lines = re.sub(r" *\\\n *", " ", text).splitlines()
            yield from (Block("sh", line) for line in lines if line)
        else:
            yield Block(language, text)
