"""A short example study: `python -m balancekit`."""

import balancekit as bk

data = bk.datasets.simulation_a()
w = bk.balance(data.attrs["formula"], data, method="svm")
columns = ["smd_before", "smd", "variance_ratio", "ks_before", "ks"]
print(w, w.balance_table()[columns].round(3) + 0.0, w.effect("y"), sep="\n\n")
print(f"\nThe data is simulated, and the true effect is {data.attrs['effect']}.")
