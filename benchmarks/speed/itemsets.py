"""Times ``frequent_itemsets`` against pyfim's and mlxtend's Apriori, each from lists to a dict of counts.

The sparse data is FIMI's T10I4D100K. The dense data is generated records of 24 correlated attributes.
"""

import fim
import numpy as np
import pandas as pd
from mlxtend.frequent_patterns import apriori
from mlxtend.preprocessing import TransactionEncoder

import gpu_hcp
from benchmarks.support.harness import at_least, check, data_folder, finish, race


def dense_records() -> list[list[int]]:
    random = np.random.default_rng(0)
    usual = random.integers(4, size=(3, 24))[random.choice(3, 20_000, p=[0.6, 0.3, 0.1])]
    values = np.where(random.random(usual.shape) < 0.8, usual, random.integers(4, size=usual.shape))
    return (4 * np.arange(24) + values).tolist()


def compare(transactions: list[list[int]], min_count: int) -> dict:
    def ours() -> dict:
        return gpu_hcp.frequent_itemsets(transactions, min_count, device="cpu")

    def pyfim() -> dict:
        return {tuple(sorted(items)): n for items, n in fim.apriori(transactions, "s", supp=-min_count, report="a")}

    def mlxtend() -> dict:
        encoder = TransactionEncoder()
        table = pd.DataFrame(encoder.fit_transform(transactions))
        found = apriori(table, (min_count - 0.5) / len(table), low_memory=True)
        counts = (found["support"] * len(table)).round().astype(int)
        return {
            tuple(sorted(encoder.columns_[i] for i in s)): n for s, n in zip(found["itemsets"], counts, strict=True)
        }

    expected = ours()
    check(pyfim() == expected, "pyfim's sets and counts")
    seconds = race({"ours": ours, "pyfim": pyfim})
    seconds |= race({"mlxtend": lambda: check(mlxtend() == expected, "mlxtend's sets and counts")}, rounds=1)
    return {"transactions": len(transactions), "min_count": min_count, "sets": len(expected), "seconds": seconds}


def main() -> None:
    lines = (data_folder() / "itemsets/T10I4D100K.dat").read_text().splitlines()
    figures = {
        "sparse": compare([list(map(int, line.split())) for line in lines], 100),
        "dense": compare(dense_records(), 5000),
    }
    targets = [
        at_least(f"{name}: speed over {peer}", row["seconds"][peer]["median"] / row["seconds"]["ours"]["median"], least)
        for name, row in figures.items()
        for peer, least in (("pyfim", 1), ("mlxtend", 20))
    ]
    finish("itemsets", figures, targets, peers=("pyfim", "mlxtend"))


if __name__ == "__main__":
    main()
