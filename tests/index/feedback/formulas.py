"""The default method's regression, written out plainly."""

import numpy as np

RIDGE = 0.2


def ridge_fit(gram, relevant):
    """For one example: the coefficients, those of the relevant samples alone, and the freshness."""
    ridged = gram + RIDGE * np.eye(len(gram))
    variances = []
    for left_out in range(len(gram)):
        rest = np.arange(len(gram)) != left_out
        near = gram[left_out, rest]
        variances.append(1 - near @ np.linalg.solve(ridged[rest][:, rest], near))
    early, fresh = (1 / (1 + (np.sum(~relevant) / halfway) ** 4) for halfway in (30, 50))
    leniency = early * min(1.4 * np.mean(variances) ** 2, 0.9) / (1 + (relevant.sum() / 10) ** 2)
    targets, alone = relevant * 1.0, np.zeros(len(gram))
    targets[0] += 0.6 * leniency
    alone[relevant] = np.linalg.solve(ridged[relevant][:, relevant], targets[relevant])
    targets[~relevant] = leniency * gram[~relevant] @ alone
    return np.linalg.solve(ridged, targets), alone, fresh
