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
# # Three kinds of uncertainty
#
# A scan can be hard to read for three reasons. Two diseases look alike on it. Or the doctor has
# seen too few such cases. Or it shows a knee, and she is a brain specialist. The remedies differ:
# another test, more experience, another doctor. So far we have measured only the first two. **Can a
# model tell a hard input from one that is unlike anything in its training data?**
#
# *You will be able to*
#
# - tell three kinds of uncertainty apart, and say which of them more data would reduce;
# - judge an outlier score by its AUROC, and explain where an ensemble's mutual information fails;
# - split a Dirichlet's uncertainty in two, and predict which outliers a Dirichlet network will
#   miss.
#
# *You need* Chapters 4 and 5, on the model average and on ensembles. *It runs* in under a minute on
# two CPU cores, with no download.
#
# Chapters 16 to 20 follow a second paper, by Popescu et al. (2022). We had only its opening
# sections, so we implement its method, and do not claim to reproduce its findings. The experiments
# are our own, and so is each step marked *our derivation*.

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
import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from helpers import gp, metrics, plots, results
from scipy.spatial.distance import cdist
from scipy.special import digamma, softmax

pd.set_option("display.float_format", "{:.3f}".format)
plt.rcParams["figure.dpi"] = 140
blue, orange, green = (plots.COLOURS[m] for m in ("mfv", "ens", "sghmc"))

# %% [markdown]
# ## Three causes of uncertainty
#
# | Kind | Its cause | Would more data of the same sort help? |
# |---|---|---|
# | **Aleatoric** | The classes overlap here. | No: the label really is random. |
# | **Epistemic** | Examples come from here, but we have seen too few. | Yes. |
# | **Distributional** | Examples never come from here. | No: new ones will not land here. |
#
# Malinin and Gales (2018) separated the third kind from the second: Chapter 4 calls both epistemic.
# It matters here because the conformal guarantee holds only for data like the calibration set. A
# measure of the third kind could warn us of inputs to which the guarantee does not apply.
#
# We need a problem with known answers. Take three round clouds of points, one for each class, of
# which two overlap. *Familiar* points are fresh draws from the clouds. *Outliers* lie on a circle
# far outside them.

# %%
SEED, FEW, MANY = 0, 120, 6000
rng = np.random.default_rng(SEED)
centres, spread = np.array([[-0.6, -1.2], [0.6, -1.2], [0.0, 2.0]]), 0.6


def clouds(n):
    labels = np.arange(n) % 3
    return centres[labels] + spread * rng.normal(size=(n, 2)), labels


def circle(radius, angle):
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


(x, y), (familiar, _) = clouds(MANY), clouds(1000)
outliers = circle(7, np.linspace(0, 2 * np.pi, 1000, endpoint=False))

# Every model will predict at these places. The grid is for maps.
axis = np.linspace(-8, 8, 101)
grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
places = np.concatenate([familiar, outliers, grid])
INSIDE, OUTSIDE, MAP = slice(1000), slice(1000, 2000), slice(2000, None)

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three small clouds of points near the origin. The lower two overlap, and the upper one stands apart. A large dashed circle of outliers surrounds them all."}}
figure, ax = plt.subplots(figsize=(5.6, 4), layout="constrained")
for k, colour in enumerate([blue, orange, green]):
    style = {"color": colour, "marker": "os^"[k], "label": f"class {k}"}
    ax.scatter(*x[:FEW][y[:FEW] == k].T, s=10, **style)
ax.plot(*outliers.T, "k--", linewidth=0.8, label="outliers")
ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
ax.set_title(f"Toy clouds: the first {FEW} training points", fontsize=11)
figure.legend(loc="outside right center", frameon=False)
plt.show()

# %% [markdown]
# Uncertainty should be aleatoric between the two lower clouds, epistemic at the clouds' thin edges,
# and distributional all round the circle.
#
# ## An ensemble has two terms
#
# Chapter 4 split the entropy $H$ of an average prediction $\bar p$ in two. With $S$ networks that
# predict $p_1, \dots, p_S$,
#
# $$
# \underbrace{H(\bar p)}_{\text{total}}
# = \underbrace{\frac1S \sum_s H(p_s)}_{\text{aleatoric}} + I.
# $$
#
# Here $I$ is the mutual information between the label and the weights, which is zero when all the
# networks predict the same. All three are in nats, the unit of entropy with natural logarithms.
#
# That makes two terms for three kinds of uncertainty. The usual hope is that $I$ does two jobs:
# that it is high where data are scarce, and higher still where there are none. To test that, we
# train two ensembles of five ReLU networks, on 120 points and on 6,000. `gp.maximise` is a short
# Adam loop, and `vmap` trains all the networks at once.


# %%
def train(network, loss, x, y, sizes):
    """Fit a network to each x[:size]. Return their outputs at `places`."""
    x, y = jnp.asarray(x), jnp.asarray(y)

    def fit(w, size, key):
        rows = jax.random.randint(key, (64,), 0, size)
        return -loss(network.apply(w, x[rows]), y[rows]).mean()

    def objective(ws, key):
        return jax.vmap(fit, (0, 0, None))(ws, np.array(sizes), key).sum()

    keys = jax.random.split(jax.random.key(SEED), len(sizes))
    ws = jax.jit(jax.vmap(network.init, (0, None)))(keys, places[:1])
    ws, _ = gp.maximise(objective, ws, steps=1500, step_size=0.02)
    outputs = jax.jit(jax.vmap(network.apply, (0, None)))(ws, places)
    return np.asarray(outputs, float)


mlp = hk.transform(lambda x: hk.nets.MLP([32, 32, 3])(x))
mlp = hk.without_apply_rng(mlp)
cross_entropy = optax.softmax_cross_entropy_with_integer_labels
logits = train(mlp, cross_entropy, x, y, [FEW] * 5 + [MANY] * 5)
few, many = map(metrics.uncertainty, np.split(softmax(logits, axis=-1), 2))


# %% tags=["hide-input"] mystnb={"image": {"alt": "Maps of total entropy, aleatoric entropy and mutual information, for ensembles trained on 120 and on 6,000 points. All three are high only on the borders between classes, which run outwards as narrow rays. With more data, mutual information vanishes among the clouds. On most of the circle of outliers all three are near zero."}}
def draw_maps(rows, third, top, title):
    """Map each row's three quantities. A column shares one scale."""
    figure, axes = plt.subplots(2, 3, figsize=(8, 6), layout="compressed")
    look = {"origin": "lower", "extent": (-8, 8, -8, 8), "cmap": "magma_r"}
    for line, (label, parts) in zip(axes, rows.items(), strict=True):
        for ax, part, most in zip(
            line, parts, [1.1, 1.1, top], strict=False
        ):
            ax.imshow(
                part[MAP].reshape(101, 101), vmin=0, vmax=most, **look
            )
            ax.plot(*outliers.T, "k--", linewidth=0.6)
            for centre in centres:
                ax.add_patch(plt.Circle(centre, 1.2, fill=False, ec=blue))
            ax.set(xlabel="$x_1$", ylabel=f"{label}\n$x_2$")
            ax.label_outer()
    for axs, name in zip(
        axes.T, ["Total", "Aleatoric", third], strict=True
    ):
        axs[0].set_title(name, fontsize=11)
        image = axs[0].images[0]
        figure.colorbar(image, ax=axs, location="bottom", label="nats")
    figure.suptitle(f"{title}. Small circles: the clouds.", fontsize=11)


rows = {f"N = {FEW}": few, f"N = {MANY:,}": many}
draw_maps(rows, "Mutual information", 0.5, "Toy clouds, ensembles of 5")
plt.show()

# %% [markdown]
# All three quantities are high only along the borders between classes. Follow the dashed circle in
# the right-hand column: it crosses a few dark rays, and is pale everywhere else. The table gives
# the numbers, and the true aleatoric entropy, which we can compute because we made the data.


# %%
def summarise(parts):
    info = parts.mutual_information
    return {
        "aleatoric, familiar": parts.aleatoric[INSIDE].mean(),
        "mean I, familiar": info[INSIDE].mean(),
        "largest I, familiar": info[INSIDE].max(),
        "largest I, outliers": info[OUTSIDE].max(),
        "share of outliers with I < 0.01": np.mean(info[OUTSIDE] < 0.01),
    }


truth = softmax(-(cdist(familiar, centres) ** 2) / (2 * spread**2), axis=1)
print(f"True aleatoric entropy: {metrics.entropy(truth).mean():.3f}")
pd.DataFrame({f"N = {FEW}": summarise(few), f"N = {MANY}": summarise(many)})

# %% [markdown]
# On familiar points the split behaves much as it should. More data remove most of $I$, and the
# aleatoric part settles near the truth. (With few data it is too low, because the networks fit the
# noise. The parts are only as good as the posterior.) As an outlier score, $I$ fails in two ways.
#
# **High $I$ is ambiguous.** With 120 points it exceeds 0.15 on some familiar points and on some
# outliers. It shows that the training data did not settle the prediction, but not whether they are
# few here or absent. The first calls for more examples, and the second for a refusal to predict.
# This is the objection of Popescu et al. (2022): one number confounds the two.
#
# **Low $I$ does not mean familiar.** It is under 0.01 on most outliers. Move away from the data in
# a straight line. A ReLU network is linear in pieces, and in the last piece every logit is linear
# in the distance moved. In almost every direction one logit has the steepest slope, so its
# probability tends to 1 (Hein et al., 2019). Here the members mostly pick the same class, the one
# on that side of the data, and so $I$ tends to 0. The loss has no term for inputs far from the
# data.
#
# ### On real images
#
# Perhaps two dimensions mislead? The CIFAR-10 run of Chapter 12 saved $I$ for every image, clean
# and corrupted at severities 1 to 5. We judge a score as a detector by its **AUROC**: the chance
# that a random outlier scores higher than a random familiar input. A perfect detector has 1, and a
# score that ignores its input has 0.5.

# %%
run = results.shipped("cifar10")
saved = {
    (p.method, p.severity): p
    for p in run.predictions()
    if p.variant == "default" and p.method not in ("sgd", "tempered")
}
mi = {name: p.mutual_information for name, p in saved.items()}
auroc = {(m, s): metrics.auroc(mi[m, 0], mi[m, s]) for m, s in mi if s}

is_wrong = saved["ens", 0].probs.argmax(axis=1) != saved["ens", 0].labels
right, wrong = mi["ens", 0][~is_wrong], mi["ens", 0][is_wrong]
print("CIFAR-10, overnight scale, first seed; regenerated corruptions")
print(f"ENS, clean wrong against right: {metrics.auroc(right, wrong):.2f}")
pd.Series(auroc).unstack().rename_axis(columns="AUROC of I at severity")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Histograms of the ensemble's mutual information. Clean images that it gets right lie near zero, clean mistakes lie highest, and corrupted images spread over both."}}
figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
steps = {"bins": np.linspace(0, 1.4, 22), "histtype": "step", "lw": 1.5}
for values, label, colour, ls in [
    (right, "clean, classified correctly", blue, "-"),
    (wrong, "clean, misclassified", "black", ":"),
    (mi["ens", 5], "2,000 images at severity 5", orange, "--"),
]:
    ax.hist(values, density=True, label=label, color=colour, ls=ls, **steps)
ax.set(xlabel="Mutual information $I$ (nats)", ylabel="Density")
ax.set_title("ENS on CIFAR-10, overnight scale", fontsize=11)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# For every posterior the AUROC rises with severity, but stays below 0.7. The histograms show why:
# the ensemble's $I$ is *higher*, on average, on clean images that it misclassifies than on badly
# corrupted ones. It detects those mistakes with an AUROC of 0.84, and severity 5 with only 0.63.
# So here $I$ is better at finding hard images than unfamiliar ones.
#
# These are small networks, and a corrupted cat is still a cat. On a wholly different data set an
# ensemble can do much better, as in Chapter 19. But nothing in its construction ensures that.
#
# ## A third level
#
# To get a third term, give the model a third level. Let a network predict a *distribution*
# $p(\mu \mid x, w)$ over probability vectors $\mu$, where before it predicted one vector. To draw a
# label, draw weights $w$ from the posterior, then $\mu$ given $w$, then $y$ given $\mu$ (Malinin
# and Gales, 2018). Apply the split above once to $w$, and again, within each network, to $\mu$
# (*our derivation*):
#
# $$
# \begin{aligned}
# H(\bar p) = {} & \mathbb E\, H(\mu) && \text{aleatoric} \\
# & + I(y; \mu \mid w) && \text{distributional} \\
# & + I(y; w) && \text{epistemic.}
# \end{aligned}
# $$
#
# The middle term is what $\mu$ would tell you about the label if you already knew the weights. In
# an ordinary network the weights fix $\mu$, so *the middle term is exactly zero*, for any ensemble
# and even for the exact posterior.
#
# The usual distribution over probability vectors is the **Dirichlet**. Its density is proportional
# to $\prod_k \mu_k^{a_k - 1}$, with a *concentration* $a_k > 0$ for each class. Think of $a_k - 1$
# as a count of examples of class $k$. The mean is $p_k = a_k / a_0$, where $a_0 = \sum_k a_k$ is
# the *precision*: the larger it is, the tighter the distribution. With three classes, $\mu$ is a
# point in a triangle, and each corner gives one class probability 1.
#
# One network has only the first two terms, and both have a closed form. Let $\Gamma$ be the gamma
# function, and $\psi$ the derivative of $\log \Gamma$, called *digamma*. The aleatoric term is as
# follows, and the distributional term is $H(p)$ minus it.
#
# $$
# \mathbb E\, H(\mu) = \psi(a_0 + 1) - \sum_k p_k \, \psi(a_k + 1).
# $$
#
# <details><summary>Derivation: the expected entropy</summary>
#
# Under $\text{Dir}(a)$, $\mathbb E \log \mu_k = \psi(a_k) - \psi(a_0)$: differentiate the logarithm
# of the normalising constant, $\prod_k \Gamma(a_k) / \Gamma(a_0)$, by $a_k$. Multiplying the
# density by $\mu_k$ gives $p_k$ times the Dirichlet density with $a_k$ raised by 1. So
# $\mathbb E[\mu_k \log \mu_k] = p_k [\psi(a_k + 1) - \psi(a_0 + 1)]$. Sum over $k$, and negate.
#
# </details>

# %%
cases = {"Clear": [28, 1, 1], "Ambiguous": [10, 10, 10], "Flat": [1, 1, 1]}
a = np.array(list(cases.values()))
a_0 = a.sum(axis=1)
p = a / a_0[:, None]
split = pd.DataFrame({"total": metrics.entropy(p)}, index=list(cases))
split["aleatoric"] = digamma(a_0 + 1) - (p * digamma(a + 1)).sum(axis=1)
split["distributional"] = split["total"] - split["aleatoric"]
split

# %% tags=["hide-input"] mystnb={"image": {"alt": "Draws from three Dirichlet distributions, in triangles. The first cluster in one corner, the second in the middle, and the third are scattered evenly over the whole triangle."}}
corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
figure, axes = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
for ax, (name, counts) in zip(axes, cases.items(), strict=True):
    ax.fill(*corners.T, fill=False, linewidth=0.8)
    ax.scatter(*(rng.dirichlet(counts, 400) @ corners).T, s=3, color=blue)
    for k, at in enumerate([(0, -0.1), (1, -0.1), (0.5, 0.9)]):
        ax.text(*at, rf"$\mu_{k} = 1$", ha="center")
    ax.set_title(f"{name}: a = {tuple(counts)}", fontsize=11)
    ax.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.12, 1))
    ax.axis("off")
figure.suptitle("400 draws from each of three Dirichlets", fontsize=11)
plt.show()

# %% [markdown]
# The last two have the same mean, a third for each class, and so the same total entropy. Only the
# distributional term separates them. Even for the flat one most of the entropy is aleatoric, since
# a typical point of the triangle is far from any corner. So compare each term between inputs, and
# not with the other terms.
#
# ## A Dirichlet network
#
# A **Dirichlet network** is an ordinary one whose outputs are concentrations. Ours gives
# $a_k = 1 + \log(1 + e^{f_k})$, where $f_k$ would have been a logit. To train it, let each label
# stand for $c = 20$ observations of its class. That gives a target Dirichlet, with $b_k = 1 + c$
# for the label's class and $b_k = 1$ for the others. The loss is the KL divergence of Chapter 6,
# $\text{KL}(\text{Dir}(a) \,\Vert\, \text{Dir}(b))$ (Malinin and Gales, 2019).
#
# Where the classes have true probabilities $p$, the mean loss is least at $a = 1 + c\,p$ (Exercise
# 2). So an overlap gets a tight Dirichlet between its classes, as we wanted. But no training
# example has a flat target, unless we supply outliers, with $b = (1, 1, 1)$.
#
# We train two networks on the 6,000 points. The second also gets 2,000 outliers, labelled $-1$.
# Nobody can foresee every kind of outlier, so ours all come from one side, the left.

# %%
radius = rng.uniform(4, 8, (2000, 1))
shown = circle(radius, rng.uniform(0.6 * np.pi, 1.4 * np.pi, 2000))

concentrations = train(
    gp.dirichlet_network(3, hidden=(32, 32)),
    gp.dirichlet_loss,
    np.concatenate([x, shown]),
    np.concatenate([y, np.full(len(shown), -1)]),
    sizes=[MANY, MANY + len(shown)],
)
plain, taught = map(metrics.dirichlet_uncertainty, concentrations)
networks = {"No outliers": plain, "Outliers on the left": taught}

sides = {"left": outliers[:, 0] < -3, "right": outliers[:, 0] > 3}
detection = pd.DataFrame(index=list(networks), columns=list(sides))
for name, parts in networks.items():
    score = parts.mutual_information  # I(y; mu), the distributional term
    for side, where in sides.items():
        there = score[OUTSIDE][where]
        detection.loc[name, side] = metrics.auroc(score[INSIDE], there)
detection.rename_axis(index="Trained with", columns="AUROC on the")

# %% tags=["hide-input"] mystnb={"image": {"alt": "Maps of total, aleatoric and distributional uncertainty for two Dirichlet networks. Trained without outliers, the distributional term is low everywhere, and lowest far from the data. Trained with outliers from the left, it is high over the left of the plane, but stays low on the right."}}
draw_maps(networks, "Distributional", 0.3, "Toy clouds, Dirichlet networks")
plt.show()

# %% [markdown]
# The first network's distributional term is *lower* on outliers than on familiar points, so its
# AUROC is far below 0.5. Its outputs grow with distance, like any ReLU network's. Larger outputs
# mean a higher precision $a_0$, and so a smaller distributional term.
#
# The second detects outliers on the left almost perfectly, and fails on the right. It has learnt to
# recognise the outliers that it was trained on, as it might a fourth class.
#
# Even among the clouds, the precision does not measure the amount of data. It is about $3 + c = 23$
# because we chose $c$, and the best $a$ does not depend on $N$. Bengs et al. (2022) show that a
# broad family of such losses has this fault.
#
# ## What we should ask for
#
# Both models extrapolate their uncertainty into places that had no training data. We want the
# reverse: a score that is high by default, and that only nearby data can lower. Liu et al. (2020)
# call a model **distance-aware** if one of its measures of uncertainty rises with the distance from
# the training data. Chapter 17 builds one.
#
# First, a warning about words. Most authors, and our Chapter 4, call *all* uncertainty about the
# model epistemic. Popescu et al. (2022) keep the word for the part that more data of the same sort
# would remove. No such data will arrive far away, so their epistemic uncertainty is *zero* there.
#
# | What it should be | Among scarce data | Far from all data |
# |---|---|---|
# | Epistemic, as usually meant | high | high |
# | Epistemic, for Popescu et al. | high | zero |
# | Distributional | near zero | high |
#
# From here on we call the second row **within-data** uncertainty, as they also do. In Chapter 17
# each row is a variance, and the first is the sum of the other two.
#
# ## What to remember
#
# - Aleatoric uncertainty is in the labels, within-data uncertainty comes from too few examples, and
#   distributional uncertainty from an input unlike the examples. More data reduce only the second.
# - An ensemble's mutual information can be high on familiar inputs, and zero on distant ones.
# - A Dirichlet network has a distributional term, but nothing makes it high on unforeseen outliers.
# - "Epistemic" has two meanings, which are opposite far from the data. Ask which an author means.
#
# ## Check yourself
#
# **Q1.** Far from the data, five networks all predict $(0.5, 0.5)$. How does their entropy split?
#
# <details><summary>A. It is all mutual information</summary>
#
# **No.** Identical predictions give $I = 0$, wherever the input is.
#
# </details>
# <details><summary>B. It is all aleatoric</summary>
#
# **Right.** Each member's entropy equals the average's, just as on a true overlap of classes.
#
# </details>
# <details><summary>C. It is half of each</summary>
#
# **No.** The split depends on how the members differ, and not on the probabilities being equal.
#
# </details>
#
# **Q2.** An outlier score has an AUROC of 0.1. What does that tell you?
#
# <details><summary>A. It flags a tenth of the outliers</summary>
#
# **No.** AUROC compares pairs of inputs. A rate of flags would need a threshold.
#
# </details>
# <details><summary>B. It is nearly unrelated to being an outlier</summary>
#
# **No.** An unrelated score has 0.5. This one is strongly related, with the wrong sign.
#
# </details>
# <details><summary>C. Outliers usually score below familiar inputs</summary>
#
# **Right.** They do so in nine pairs out of ten.
#
# </details>
#
# **Q3.** You train our first Dirichlet network on 100 times the data. Among the clouds, what is
# $a_0$?
#
# <details><summary>A. Still about 23</summary>
#
# **Right.** The best $a$ is $1 + c\,p$ for any $N$, so $a_0 = 3 + c$.
#
# </details>
# <details><summary>B. About 2,300</summary>
#
# **No.** A posterior's counts would grow with $N$. These come from a loss with fixed targets.
#
# </details>
# <details><summary>C. Close to 3</summary>
#
# **No.** That is the flat Dirichlet, the target only for examples marked as outliers.
#
# </details>
#
# ## Exercises
#
# **1.** Lakshminarayanan et al. (2017) measure an ensemble's disagreement by
# $\sum_s \text{KL}(p_s \,\Vert\, \bar p)$. Show that this is $S \times I$. How large can $I$ be for
# five networks and ten classes?
#
# <details><summary>Hint</summary>
#
# Split the logarithm in $\sum_k p_{sk} \log (p_{sk} / \bar p_k)$, and sum over $s$ first.
#
# </details>
# <details><summary>Solution</summary>
#
# The first half gives $-\sum_s H(p_s)$. In the second, $\sum_s p_{sk} = S \bar p_k$, so it gives
# $S \, H(\bar p)$. Together they are $S \times I$. Since $p_{sk} \le S \bar p_k$, each KL is at
# most $\log S$, and so $I \le \log 5$, short of the largest entropy, $\log 10$. It gets there when
# each network gives probability 1 to a different class.
#
# </details>
#
# **2.** At some input the label is $k$ with probability $p_k$. Show that the Dirichlet network's
# expected loss there is least at $a = 1 + c\,p$. What if a share $r$ of the examples there are
# marked as outliers?
#
# <details><summary>Hint</summary>
#
# Apart from a term with no $\mu$ in it, $\log \text{Dir}(\mu; b) = \sum_k (b_k - 1) \log \mu_k$ is
# linear in $b$.
#
# </details>
# <details><summary>Solution</summary>
#
# The KL is $\mathbb E[\log \text{Dir}(\mu; a) - \log \text{Dir}(\mu; b)]$, with
# $\mu \sim \text{Dir}(a)$. By the hint, averaging it over targets $b$ gives the KL to the average
# target $\bar b$, plus a term with no $a$ in it. That is least at $a = \bar b = 1 + c\,p$. With
# outliers, $\bar b = 1 + c\,(1 - r)\,p$, and so $a_0 = K + c\,(1 - r)$. The precision estimates the
# probability of "not an outlier", and is only as good as the outliers that trained it.
#
# </details>
#
# **3.** Which corruptions of CIFAR-10 does the ensemble's $I$ detect at severity 5?
#
# <details><summary>Hint</summary>
#
# `saved["ens", 5].shift` names each image's corruption.
#
# </details>
# <details><summary>Solution</summary>
#
# ```python
# by_shift = pd.Series(mi["ens", 5]).groupby(saved["ens", 5].shift)
# by_shift.apply(lambda v: metrics.auroc(mi["ens", 0], v)).sort_values()
# ```
#
# Impulse noise has the highest AUROC. Low contrast has only about 0.6, though Chapter 12 found that
# it can take thr's coverage below a half. Each figure rests on about 100 images, so neighbours
# could swap places.
#
# </details>
#
# ## References
#
# - Bengs, Hüllermeier and Waegeman (2022). [Pitfalls of epistemic uncertainty quantification
#   through loss minimisation](https://arxiv.org/abs/2203.06102). *NeurIPS*.
# - Hein, Andriushchenko and Bitterwolf (2019). [Why ReLU networks yield high-confidence predictions
#   far away from the training data and how to mitigate the
#   problem](https://arxiv.org/abs/1812.05720). *CVPR*.
# - Lakshminarayanan, Pritzel and Blundell (2017). [Simple and scalable predictive uncertainty
#   estimation using deep ensembles](https://arxiv.org/abs/1612.01474). *NeurIPS*.
# - Liu et al. (2020). [Simple and principled uncertainty estimation with deterministic deep
#   learning via distance awareness](https://arxiv.org/abs/2006.10108). *NeurIPS*.
# - Malinin and Gales (2018). [Predictive uncertainty estimation via prior
#   networks](https://arxiv.org/abs/1802.10501). *NeurIPS*.
# - Malinin and Gales (2019). [Reverse KL-divergence training of prior networks: improved
#   uncertainty and adversarial robustness](https://arxiv.org/abs/1905.13472). *NeurIPS*.
# - Popescu, Sharp, Cole, Kamnitsas and Glocker (2022). [Distributional Gaussian processes layers
#   for out-of-distribution detection](https://arxiv.org/abs/2206.13346). *MELBA*.
