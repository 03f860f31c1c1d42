import itertools

import numpy as np

from tensortap.ops.launches import Divided
from tensortap.pipeline import stopwatch
from tensortap.pipeline.tapes import Call


def test_layers_pay_their_shares_of_every_thread_in_the_last_run(monkeypatch):
    monkeypatch.setattr(stopwatch, "kernel_clock", itertools.count().__next__)  # a tick a call
    watch = stopwatch.Stopwatch()
    plain = watch.timed(Call(tuple, ("conv",), np.ones(1)))
    chain = watch.timed(Call(Divided(len, parts=4), ("conv", "relu"), np.array([0.25, 0.75])))
    for threads in (3, 2):
        watch.reset()
        plain()
        for _ in range(threads):
            chain.work(chain.new_turns())
    assert watch.by_layer() == {"conv": 1.5, "relu": 1.5}
