"""What a saved file says of the study, and reading the user's data again by that description."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from balancekit.data.margins import Margins
from balancekit.data.moments import Moments
from balancekit.data.study import Study
from balancekit.design import Caller, arguments_of, read_again, scheduled_variables, variables_of
from balancekit.design.frames import snapshot
from balancekit.storage.fingerprints import fingerprint, require_same
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.support.messages import joined, listing

# Besides its ufuncs, the functions of numpy that a saved formula may call. None has a side effect.
_NUMPY_FUNCTIONS = ("where", "clip", "round")
# A term is the same if its means agree to this share of its size.
_SAME_TERM = 1e-6


def describe_study(study: Study, by: str | None, weights: Floats) -> dict[str, Any]:
    """No row of the data is in it. A target's published means are."""
    arms, target = study.arms, study.population.outside
    # The columns that the data and a target both have.
    shared = study.design.variables | {name for name in (by, study.sample_weight_name) if name}
    roles = [variables_of(study, role) for role in (arms.name, *study.outcomes)]
    means = None
    margins = study.population.margins
    if target and target.is_means and not margins:
        means = target.frame[[name for name in target.frame if str(name) in shared]]
    return {
        "arguments": arguments_of(study),
        "constants": study.borrowed.constants,
        "functions": {name: _numpy_name(own) for name, own in study.borrowed.functions.items()},
        "used": sorted(shared.union(*roles, scheduled_variables(study))),
        "data": fingerprint(study.frame),
        "target": fingerprint(target.frame, shared) if target and not margins else None,
        "margins": vars(margins) if margins else None,
        "published_means": means,
        "arms": _arms(study),
        "terms": _term_means(study, weights),
    }


def checked_frames(saved: Mapping[str, Any], data: Any, target: Any) -> tuple[Any, Any]:
    """The data and any target, once they are known to be those that were fitted."""
    frame = snapshot(data, "data=")
    require_same(saved["data"], frame, saved["used"], "data")
    if margins := saved.get("margins"):
        if target is not None and not (isinstance(target, Margins) and vars(target) == margins):
            raise BalanceError("This fit had other margins, which it holds. Leave target= out.")
        return frame, Margins(**margins)
    target = saved["published_means"] if target is None else snapshot(target, "target=")
    if saved["target"] is None and target is not None:
        raise BalanceError("This fit had no outside target. Leave target= out.")
    if saved["target"] is not None:
        if target is None:
            raise BalanceError(
                f"This fit was weighted toward a target of {saved['target']['rows']:,} rows, which "
                "a saved file does not hold. Pass them too: bk.load(path, data, target=target)."
            )
        require_same(saved["target"], target, saved["used"], "target")
    return frame, target


def reread(
    saved: Mapping[str, Any],
    by: str | None,
    data: Any,
    target: Any,
    functions: Mapping[str, Callable[..., Any] | None],
) -> Study:
    """The formula can call our own functions, numpy's pure ones and `functions`, and no other."""
    known = {
        name: functions.get(name) or _from_numpy(own) for name, own in saved["functions"].items()
    }
    if lacking := [name for name, function in known.items() if not callable(function)]:
        example = ", ".join(f'"{name}": {name}' for name in lacking)
        raise BalanceError(
            f"The formula calls your function {listing(lacking)}, and a saved file holds no code. "
            f"If you trust the file, pass it: bk.load(path, data, functions={{{example}}})."
        )
    caller = Caller({**saved["constants"], **known}, closed=True)
    return read_again(saved["arguments"], caller, data=data, by=by, target=target)


def require_same_arms(saved: Mapping[str, Any], study: Study) -> None:
    if (now := _arms(study)) != saved["arms"]:
        then, found = (joined(f"{k} ({n:,} rows)" for k, n in own) for own in (saved["arms"], now))
        raise BalanceError(
            f"The fit had the arms {then}, and the data is now read as {found}. Give the columns "
            "the types, and the order of levels, that they had."
        )


def require_same_terms(saved: Mapping[str, Any], study: Study, weights: Floats) -> None:
    """The same values can still give other terms: under another dtype, or a changed function."""
    now, then = _term_means(study, weights), saved["terms"]
    differing = [
        name
        for name in then | now
        if name not in now
        or name not in then
        or not np.allclose(now[name], then[name], rtol=0, atol=_SAME_TERM * then[name][0])
    ]
    if differing:
        raise BalanceError(
            f"The terms {listing(differing)} are not those that were fitted. Give the columns the "
            "types that they had, and check that your functions are unchanged."
        )


def _arms(study: Study) -> list[tuple[str, int]]:
    arms = study.arms
    return list(zip(map(str, arms.labels), map(len, arms.rows), strict=True))


def _term_means(study: Study, weights: Floats) -> dict[str, list[float]]:
    """For each row of the balance table: its root mean square, its mean and its weighted mean."""
    moments, found = Moments.of(study.design.matrix, np.array([np.ones(len(weights)), weights])), {}
    sizes, means = (
        np.sqrt(moments.spread[0] / len(weights) + moments.means[0] ** 2),
        moments.means.T,
    )
    for column, size, own in zip(study.design.columns, sizes.tolist(), means, strict=True):
        found[column.name] = [size, *own.tolist()]
        if column.complement is not None:
            found[column.complement] = [float(np.sqrt(1 - own[0])), *(1 - own).tolist()]
    return found


def _numpy_name(function: object) -> str | None:
    name = getattr(function, "__name__", None)
    return name if function is not None and _from_numpy(name) is function else None


def _from_numpy(name: str | None) -> Any:
    function = vars(np).get(name or "")
    return function if isinstance(function, np.ufunc) or name in _NUMPY_FUNCTIONS else None
