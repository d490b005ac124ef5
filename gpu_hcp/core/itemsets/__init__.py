"""Level-wise Apriori on bitsets, for general transactions and for the blobs of every word's photos."""

from gpu_hcp.core.itemsets.by_word import Blobsets, mine_words
from gpu_hcp.core.itemsets.lists import frequent_itemsets

__all__ = ["Blobsets", "frequent_itemsets", "mine_words"]
