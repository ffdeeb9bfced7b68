"""What is wrong with a sample, said before it turns into a useless model."""

import math

import numpy as np

from fraudband.arrays import Array, Bools
from fraudband.config import Band
from fraudband.errors import FraudbandError
from fraudband.features.catalogue import features_of, places_of
from fraudband.features.group import Kind
from fraudband.pauc import average_precision
from fraudband_trainer.sample import Sample

FEWEST_FRAUDS = 10
_FEWEST_ALERTS = 10


class TooLittleDataError(FraudbandError):
    """More history, or more mature history, would mend it."""


def check(sample: Sample) -> list[str]:
    """Refuse what cannot be trained on, and return notes on what merely looks wrong."""
    _check_size(sample)
    rows, config, notes = sample.rows, sample.config, []
    names = [feature.name for feature in features_of(config)]
    categories = places_of(config, Kind.CATEGORY)
    given = [*places_of(config, Kind.GIVEN), *categories]
    some = rows.take(rows.fraud | (np.arange(rows.size) % (rows.size // 50_000 + 1) == 0))
    constant = [
        at
        for at in given
        if len(np.unique(rows.features[:1000, at])) == 1
        and len(np.unique(rows.features[:, at])) == 1
    ]
    if len(constant) == len(given) and not config.columns.card and not config.columns.entities:
        raise FraudbandError("no configured column ever changes; name others under [columns]")
    for at in given:
        column, is_category = some.features[:, at], at in categories
        if at in constant:
            lack = "has no value that recurs, or only one" if is_category else "never changes"
            notes.append(f"Column {names[at]!r} {lack}, so it is of no use to the model.")
        elif spells_out(column, some.fraud):
            raise FraudbandError(
                f"column {names[at]!r} gives the label away, and will not be known when a "
                "transaction is scored; take it out of [columns]"
            )
        elif not is_category and _ranks_perfectly(column, some.fraud):
            notes.append(
                f"Column {names[at]!r} alone finds nearly every fraud. If it is filled in after "
                "the fact, it gives the label away: take it out of [columns]."
            )
    return notes


def beats_chance(pauc: float, perfect: float, band: Band) -> bool:
    """Chance catches the band's mean rate of the fraud. A useful model does many times better."""
    chance = (band.alpha + band.beta) / 2
    return pauc > chance + 0.1 * (perfect - chance)


def _check_size(sample: Sample) -> None:
    rows, beta = sample.rows, sample.config.band.beta
    frauds, omitted = int(rows.fraud.sum()), " ".join(["", *sample.omissions.notes()])
    if frauds < FEWEST_FRAUDS:
        raise TooLittleDataError(
            f"there are {frauds or 'no'} frauds in {sample.transactions:,} usable rows, "
            "and training "
            f"needs {FEWEST_FRAUDS}; check columns.label, or give it more history.{omitted}"
        )
    if rows.size - frauds < frauds / 10 or any(part.fraud.all() for part in rows.split()):
        raise TooLittleDataError(
            f"nearly every row is a fraud; label the legitimate ones 0.{omitted}"
        )
    if rows.weight.sum() * beta < _FEWEST_ALERTS:
        raise TooLittleDataError(
            f"{sample.transactions:,} rows are too few for a band that ends at {beta:g}; give it "
            f"{math.ceil(_FEWEST_ALERTS / beta):,} or more, or raise band.beta.{omitted}"
        )
    if not rows.gain.any():
        raise FraudbandError(
            "no fraud has an amount, so there is none to catch; set columns.amount"
        )


def spells_out(column: Array, fraud: Bools) -> bool:
    """Whether a few values cover the legitimate rows, and frauds all but never take them."""
    _, codes = np.unique(column, return_inverse=True)
    legitimate = np.bincount(codes[~fraud], minlength=codes.max() + 1)
    usual = np.isin(codes, np.argsort(-legitimate)[: min(5, np.count_nonzero(legitimate))])
    usual &= (legitimate > np.bincount(codes[fraud], minlength=len(legitimate)))[codes]
    return bool(usual[~fraud].mean() > 0.999 and usual[fraud].mean() < 0.02)


def _ranks_perfectly(column: Array, fraud: Bools) -> bool:
    scores = np.nan_to_num(column)
    return max(average_precision(scores, fraud), average_precision(-scores, fraud)) > 0.98
