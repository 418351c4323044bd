"""The table and the text of a fit of revenue."""

import pymc_models as pmm

SHOP = {"arm": ["retail"] * 100 + ["trade"] * 100}
SHOP["spend"] = [0] * 50 + [20] * 50 + [0] * 50 + [2000] * 50


def test_column_headings_are_distinct():
    fit = pmm.fit(SHOP, revenue="spend")
    formats = fit.column_formats()
    headings = [formats[name][0] if name in formats else name for name in fit.columns()]
    assert len(set(headings)) == len(headings)


def test_fixed_price_is_printed_without_rounding_error():
    assert "a buyer spends 20.0 (20.0 to 20.0)" in pmm.fit(SHOP, revenue="spend").text
