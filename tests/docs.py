"""Reads the manual, so that tests can hold it to the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name if name == "README.md" else ROOT / "docs" / name).read_text()


def table_after(name, heading):
    """The rows of the first table under a heading, without code marks."""
    table = re.search(r"(^\|.*\n)+", page(name).partition(f"{heading}\n")[2], re.MULTILINE)[0]
    return [
        [cell.strip(" `") for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]
    ]


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
