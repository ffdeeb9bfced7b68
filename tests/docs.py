"""Reads the manual, so that tests can hold it to the product."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.daemon.deployment import wait_for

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


def run_manual(examples, site, folder):
    """`examples` holds each page's blocks with their languages, in the order of reading."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": site.environment() | {"PATH": path}, "check": True}
    for name, found in examples.items():
        for language, text in found:
            if language == "sh":
                # The secret has to outlive the shell that the manual makes it in.
                script = re.sub(r"export FRAUDBAND_SECRET=.*", "", text)
                subprocess.run(["sh", "-ec", script], **options)
        if code := "\n".join(text for language, text in found if language == "python"):
            subprocess.run([sys.executable, "-c", code], **options)
        if name == "kafka.md":
            site.daemon(folder / "model.onnx")
            wait_for(lambda: site.lag() == 0)
    assert (folder / "report.html").exists()
    assert (folder / "models/retrain.json").exists()
