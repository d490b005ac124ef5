"""Level-wise Apriori on bitsets: for lists of items, and for the blobs of every word at once."""

from gpu_hcp.core.itemsets.by_word import Blobsets, mine_words
from gpu_hcp.core.itemsets.lists import frequent_itemsets

__all__ = ["Blobsets", "frequent_itemsets", "mine_words"]
