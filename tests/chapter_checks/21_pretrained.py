# %% after="diagnostics = pd.concat"
# The prose describes our run, so every check stands aside for a reader's own.
if not RUN_FOLDER:
    # `sample` finds a small posterior, by importance sampling's account, from a poor start.
    rng = np.random.default_rng(0)
    x = rng.normal(1, 2, (30, 1))
    y = (x[:, 0] + rng.normal(size=30) > 0).astype(int)
    start = average(networks.mlp(2, hidden=()), np.array([[[0.5, -0.5], [1.0, 0.0]]]))
    W, _ = sample(x, y, start, seed=1)
    prior = rng.normal(0, delta**-0.5, (100_000, 2, 2))
    odds = (prior[..., 1] - prior[..., 0]) @ np.c_[x, np.ones(30)].T
    weight = softmax(-np.logaddexp(0, odds * (1 - 2 * y)).sum(axis=1))
    mean = np.tensordot(weight, prior, 1)
    sd = np.sqrt(np.tensordot(weight, (prior - mean) ** 2, 1))
    assert np.allclose(W.mean(axis=(0, 1)), mean, atol=0.07)
    assert np.allclose(W.std(axis=(0, 1)), sd, rtol=0.15)

    # The shipped runs have the chapter's settings, and its predictions give the shipped table.
    for run in runs.values():
        shipped_fits, sizes = run.manifest["settings"]["fits"], run.manifest["data"]
        for fit, stored in zip(methods(None, None), shipped_fits, strict=True):
            assert (fit.name, list(fit.seeds)) == (stored["method"], stored["seeds"])
            assert fit._describe()["settings"] == stored["settings"]
        assert (sizes["n_train"], sizes["n_validation"]) == (N_TRAIN, N_HELD)
        assert f"at {SIDE} pixels" in run.caption
        keys = ["method", "set", "alpha", "dataset", "severity"]
        rebuilt = results.coverage_table(run.predictions("nuts"), n_cal=N_CAL).set_index(keys)
        whole = run.coverage.set_index(keys).loc[rebuilt.index]
        assert np.allclose(rebuilt["coverage"], whole["coverage"], atol=0.001)
        assert np.allclose(rebuilt["size"], whole["size"], atol=0.005)

    assert (diagnostics["divergences"] == 0).all()
    assert (diagnostics["R-hat of E"] < 1.01).all()
    assert diagnostics["worst R-hat of a weight"].round(2).tolist() == [1.06, 1.03]
    assert diagnostics["least ESS of a weight"].between(100, 150).all()
    assert (diagnostics["distance between halves"].round(2) == 0.02).all()

# %% after="def against_nuts"
if not RUN_FOLDER:
    assert [(p.dataset, p.severity, len(p.labels)) for p in (shifted[n, "nuts"] for n in runs)] == [
        ("mixed", 5, N_MIXED),
        ("other_scans", 1, N_CLEAN),
    ]
    for name in runs:
        far = closeness["distance to NUTS"].loc[name].drop("nuts")
        assert distance(clean[name, "sgd"].probs, clean[name, "ens"].probs) < 0.02
        for where in far:
            order = far[where].drop("tempered").sort_values().index
            assert (set(order[:2]), order[-1]) == ({"mfv", "sghmc"}, "laplace")
        assert far.eval("shifted > clean").all()
        assert far["clean"]["laplace"] > 2 * far["clean"]["sgd"]
        assert np.ptp(far.loc[["mfv", "sghmc", "tempered"]].to_numpy(), axis=0).max() < 0.015
    assert closeness["NLL", "shifted"]["CIFAR-10"].idxmin() == "laplace"

# %% after="levels = default.pivot_table"
if not RUN_FOLDER:
    value, margin = (rule.xs(part, axis=1, level=1) for part in ("points", "margin"))
    is_clear = value.abs() > margin
    assert (value.eval("diagnosis * thr")[is_clear["diagnosis"]] < 0).all()
    photos, organs = value.loc["CIFAR-10"], value.loc["OrganAMNIST"]
    assert photos["thr"][["sgd", "laplace", "nuts"]].round().tolist() == [10, -17, -3]
    assert photos["diagnosis"]["sgd"] < 0 < photos["diagnosis"]["nuts"] < 1
    for each in photos, organs:
        assert each["diagnosis"].abs().idxmax() == each["thr"].abs().idxmax()
    assert not is_clear["aps"]["CIFAR-10", "nuts"]
    unclear = value[~is_clear["diagnosis"]]
    assert list(unclear.index) == [("CIFAR-10", "sghmc"), ("CIFAR-10", "tempered")]
    assert unclear.eval("-2 < thr < -0.5 and aps > 0").all()
    every = table.query("variant == 'default'").set_index(["data", "severity", "method", "set"])
    size, cover = every["size"].unstack(), every["coverage"].unstack()
    before, after = (size.loc["CIFAR-10", s].loc[["sghmc", "tempered"]] for s in (0, 5))
    assert (after / before).eval("thr < cred").all()
    assert (after.idxmax(axis=1) == "aps").all()
    assert organs.eval("diagnosis > 0 > thr and aps < 0").all()
    assert organs["thr"].round().between(-10, -5).all()
    assert -organs["thr"]["nuts"] > (3000 / 70) ** 0.5 * margin["thr"]["OrganAMNIST", "nuts"]
    assert cover.loc["OrganAMNIST", 1, "nuts"][["cred", "thr"]].round(2).tolist() == [0.97, 0.9]
    assert 1 < size["thr"]["OrganAMNIST", 1, "nuts"] < 1.3
    assert round(cover["cred"]["CIFAR-10", 5, "nuts"], 2) == 0.83
    assert cover["cred"]["CIFAR-10", 5, "laplace"] > 0.95
    assert round(size["cred"]["CIFAR-10", 5, "laplace"]) == 6
    # What is said beside Fillioux et al.
    for each in cover, size:
        assert each.query("severity > 0").eval("aps > thr").all()
    assert cover["aps"]["CIFAR-10", 5].round(2).agg(["min", "max"]).tolist() == [0.83, 0.87]

# %% after="def against_control"
if not RUN_FOLDER:
    first, equal = controls["tempered"], controls["equal size"]
    assert first["extra labels"]["CIFAR-10", "nuts"] < 0
    assert first["points"]["CIFAR-10"][["nuts", "laplace"]].round().tolist() == [-1, 11]
    assert equal["extra labels"].abs().max() < 0.002
    assert list(equal.query("abs(points) > margin").index) == [("CIFAR-10", "mfv")]
    assert round(equal["points"]["CIFAR-10", "mfv"]) == 2

# %% after="def after_scaling"
if not RUN_FOLDER:
    adaptive = scaling.drop("thr", level=1)
    assert adaptive.eval("T > 1 and change > margin").all()
    assert adaptive["change"].round(1).between(0.1, 0.2).all()
    assert scaling["change"].xs("thr", level=1).abs().max() < 0.02
    # What the solutions say.
    rows = table.query("severity == 0 and set == 'thr'").set_index(["method", "variant"])
    narrow = rows.query("variant == 'precision=100'").set_index("data")
    truth = rows.query("method == 'nuts'").set_index("data")
    assert (narrow["accuracy"] >= truth["accuracy"]).all()
    assert (narrow["size"] < truth["size"]).all()
    p, q = clean["CIFAR-10", "sgd"], shifted["CIFAR-10", "sgd"]
    for T, sign in (0.5, 1), (4, -1):
        a, b = (softmax(np.log(each.probs) / T, axis=1) for each in (p, q))
        thr = conformal.calibrate(a, p.labels, 0.05, "thr").predict(b)
        assert sign * (covered(cred(a), p).mean() - 0.95) < 0
        assert sign * (covered(thr, q) - covered(cred(b), q)).mean() > 0
