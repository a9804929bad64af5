"""Draw the figures of the README and the tutorial: `python docs/images/draw.py`."""

from pathlib import Path

import pandas as pd
from causaldata import cps_mixtape, nhefs, nsw_mixtape

import balancekit as bk

nsw = nsw_mixtape.load_pandas().data
data = pd.concat([nsw[nsw.treat == 1], cps_mixtape.load_pandas().data])
w = bk.balance(
    "treat ~ age + educ + black + hisp + marr + nodegree + re74 + re75", data, estimand="ATT"
)
w.plot.love().figure.savefig(Path(__file__).with_name("love.png"), dpi=100)

confounders = "sex + race + poly(age, 2) + education + smokeintensity + smokeyrs + exercise + wt71"
matched = bk.balance(f"qsmk ~ {confounders}", nhefs.load_pandas().data, "nearest", exact="sex")
matched.plot.matched().figure.savefig(Path(__file__).with_name("matched.png"), dpi=100)
