from balancekit.testing import conformance

test_conformance = conformance("gaussian")
