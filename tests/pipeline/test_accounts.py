import numpy as np

from tensortap.pipeline.accounts import Accounts
from tensortap.pipeline.tapes import Call


def test_layers_pay_the_shares_that_their_calls_left_in_the_last_run():
    shares = np.empty(2)
    kernel, chain = Call(tuple, ("conv",), np.ones(1)), Call(tuple, ("conv", "relu"), shares)
    accounts = Accounts([kernel, Call(tuple, (), np.ones(0)), chain])
    shares[:] = 0.25, 0.75
    assert accounts.by_layer(np.array([1.0, 8.0, 2.0])) == {"conv": 1.5, "relu": 1.5}
