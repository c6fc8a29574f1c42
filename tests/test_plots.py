import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from helpers import plots

COVERAGE = {"cred": 0.9, "thr": 0.7, "aps": 0.8}
TABLE = pd.DataFrame(
    {
        "method": method,
        "variant": variant,
        "set": kind,
        "alpha": alpha,
        "dataset": dataset,
        "severity": severity,
        **dict.fromkeys(
            ["accuracy", "coverage", "coverage_low", "coverage_high"],
            (level - drop) * (alpha == 0.05) * (variant == "default"),
        ),
        "size": 1 + drop,
    }
    for method in ["sgd", "mine"]
    for variant in ["default", "other"]
    for alpha in [0.05, 0.01]
    for kind, level in COVERAGE.items()
    for dataset, severity, drop in [("fog", 1, 0.1), ("snow", 1, 0.3), ("clean", 0, 0)]
)


def test_the_lines_are_the_tables_means():
    figure = plots.coverage_under_shift(TABLE, 0.05, caption="made-up data")
    axes = np.reshape(figure.axes, (3, 2))
    assert [ax.get_title() for ax in axes[0]] == ["SGD", "MINE"]
    assert "made-up data" in figure.get_suptitle()
    for ax, expected in zip(axes[:, 0], [[0.7, 0.5], [-0.2, -0.2], [1, 1.2]], strict=True):
        thr = next(line for line in ax.lines if line.get_label() == "thr")
        np.testing.assert_allclose(thr.get_xydata(), np.c_[[0, 1], expected])
        assert thr.get_color() == plots.COLOURS["sgd"]
    plt.close(figure)


def test_an_alpha_that_the_table_lacks():
    with pytest.raises(ValueError, match=r"alpha=0.1 .*\[0.05, 0.01\]"):
        plots.coverage_under_shift(TABLE, 0.1)
