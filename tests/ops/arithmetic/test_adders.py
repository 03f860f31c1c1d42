"""The fp16 steps against exact arithmetic in NumPy. These run on aarch64 too."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from tensortap.ops.arithmetic.adders import Adder, Watcher
from tensortap.ops.arithmetic.schemes import Chains
from tensortap.ops.arithmetic.sums import multiplied

with np.errstate(invalid="ignore"):  # some are signalling NaNs
    EVERY_HALF = np.arange(1 << 16, dtype="u2").view("f2").astype("f4")


def half(x):
    with np.errstate(all="ignore"):
        return np.asarray(x).astype("f2").astype("f8")


@pytest.mark.parametrize("factor", [1, -1, 1 / 6, 1 + 2**-10, 2**-13, 6e-8, 300, 0])
def test_a_multiply_add_is_rounded_once(factor):
    a = np.random.default_rng(0).permutation(EVERY_HALF)
    with np.errstate(all="ignore"):
        expected = half(a + half(factor) * EVERY_HALF.astype("f8")) + 0
    found = Adder().add(a, EVERY_HALF, factor)
    np.testing.assert_array_equal(found, expected)
    assert not np.signbit(found[found == 0]).any()


def test_rounding_through_float32_would_round_twice():
    factor, b = 1 + 2**-10, np.float32([1 - 2**-10])
    assert Adder().add(2050, b, factor) == 2050 != half(np.float32(2050 + factor * float(b[0])))


@pytest.mark.parametrize("seed", range(12))
def test_chains_add_each_product_in_turn(seed):
    random = np.random.default_rng(seed)
    rows, count, columns = random.integers(1, [15, 40, 150])
    scale = [1, 1e-3, 100][seed % 3]  # ordinary, subnormal and overflowing totals
    a, b = (
        half(random.normal(size=shape) * scale) for shape in ((2, rows, count), (2, count, columns))
    )
    total = bias = half(random.normal(size=(2, rows, 1)) * scale)
    for k in range(count):
        total = half(total + a[..., k, None] * b[:, None, k])
    given = (x.astype("f4") for x in (a, b, bias.ravel()))
    np.testing.assert_array_equal(multiplied(Adder(), Chains(), *given), total)


def test_the_watcher_sees_a_total_that_is_gone_by_the_end():
    watcher, a = Watcher(), np.float32([[200, 200, -200]])
    assert multiplied(watcher, Chains(), a, np.abs(a).T) == 40_000
    assert watcher.peak == 80_000


@pytest.mark.parametrize("features", ["", "+avx,+f16c"][: 1 + (platform.machine() == "x86_64")])
def test_another_process_with_fewer_instructions_gives_the_same_bits(features):
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        __file__,
        "-k",
        "not another_process",
    ]
    result = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
