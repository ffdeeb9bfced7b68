"""The manual's examples run, and its tables match the product."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from fraudband.config import Band, Columns, Config, Labels
from fraudband_daemon.monitoring.metrics import DEAD_LETTER_REASONS, Metrics
from fraudband_daemon.settings import Settings, variable_names
from fraudband_daemon.topics import wanted_topics
from tests.daemon.deployment import wait_for
from tests.docs import ROOT, blocks, page, table_after
from tests.test_deploy import assert_is_a_real_command

PAGES = ["README.md", *(path.name for path in (ROOT / "docs").glob("*.md"))]


def test_the_examples_run_in_order(deploy, tmp_path):
    site = deploy(partitions=0, client="librdkafka")
    environment = site.environment() | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }

    def run(name):
        for script in blocks(name, "sh"):
            # The secret has to outlive the shell that the manual makes it in.
            script = re.sub(r"export FRAUDBAND_SECRET=.*", "", script)
            subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
        if code := "\n".join(blocks(name, "python")):
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)

    for name in ("data.md", "band.md", "kafka.md"):
        run(name)
    site.daemon(tmp_path / "model.onnx")
    wait_for(lambda: site.lag() == 0)
    for name in ("monitoring.md", "retraining.md", "reference.md"):
        run(name)
    assert (tmp_path / "report.html").exists()
    assert (tmp_path / "models/retrain.json").exists()

    (tmp_path / "shown.toml").write_text(blocks("data.md", "toml")[0])
    assert Config.load(tmp_path / "shown.toml") == Config.load(tmp_path / "fraudband.toml")
    transaction, label, alert = (json.loads(text) for text in blocks("reference.md", "json"))
    assert alert.keys() == site.read("alerts")[0].keys()
    assert (transaction.keys(), label.keys()) == (
        site.read("transactions")[0].keys(),
        site.read("labels")[0].keys(),
    )


def test_commands_that_are_only_shown_are_real():
    lines = [
        line
        for name in PAGES
        for line in re.findall(r"^\$ (fraudband .*)", page(name), re.MULTILINE)
    ]
    assert lines
    for line in lines:
        assert_is_a_real_command(shlex.split(line, comments=True))


def test_links_lead_somewhere():
    for name in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page(name)):
            assert (ROOT / ("." if name == "README.md" else "docs") / target).exists(), (
                name,
                target,
            )


def test_the_reference_lists_every_setting_metric_and_reason():
    def first_column(heading):
        return {row[0] for row in table_after("reference.md", heading)}

    sections = {"columns": Columns, "band": Band, "labels": Labels}
    assert first_column("## Model settings") == {
        f"{s}.{name}" for s, kind in sections.items() for name in kind.model_fields
    }
    variables = {
        name.removeprefix("FRAUDBAND_").lower().replace("__", ".") for name in variable_names()
    }
    assert first_column("## Daemon settings") == {
        name for name in variables if not name.startswith("band.")
    }
    ours = [
        family for family in Metrics().registry.collect() if family.name.startswith("fraudband_")
    ]
    documented = {row[0]: row[2] for row in table_after("reference.md", "## Metrics")}
    assert documented == {f.name + "_total" * (f.type == "counter"): f.documentation for f in ours}
    assert all(f"`{reason}`" in page("reference.md") for reason in DEAD_LETTER_REASONS)


def test_the_topics_to_request_are_those_that_the_daemon_makes(world):
    made = wanted_topics(Settings(input={"rekey": True}), world.model.config)
    assert {row[0] for row in table_after("kafka.md", "## Topics")} == {
        "transactions",
        *(topic.name for topic in made),
    }
