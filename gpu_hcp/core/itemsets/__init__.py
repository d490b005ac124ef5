"""Level-wise Apriori on bitsets.

``frequent_itemsets`` mines any transactions. ``mine_words`` finds, for each tag, the clusters of regions (blobs) that
occur together in its photos.
"""

from gpu_hcp.core.itemsets.by_word import Blobsets, mine_words
from gpu_hcp.core.itemsets.lists import frequent_itemsets

__all__ = ["Blobsets", "frequent_itemsets", "mine_words"]
