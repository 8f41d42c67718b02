"""Conversions of 16-bit floats give NumPy's bits."""

import numpy as np
import pytest

import dnnlpy as dn

EVERY_HALF = np.arange(1 << 16).astype(np.uint16).view(np.float16)
FINITE = EVERY_HALF[np.isfinite(EVERY_HALF)]


def test_every_finite_float16_widens_exactly():
    assert dn.astype(FINITE, np.float32).tobytes() == FINITE.astype(np.float32).tobytes()


def test_infinities_and_nans_widen():
    dn.testing.assert_close(dn.astype(EVERY_HALF, np.float32), EVERY_HALF, rtol=0)


def test_narrowing_rounds_to_even_at_and_beside_every_tie():
    steps = np.sort(FINITE.astype(np.float32))[1:-1]
    ties = (steps[1:] + steps[:-1]) / 2
    for x in (steps, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), steps * 1e-38):
        assert dn.astype(x, np.float16).tobytes() == x.astype(np.float16).tobytes()


@pytest.mark.parametrize("last", [-np.inf, np.nan])
def test_narrowing_overflows_to_infinity(last):
    x = np.resize(np.float32([1, -0.0, 65519.9, 65520, -1e9, -3e38, np.inf, last]), 60_000)
    with np.errstate(over="ignore"):
        assert dn.astype(x, np.float16).tobytes() == x.astype(np.float16).tobytes()


def test_narrowing_random_bits_needs_no_numpy():
    bits = np.random.default_rng(0).integers(0, 1 << 32, 300_000, np.uint32)
    x = bits.view(np.float32)[~np.isnan(bits.view(np.float32))]
    with np.errstate(over="ignore"):
        assert dn.astype(x, np.float16).tobytes() == x.astype(np.float16).tobytes()
    assert "NumPy" not in dn.explain(dn.astype, x, np.float16)


EVERY_BFLOAT = np.arange(1 << 16).astype(np.uint16).view(dn.bfloat16)


def test_every_bfloat16_widens_exactly():
    with np.errstate(invalid="ignore"):
        numbers = EVERY_BFLOAT[~np.isnan(EVERY_BFLOAT)]
    assert dn.astype(numbers, np.float32).tobytes() == numbers.astype(np.float32).tobytes()


@pytest.mark.parametrize("low_half", [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
@pytest.mark.parametrize("least, most", [(1e-30, 1e30), (2e-38, 1e-30), (1e30, np.inf)])
def test_bfloat16_rounds_to_even_at_and_beside_every_tie(low_half, least, most):
    x = (np.arange(1 << 16, dtype=np.uint32) << 16 | low_half).view(np.float32)
    with np.errstate(invalid="ignore"):
        x = np.append(x[(least <= abs(x)) & (abs(x) <= most)], np.float32([0.0, -0.0]))
    assert dn.astype(x, dn.bfloat16).tobytes() == x.astype(dn.bfloat16).tobytes()
    assert most > 1e30 or least < 1e-30 or "NumPy" not in dn.explain(dn.astype, x, dn.bfloat16)
