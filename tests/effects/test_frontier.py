import pytest

import balancekit as bk


@pytest.mark.parametrize(("se", "tolerance"), [("neyman", 1e-9), ("auto", 0.07)])
@pytest.mark.parametrize("by", [None, "group"])
def test_each_point_is_the_effect_there(study, se, tolerance, by):
    w = bk.balance("treat ~ a + b + c", study, "svm", by=by)
    found = w.frontier_effects("y", se=se, points=20)
    assert 10 < len(found) <= 20
    for row in found.iloc[::3].itertuples():
        there = w.select(lam=row.lam)
        effect = there.effect("y", se=se)
        assert (row.estimate, row.ess) == pytest.approx((effect.estimate, there.ess.sum()))
        assert row.se == pytest.approx(effect.se, rel=tolerance)


def test_it_spans_the_frontier_for_each_pair_of_arms(study):
    w = bk.balance("dose ~ a + b", study, "kom")
    found = w.frontier_effects("sick", scale="ratio", points=4)
    assert found.columns.tolist()[: w.frontier.shape[1]] == w.frontier.columns.tolist()
    ends = found.groupby(["arm", "versus"]).ridge.agg(["first", "last"])
    assert ends.to_numpy().tolist() == [w.frontier.ridge.iloc[[0, -1]].tolist()] * 3


def test_refusals(study, glm):
    with pytest.raises(bk.BalanceError, match="no frontier"):
        glm.frontier_effects("y")
    w = bk.balance("treat ~ a + b", study, "kom")
    with pytest.raises(bk.BalanceError, match="bootstrap the point"):
        w.frontier_effects("y", se="bootstrap")
    with pytest.raises(bk.BalanceError, match="points="):
        w.frontier_effects("y", points=0)
