import json
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from tensortap.ops.tensors import TensorType, compute_dtype
from tensortap.pipeline.analysis.profile.batch_statistics import (
    BatchStatistics,
    SampleRecord,
    TensorStatistics,
)
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.pipeline.store.strict_json import Number, from_json, to_json


@dataclass(frozen=True)
class Result:
    name: str | None
    values: tuple[Number | None, ...]
    added_later: int = 7


def test_only_numbers_are_read_from_the_words_for_non_finite_ones():
    result = Result("nan", (math.nan, math.inf, -math.inf, 2**64 - 1, 1.0, None))
    text = json.dumps(to_json(result), allow_nan=False)
    assert text == (
        '{"name": "nan", "values": ["nan", "inf", "-inf", 18446744073709551615, 1.0, null], '
        '"added_later": 7}'
    )
    assert repr(from_json(Result, json.loads(text))) == repr(result)


def test_an_older_store_may_lack_a_key_and_a_newer_one_may_add_one():
    assert from_json(Result, {"name": "null", "values": [], "new": 1}) == Result("null", ())


@pytest.mark.parametrize("stored", [None, {"name": "a"}, {"name": "a", "values": ["many"]}])
def test_what_does_not_fit_is_refused(stored):
    with pytest.raises(ValueError, match=r"Expected|missing"):
        from_json(Result, stored)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16, np.int64])
def test_a_shards_record_comes_back_with_every_bit(dtype):
    values = (np.random.default_rng(0).normal(size=9) * 2.0**60).astype(dtype)
    kind = TensorType(values.shape, values.dtype)
    values = values.astype(compute_dtype(kind.dtype))  # as a tap sees them
    seen = SampleRecord(kind, Statistics.of(values), Deviation.of(values, values[::-1]))
    tensors = {"y": TensorStatistics.of("a", "Add", "s", seen), "z": TensorStatistics("a", "Add")}
    batch = BatchStatistics(1, outputs=["y"], tensors=tensors)
    stored = json.loads(json.dumps(to_json(batch), allow_nan=False))
    assert repr(BatchStatistics.restored(stored)) == repr(batch)
