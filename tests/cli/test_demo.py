import io

import numpy as np
import pytest
from rich.console import Console

from fraudband.config import Band
from fraudband_cli.demo_view import Picture, Shown
from fraudband_cli.terminal import say
from tests.world import fraudband

MARKUP = "[bold red]Shop[/] \x1b[2J"


@pytest.mark.parametrize("on_kafka", [False, True])
@pytest.mark.slow
def test_the_demo_ends_by_itself_with_the_band_held(request, tmp_path, on_kafka):
    address = ["--kafka", request.getfixturevalue("broker").address] if on_kafka else []
    said = fraudband("demo", *address, cwd=tmp_path).stdout
    assert "100% of windows were in the band" in said
    assert "\x1b" not in said
    assert not list(tmp_path.iterdir())


def test_markup_stays_text_in_the_terminal(capsys):
    picture, screen = Picture(Band(alpha=0.1, beta=0.4, window=10), 40), io.StringIO()
    picture.add(*[np.arange(30) % 5 == 0] * 3, threshold=500)
    picture.alerts.append(Shown("1234", 9.5, 900, True, MARKUP))
    Console(file=screen, force_terminal=True, width=100).print(picture)
    say(MARKUP)
    for shown in (screen.getvalue(), capsys.readouterr().out):
        assert "[bold red]Shop[/]" in shown
        assert "\x1b[2J" not in shown
    assert "rate 20.00%" in screen.getvalue()
