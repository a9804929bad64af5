"""Every bundled method, at its defaults, passes the kit that other authors are given."""

import balancekit as bk
from balancekit.testing import conformance

BUNDLED = bk.methods().query("package == 'balancekit'")

test_conformance = conformance(*BUNDLED.index[BUNDLED["error"].isna()])


def test_every_bundled_plugin_loads():
    assert BUNDLED["error"].dropna().to_dict() == {}
