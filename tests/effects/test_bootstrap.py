from dataclasses import dataclass

import joblib
import numpy as np
import pytest

import balancekit as bk

SEEN = []


@dataclass(frozen=True)
class Watched:
    """Uniform weights. It records its problems, and fails where the first column is skewed."""

    name = "watched"
    estimands = ("ATE",)
    supports = ("target",)
    most_skew: float = np.inf

    def solve(self, problem):
        SEEN.append(problem)
        if (problem.X[:, 0] ** 3).mean() > self.most_skew:
            raise bk.BalanceError("Too skewed.")
        return bk.Solution(np.ones(len(problem.X)))


@pytest.mark.parametrize("cluster", [None, "site"])
def test_agrees_with_the_stacked_error(glm, cluster):
    found = glm.effect(["y", "sick"], se="bootstrap", replicates=300, cluster=cluster)
    for boot, stacked in zip(found, glm.effect(["y", "sick"], cluster=cluster), strict=True):
        assert boot.estimate == stacked.estimate
        assert boot.se == pytest.approx(stacked.se, rel=0.12)


def test_depends_on_the_seed_and_not_on_the_workers(glm):
    alone = glm.effect("y", se="bootstrap", replicates=8).se
    with joblib.parallel_config("threading"):
        assert glm.effect("y", se="bootstrap", replicates=8, n_jobs=2).se == alone
    assert glm.effect("y", se="bootstrap", replicates=8, seed=1).se != alone


def test_repeats_selection_and_trimming(study):
    w = bk.balance("treat ~ a + b", study, "svm", estimand="ATE")
    fits = (w, w.select("largest"), w.trim(cap=1.0, drop=True))
    errors = {each.effect("y", se="bootstrap", replicates=5).se for each in fits}
    assert len(errors) == 3
    raw = bk.from_weights("treat ~ a + b", study).effect("y", se="bootstrap", replicates=5).se
    assert raw in [pytest.approx(error, rel=0.2) for error in errors]


def test_resamples_whole_clusters_and_the_target_on_its_own(study):
    data = study.assign(site=np.arange(400) // 10)
    w = bk.balance("treat ~ site", data, Watched(), target=data.head(25))
    SEEN.clear()
    w.effect("y", se="bootstrap", replicates=3, cluster="site")
    assert len(SEEN) == 3
    for problem in SEEN:
        counts = np.unique(problem.X[problem.arm >= 0], return_counts=True)[1]
        assert (counts % 10 == 0).all()
        assert counts.max() > 10
        assert np.count_nonzero(problem.arm < 0) == 25


def test_counts_and_reports_failed_replicates(study):
    skew = (((study.a - study.a.mean()) / study.a.std(ddof=0)) ** 3).mean()
    w = bk.balance("treat ~ a", study, Watched(most_skew=skew + 0.08))
    with pytest.warns(bk.BalanceWarning, match="of 40 bootstrap replicates failed.*Too skewed"):
        found = w.effect("y", se="bootstrap", replicates=40)
    assert 0 < found.failed < 20
    assert f"of which {found.failed} failed" in " ".join(str(found).split())


def test_a_method_for_which_it_is_not_valid_says_so(study):
    with pytest.raises(bk.BalanceError, match=r"not valid.*made elsewhere"):
        bk.from_weights("treat ~ a", study, "s").effect("y", se="bootstrap")
