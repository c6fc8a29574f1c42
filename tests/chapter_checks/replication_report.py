# %% after="def verdict("
from scipy import stats


def find(words):
    return verdicts[verdicts["claim"].str.contains(words, regex=False)].iloc[0]


assert len(effects) == 18
for row in effects.itertuples():
    assert verdict(row.low, row.high, row.one_seed, row.claim) == row.verdict
counts = effects["verdict"].value_counts()
assert counts.to_dict() == {"agrees": 12, "disagrees": 4, "undecided": 2}
others = effects.query("verdict != 'agrees'")["claim"].str.split(":").str[0]
assert set(others) == {"MFV, α = 0.01", "LAPLACE, α = 0.05", "LAPLACE, α = 0.01"}
for name in others:
    assert find(f"{name}: under")["ours"] < 1 - float(name[-4:])
assert round(100 * find("SGD, α = 0.05: thr raises")["ours"]) == 19
assert round(100 * find("SGHMC, α = 0.05: thr lowers")["ours"]) == -13
clean = results.summary_table(cifar).query("method == 'ens' and alpha == 0.05 and severity == 0")
clean = clean.set_index("set")
assert 0.95 < clean["coverage_low"]["cred"] < clean["coverage"]["cred"] < 0.96
assert clean["size"]["aps"] > clean["size"]["cred"]

# The first exercise.
for row in effects.query("verdict == 'undecided'").itertuples():
    halved = (row.low + row.ours) / 2, (row.high + row.ours) / 2
    assert verdict(*halved, row.one_seed, row.claim) == "undecided"
    assert verdict(row.ours, row.ours, row.one_seed, row.claim) == "disagrees"

# The advice. What it says of the controls is asserted with Chapters 12 and 13.
top = cifar.coverage.query("variant == 'default' and severity == 5")
top = top[top["method"] != "tempered"].pivot_table("coverage", ["alpha", "method"], "set")
assert top.loc[0.05].stack().idxmax() == ("sghmc", "cred")
assert top.loc[0.05].eval("aps > thr").all()
assert (top[["thr", "aps"]].max(axis=1) < 1 - top.index.get_level_values("alpha")).all()
assert find("larger sets usually cover more")["ours"] > 0.5
ens = verdicts[verdicts["claim"].str.match("ENS, α = 0.05")].query("section == '6.2'")["paper"]
assert ens.round(2).tolist() == [0.96, -0.12, 0.04]

# The errata that arithmetic can settle.
theory = stats.beta(476, 25).std()  # k = ceil(501 * 0.95) = 476
printed = results.papers_table("organs").query("alpha == 0.05 and severity == 0 and set != 'cred'")
spread = printed["coverage_spread"]
assert round(theory, 2) == 0.01
assert (spread[spread > 0] / theory).between(1 / 3, 3).all()
training, evaluation = (2.6 + 5) * 5 + 300, (0.4 + 0.8 + 0.7 + 30) * 3
assert round((training + 2 * evaluation) / 60, 1) == 8.8

# %% after="in_prose = "
for name, (run, shift, _) in rows.items():
    table = results.summary_table(run).query("alpha == 0.05").set_index("method").loc[METHODS]
    surplus = table.query("severity == 0 and set == 'cred'")["coverage"] - 0.95
    change = table.query(f"{shift} and set == 'thr'")["difference"]
    assert ((surplus * change)[surplus.abs() > 0.01] < 0).all()
    assert (papers[name][["mfv", "sghmc"]] < change[["mfv", "sghmc"]]).all()
    assert (table.query(f"{shift} and set != 'cred'")["coverage"] < 0.95).all()
    assert (surplus["sgd"] > 0) == (run is organs)
assert (100 * change.agg(["min", "max"])).round().tolist() == [-14, -9]
