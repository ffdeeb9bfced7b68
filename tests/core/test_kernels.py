import shutil
import subprocess
import sys

import pytest

from tests.docs import ROOT

PRINT_A_KEY = """
from fraudband.records import tokens
from fraudband.records.values.text import Text

print(tokens.Tokenizer("secret").keys(Text.of(["4000123412341234"]))[0][0])
print(sum(tokens._card_keys.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_an_upgrade_does_not_run_old_machine_code(tmp_path):
    package = shutil.copytree(
        ROOT / "core/fraudband", tmp_path / "fraudband", ignore=shutil.ignore_patterns("__py*")
    )

    def key_and_cache_hits():
        command = [sys.executable, "-c", PRINT_A_KEY]
        return subprocess.check_output(command, cwd=tmp_path).split()

    before, _ = key_and_cache_hits()
    assert key_and_cache_hits() == [before, b"1"]
    # The kernel that makes keys is in another file than the hash that it calls.
    source = package / "records/values/hashing.py"
    source.write_text(source.read_text().replace("0x736F6D6570736575", "0x736F6D6570736576"))
    after, hits = key_and_cache_hits()
    assert (after != before, hits) == (True, b"0")
