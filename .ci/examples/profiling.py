import numpy as np
import pandas as pd

orders = pd.DataFrame(np.random.default_rng(0).random((30_000, 2)), columns=["price", "cost"])


def margins():
    return orders.apply(lambda row: row["price"] - row["cost"], axis=1)
