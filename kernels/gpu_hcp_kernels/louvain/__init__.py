"""The local-moving phase of Louvain's community detection. It is sequential, so it runs only on the CPU.

``cpu.move_nodes(indptr, indices, weights, order) -> community``

The graph is a symmetric CSR matrix of positive weights: ``indptr`` int64 [n + 1], ``indices`` int64
and ``weights`` float64 [entries]. A diagonal entry holds twice the weight of a node's inner edges, so
that a row's sum is its degree. ``order`` int64 [n] is the order in which nodes are visited.
``community`` int64 [n] holds labels below n, with gaps. No single move then raises the modularity.
"""
