"""The package under *Conformal Prediction Meets Bayesian Deep Learning*.

    images -> network + posterior -> PROBABILITIES (n, K) -> prediction sets -> tables -> figures

`networks`, `posteriors` and `experiments` make probabilities, with JAX. `conformal`, `metrics`,
`results` and `plots` use them, with NumPy. Import the parts that you need, as in
`from helpers import conformal`; only the names in each part's `__all__` are public.
"""
