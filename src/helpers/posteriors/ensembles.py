"""Deep ensembles (Lakshminarayanan et al., 2017)."""

from collections.abc import Iterable

from .posterior import Posterior


def ensemble(members: Iterable[Posterior]) -> Posterior:
    """Average fitted posteriors' probabilities: p(y | x) = (1/J) sum_j p(y | x, w_j).

    Nothing is trained again, and each member keeps its own batch-norm state.

    Args:
        members: Usually `SGD` fits of one network from different seeds. Others will do, such as
            several SGHMC chains, if they all hold the same number of samples.
    """
    members = list(members)
    if not members or not all(isinstance(member, Posterior) for member in members):
        raise ValueError(f"members is {members!r:.80}, but must be a list of results of fit.")
    if len(kinds := {(len(member), member._inputs) for member in members}) > 1:
        raise ValueError(
            f"members differ in their number of samples or their inputs: {sorted(kinds)}. "
            "Fit them all with the same settings and data."
        )
    return Posterior(
        method="ens",
        history=[{"member": j, **row} for j, each in enumerate(members) for row in each.history],
        _components=tuple(part for member in members for part in member._components),
        _inputs=members[0]._inputs,
    )
