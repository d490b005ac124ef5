"""The results that Feng and Bhanu print for OSR with 520 concepts. The curves in their figures are not included."""

MEASURES = ("NGD", "NTD", "ALA", "Combined")
TABLE_4 = dict(zip(MEASURES, ([0.218], [0.259], [0.224], [0.275]), strict=True))
TABLE_5 = {
    "NGD": (0.3393, 0.2584, 0.2230, 0.1276),
    "NTD": (0.3752, 0.2772, 0.2481, 0.2025),
    "ALA": (0.3806, 0.2857, 0.2564, 0.1847),
    "Combined": (0.4423, 0.4323, 0.4264, 0.3504),
}
TABLE_6 = {
    "Baseline-Gen": (0.2581, 0.3533, 0.4047),
    "Baseline-Dis": (0.2333, 0.3452, 0.3972),
    "CRF": (0.2793, 0.3891, 0.4393),
    "Context": (0.2814, 0.3863, 0.4418),
    "HCP-Gen": (0.2871, 0.4264, 0.4836),
    "HCP-Dis": (0.2847, 0.4192, 0.4771),
}
TABLE_7 = {
    "NGD": (0.2738, 0.2418, 0.1989, 0.1373),
    "NTD": (0.2864, 0.2529, 0.2046, 0.1508),
    "ALA": (0.2953, 0.2591, 0.2153, 0.1643),
    "Combined": (0.3394, 0.3004, 0.2846, 0.2038),
}
TABLE_8 = {
    "Baseline-I": (0.1582, 0.2537, 0.2827),
    "Baseline-II": (0.1893, 0.2512, 0.2979),
    "SSG": (0.2122, 0.2854, 0.3182),
    "HSI": (0.2178, 0.2878, 0.3215),
    "HCP-IR": (0.2311, 0.3346, 0.3799),
}
BEST_LEVEL, BEST_MODULARITY = 5, 0.402
