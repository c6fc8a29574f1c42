# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What reproduced
#
# A paper makes dozens of claims. A repeat of it bears some out, contradicts others, and is too
# small to judge the rest. **Which claims of Scemama and Kapusta (2024) does our evidence
# support?** The main one. On CIFAR-10, conformalising raises an overconfident network's coverage
# under shift by 19 points, and lowers an underconfident sampler's by 13. On CT scans of organs, it
# lowers that of all five underconfident methods, by 9 to 14. The paper's labels for the *methods*
# hold only in part, and its advice to prefer a posterior is mostly advice to use larger sets.
#
# *You will be able to*
#
# - turn a claim in words into a number and a region, and judge it;
# - tell "undecided" from "disagrees", and a verdict on one fit from one on a method;
# - say which of the paper's advice to follow.
#
# *You need* Chapters 12 and 13. *It runs* in about 10 seconds, from saved results.

# %% cellView="form" jupyter={"source_hidden": true} tags=["set-up", "remove-cell"]
# @title Set-up: on Colab, this installs the book's package
ADDRESS = ""  # fmt: skip
REVISION = "main"  # fmt: skip
ALSO = {}  # fmt: skip


def set_up():
    """Install the package on Colab, and do nothing anywhere else."""
    import importlib.metadata
    import importlib.util
    import os
    import subprocess
    import sys
    import tempfile
    from pathlib import Path

    def pip(*arguments):
        command = [sys.executable, "-m", "pip", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pip failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    colab = "google.colab" in sys.modules or os.getenv("COLAB_RELEASE_TAG")
    ours = f"git+{ADDRESS}@{REVISION}"
    wanted = {"bayes-conformal-book": ours, **ALSO}
    missing = [
        requirement
        for name, requirement in wanted.items()
        if not list(importlib.metadata.distributions(name=name))
    ]
    if colab and missing:
        if ours in missing and not ADDRESS:
            raise RuntimeError(
                "This notebook does not know where the book's code is. "
                "Double-click this cell, set ADDRESS to the git URL of "
                "your copy of the book, and run the cell again. Or upload "
                "the book's wheel and %pip install that file."
            )
        print("Installing", *missing, "...")
        with tempfile.TemporaryDirectory() as folder:
            # Hold all that is here at its version: no restart is needed.
            held = Path(folder, "held.txt")
            held.write_text(pip("list", "--format=freeze"))
            pip("install", "--quiet", "--constraint", held, *missing)
        importlib.invalidate_caches()

    found = getattr(importlib.util.find_spec("helpers"), "origin", None)
    if found and not Path(found).with_name("conformal").is_dir():
        raise ImportError(
            f"{found} hides the book's package, which is also called "
            "helpers. Rename or remove it, and restart the kernel."
        )


set_up()

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from helpers import plots, results

plt.rcParams["figure.dpi"] = 140
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})

# %% [markdown]
# ## How a verdict is reached
#
# Each claim says that a number lies in a region. "thr lowers SGHMC's coverage under shift" says
# that thr's coverage minus cred's is below zero. We measure that number, with a 95% interval. An
# interval wholly inside the region **agrees**, one wholly outside **disagrees**, and one that
# crosses its edge is **undecided**. So is any claim about a method that was trained only once,
# since one training shows nothing of how trainings vary. `results.verdicts` does this for every
# claim, on any run. The book's appendix, "The paper, claim by claim", lists them all, with our
# departures from the paper's method, and its errata.


# %%
def verdict(low, high, one_seed, claim):
    start, end = (0, np.inf) if "raises" in claim else (-np.inf, 0)
    if start < low and high < end and not one_seed:
        return "agrees"
    is_outside = high < start or end < low
    return "disagrees" if is_outside and not one_seed else "undecided"


cifar, organs = results.shipped("cifar10"), results.shipped("organamnist")
verdicts = results.verdicts(cifar)
effects = verdicts.query("section == '6.1' and topic == 'effect'")
for row in effects[effects["claim"].str.contains("0.05: thr")].itertuples():
    found = verdict(row.low, row.high, row.one_seed, row.claim)
    print(f"{found:10} {row.claim}")

# %% [markdown]
# ## Our numbers against the paper's

# %% tags=["hide-input"] mystnb={"image": {"alt": "A row for each method, on CIFAR-10 and on the organs. Left: the clean coverage of credible sets minus the target, ours and the paper's. Right: the change that thr makes under shift. Wherever the left marker is clearly negative the right one is positive, and the reverse. Our losses are smaller than the paper's for MFV and SGHMC. On the organs the paper's SGD is near the target and ours is above it; on CIFAR-10 its LAPLACE is far above and ours is on target."}}
METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace"]
printed = results.papers_table("calibration").query("alpha == 0.05")
printed = printed.query("set == 'cred'").set_index(["experiment", "method"])
sagittal = results.papers_table("organs")
sagittal = sagittal.query("alpha == 0.05 and severity == 1")
sagittal = sagittal.pivot(index="method", columns="set", values="coverage")
in_prose = verdicts[verdicts["claim"].str.contains("by about .* points")]
in_prose = in_prose.query("section == '6.1'")
names = in_prose["claim"].str.split(",").str[0].str.lower()
papers = {
    "cifar10": pd.Series(in_prose["paper"].to_numpy(), names),
    "medmnist": sagittal.eval("thr - cred"),
}
rows = {
    "cifar10": (cifar, "severity == 5", "CIFAR-10"),
    "medmnist": (organs, "dataset == 'other_scans'", "Organs"),
}
figure = plt.figure(figsize=(7.5, 5.2), layout="constrained")
axes = figure.subplots(2, 2, sharex="col", sharey=True)
for (name, (run, shift, title)), pair in zip(
    rows.items(), axes, strict=True
):
    table = results.summary_table(run).query("alpha == 0.05")
    clean = table.query("severity == 0 and set == 'cred'")
    panels = (
        (clean, "coverage", 0.95, printed["coverage"][name]),
        (
            table.query(f"{shift} and set == 'thr'"),
            "difference",
            0,
            papers[name],
        ),
    )
    for ax, (ours, column, zero, theirs) in zip(pair, panels, strict=True):
        for y, method in enumerate(METHODS):
            row, colour = (
                ours.set_index("method").loc[method],
                plots.COLOURS[method],
            )
            ends = [column, f"{column}_low", f"{column}_high"]
            value, low, high = 100 * (row[ends] - zero)
            ax.hlines(y, low, high, color=colour)
            ax.plot(value, y, "o", color=colour)
            ax.plot(100 * (theirs.get(method, np.nan) - zero), y, "kx")
        ax.axvline(0, color="black", linewidth=0.7)
    pair[0].set_yticks(range(5), [method.upper() for method in METHODS])
    pair[0].set(ylabel=title, ylim=(4.6, -0.6))
axes[0, 0].set_title("Diagnosis")
axes[0, 1].set_title("Effect")
axes[1, 0].set_xlabel("Clean coverage of cred − target (points)")
axes[1, 1].set_xlabel("thr − cred under shift (points)")
figure.suptitle(
    "α = 0.05. ×: the paper's, where printed. Circles: ours, with 95% intervals.\n"
    "CIFAR-10: overnight scale, five seeds, severity 5. Organs: laptop scale, three seeds\n"
    "or more; the paper's shift is another view, and ours is other scans.",
    fontsize=10,
)
plt.show()

# %% [markdown]
# - **The rule holds.** Wherever a circle is clearly to one side on the left, it is to the other
#   side on the right. With aps there is an exception: our ENS is just underconfident on CIFAR-10,
#   and yet aps enlarges its sets, in the way that Chapter 11 describes.
# - **Of the 18 claimed effects on CIFAR-10, 12 agree.** Two are undecided, and four disagree.
#   Those six are about LAPLACE, or MFV at $\alpha = 0.01$, where our fits are not underconfident.
#   So they contradict the paper's labels, and not its rule.
# - **The labels belong to fits, and not to methods.** The paper's LAPLACE is clearly underconfident
#   on CIFAR-10, and ours is not; Chapter 12 looks for the reason. Our SGD is overconfident there,
#   and underconfident on the organs.
# - **Our losses are smaller** for MFV and SGHMC. On the organs our shift is the milder. On CIFAR-10
#   we have not found out why.
#
# ## The paper's advice, as our evidence leaves it
#
# 1. *The credible sets' clean coverage tells you which way conformalising moves coverage under
#    shift.* **Keep it, when that coverage is well off target.** Near the target the sign is
#    unreliable, and the effect can still be large: on the paper's organs, ENS is diagnosed one
#    point over, and loses 12 with thr but gains more than 3 with aps.
# 2. *If coverage under shift matters most, use an uncertainty-aware method, and don't
#    conformalise.* **Keep the second half, for an underconfident fit.** The first half lacks a
#    control. At equal set size, SGHMC covered a point more than a tempered SGD network on other
#    scans, and less under corruptions. Only ENS led under both, and on CIFAR-10 (Chapter 13).
# 3. *Larger sets usually cover more under shift.* **Keep it**, and compare at equal size. aps
#    covers more than thr on CIFAR-10 for all five methods, but for none once the sizes are
#    matched.
# 4. *Don't expect the target to be met under shift.* **Keep it.** On CIFAR-10 at severity 5, and
#    on the other scans, every conformal set falls short of it.
#
# Chapter 22 makes the first piece of advice into an audit. Chapter 14 asks what a posterior adds
# once its sets are conformal, and Chapter 15 tries to get the coverage back.
#
# ## What to remember
#
# - On both data sets, thr's effect had the sign that the paper's rule predicts wherever the
#   credible sets were more than a point off target.
# - Its labels for the *methods* reproduced only in part. They belong to a fit, with its settings.
# - Its advice to prefer a posterior under shift needs a control of equal set size.
# - "Undecided" is a result, and fewer seeds never make a verdict firmer.
#
# ## Check yourself
#
# **Q1.** The claim is that thr lowers coverage. You measure −5 points, with an interval from −20 to
# +9. What is the verdict?
#
# <details><summary>A. Agrees, since the estimate is negative</summary>
#
# **No.** The verdict follows the whole interval, and a gain of 9 points is still in it.
#
# </details>
# <details><summary>B. Undecided, since the interval holds both signs</summary>
#
# **Right.** Two seeds can give an interval as wide as this. More would narrow it.
#
# </details>
# <details><summary>C. Disagrees, since the effect is not significant</summary>
#
# **No.** To disagree, the interval would have to lie wholly above zero.
#
# </details>
#
# **Q2.** You run one SGHMC chain, and it loses 13 points, with a margin of 2. Why is the claim
# still "undecided"?
#
# <details><summary>A. The margin is too wide for an effect of that size</summary>
#
# **No.** That interval is far from zero, and settles the matter for this chain.
#
# </details>
# <details><summary>B. The paper reports 20 points, which is outside the interval</summary>
#
# **No.** The claim is only that coverage falls. Its amount is another claim.
#
# </details>
# <details><summary>C. The margin leaves out how much chains differ</summary>
#
# **Right.** The claim is about the method. Without this rule, a second chain could only weaken it.
#
# </details>
#
# **Q3.** Your own MFV fit is clearly overconfident, and thr raises its coverage under shift. What
# does that contradict?
#
# <details><summary>A. Only the paper's label for MFV</summary>
#
# **Right.** The rule predicts a gain for any overconfident fit, whatever its method.
#
# </details>
# <details><summary>B. The paper's rule, which says that MFV loses coverage</summary>
#
# **No.** The rule starts from the diagnosis, and not from the method's name.
#
# </details>
# <details><summary>C. The conformal guarantee, which caps the coverage</summary>
#
# **No.** The guarantee says nothing about shifted data, or about credible sets.
#
# </details>
#
# ## Exercises
#
# **1.** Suppose that more data made every interval half as wide, and moved no mean. Which of the
# two undecided claims about effects would that decide? What if each method had only one seed?
#
# <details><summary>Hint</summary>
#
# Move each end halfway to `ours`, and use the `verdict` function above.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# for row in effects.query("verdict == 'undecided'").itertuples():
#     low, high = (row.low + row.ours) / 2, (row.high + row.ours) / 2
#     print(verdict(low, high, row.one_seed, row.claim), row.claim)
# ```
#
# Neither: both means are too near zero, and on the wrong side of it, so still more data would make
# them disagree. With one seed all 18 would be undecided, and no number of images could decide
# them.
#
# </details>
#
# **2.** If an effect were exactly zero, how often would its claim be marked "agrees"? What does
# that mean for a table of 18 such claims?
#
# <details><summary>Hint</summary>
#
# The 95% interval must miss zero, and on the claimed side.
#
# </details>
# <details><summary>Solution</summary>
#
# At most 2.5% of the time. Among 18 claims with no effect behind them we would expect up to
# $18 \times 0.025 = 0.45$ false agreements, and as many false disagreements. So distrust a lone
# verdict whose interval barely clears zero.
#
# </details>
#
# ## References
#
# - Scemama and Kapusta (2024). [On the out-of-distribution coverage of combining split conformal
#   prediction and Bayesian deep learning](https://arxiv.org/abs/2311.12688). *TMLR*.
