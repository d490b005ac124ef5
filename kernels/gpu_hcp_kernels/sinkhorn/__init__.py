"""Entropy-regularised optimal transport between many pairs of distributions.

    solve(ids_a, mass_a, ids_b, mass_b, cost, epsilon, tolerance, iterations)

The first five arguments are as for ``emd``, but of any width, and each row must sum to 1. The first result,
float64 [n], is each plan's cost without the entropy term. The second, bool [n], is whether the errors of the plan's
row and column sums fell to ``tolerance`` in total within ``iterations``. ``scaling`` implements it for both devices.
"""
