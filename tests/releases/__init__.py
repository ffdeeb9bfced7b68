"""What each release stored, as `freeze.py` made it."""

from pathlib import Path

RELEASE = Path(__file__).with_name("0.1.0")
