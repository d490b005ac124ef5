"""Exact earth mover's distance of many small pairs: ``solve(ids_a, mass_a, ids_b, mass_b, cost)``.

ids_a, ids_b    int32 [n, width]: the rows and the columns of ``cost`` that hold each pair's mass
mass_a, mass_b  float64 [n, width]: not negative, and no row empty
cost            float64 [U, V]: finite, and with no sign bit set
returns         float64 [n]: the least cost of moving a onto b, each scaled to sum 1

All arrays are C-contiguous. The width is at most ``CPU_SUPPORT`` or ``GPU_SUPPORT``.

The method is the transportation simplex without a tree. Each basic arc keeps its *cut*: the bit set
of the nodes that stay joined to its row if the arc is removed. An entering arc's cycle is then the
arcs whose cut separates its two ends, and a pivot is one XOR on their cuts: no pointer is followed.

Masses and costs are rounded to integers, so no comparison needs a tolerance. The low bits of a cost
hold its cell in the cost matrix, and those of a flow hold its arc's index, so a minimum is also an argmin.
"""

CPU_SUPPORT = 32  # a cut holds a bit for each row and column
GPU_SUPPORT = 16  # a warp has a lane for each row and column

CELL_BITS = 10  # five for the row, then five for the column
ARC_BITS = 6

COST_STEPS = 2.0**47
"""The integer value of a pair's largest cost. With the cell bits, the alternating sum along any cycle fits an int64."""

MASS_STEPS = 2**48
"""The integer value of each side's total mass."""

NUDGE = 1 << ARC_BITS
"""Orden's perturbation, which is added to every supply, and in total to one demand.

No basic flow is then ever zero, so every pivot lowers the cost and the simplex cannot cycle.
"""

STEP_BITS = ARC_BITS + 7
"""The shift of a unit of mass. One unit is over twice the sum of the perturbations, so rounding a flow removes them."""

SPENT = -(1 << 61)
"""The potential that keeps an exhausted row or column from being chosen for the starting basis."""
