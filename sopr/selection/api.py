"""`sopr.train` and `sopr.rank`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from sopr.errors import InputError
from sopr.logs.read import LogLike, read_log
from sopr.method import Problem
from sopr.policies.bound import bind
from sopr.policies.labels import make_labels, read_labels
from sopr.policies.load import name_policies
from sopr.selection.methods import AUTO, find_method, method_name, split_config
from sopr.selection.ranker import Ranker, as_given
from sopr.selection.ranking import Ranking
from sopr.settings import merged, read_config


def train(
    log: LogLike,
    policies: Any = None,
    returns: Any = None,
    *,
    method: str | None = None,
    **settings: Any,
) -> Ranker:
    """Fit a ranker on a log and on policies whose `returns` are known.

    Args:
        log: a `Log`, or anything that `read_log` takes.
        policies: paths, functions, modules or models: a list, or a mapping from names.
        returns: one for each policy, in order or by name. Higher is better.
        method: `auto`, `sopr-t`, `sopr-mlp` or an estimator. Unset: the config's, or `auto`.
        settings: `ranks=` in place of returns (1 is best), or `labels=` a CSV in place of both;
            `stderr=` the returns' standard errors;
            `seed`, `gamma`, `horizon`, `device`; `config=` a TOML file; and any of its tables,
            such as `sopr={"steps": 400}`.
    """
    name = _default_method(settings) if method is None else method_name(method)
    return fit(name, pose(log, policies=policies, returns=returns, **settings))


@overload
def rank(log: LogLike, candidates: Any, method: str | None = None, **settings: Any) -> Ranking: ...
@overload
def rank(
    log: LogLike, candidates: Any, method: list[str] | tuple[str, ...], **settings: Any
) -> list[Ranking]: ...
def rank(
    log: LogLike, candidates: Any, method: str | Sequence[str] | None = None, **settings: Any
) -> Ranking | list[Ranking]:
    """Rank candidates from a log. A list of methods shares their work, and gives a list.

    `settings` are those of `train`, with `policies=` and `returns=` among them.
    """
    methods = [method] if isinstance(method, str) else method or []
    rankings = [ranking for _, ranking in fit_and_rank(log, candidates, methods, settings)]
    return rankings[0] if isinstance(method, str | None) else rankings


def _default_method(settings: Mapping[str, Any]) -> str:
    config = settings.get("config")
    stored = merged(read_config(None if config is None else Path(config)), settings)
    return method_name(str(stored.get("method", AUTO)))


def fit_and_rank(
    log: LogLike, candidates: Any, methods: Sequence[str], settings: Mapping[str, Any]
) -> list[tuple[Ranker, Ranking]]:
    """Each method's ranker and ranking. All input is checked before any is fitted."""
    names = list(dict.fromkeys(map(method_name, methods))) or [_default_method(settings)]
    named, given = as_given(candidates)
    problem = pose(log, **settings)
    bound = bind(named, problem.log.spaces)
    for name in names:
        _check_labels(name, problem)
    rankers = (fit(name, problem) for name in names)
    return [(ranker, ranker.rank_bound(bound, given)) for ranker in rankers]


def fit(name: str, problem: Problem) -> Ranker:
    """Fit the method called `name`."""
    _check_labels(name, problem)
    return Ranker(name, find_method(name).fit(problem), problem.log.spaces, problem.options)


def _check_labels(name: str, problem: Problem) -> None:
    if find_method(name).labels == "needed" and problem.labels is None:
        raise InputError(
            f"{name} learns from labelled policies, but none were given. "
            "Give labels, or choose an estimator such as fqe."
        )


def pose(
    source: LogLike,
    /,
    *,
    policies: Any = None,
    returns: Any = None,
    ranks: Any = None,
    stderr: Any = None,
    labels: str | Path | None = None,
    config: str | Path | None = None,
    **settings: Any,
) -> Problem:
    """Read and check everything that methods learn from."""
    stored = read_config(None if config is None else Path(config))
    options, tables = split_config(merged(stored, settings))
    known = None
    if labels is not None:
        if not all(each is None for each in (policies, returns, ranks, stderr)):
            raise InputError("expected either a CSV of labels or policies with theirs, found both.")
        policies, known = read_labels(labels)
    elif policies is not None:
        policies = name_policies(policies)
        known = make_labels(
            len(policies), *(_in_order(x, policies) for x in (returns, ranks, stderr))
        )
    elif returns is not None or ranks is not None:
        raise InputError("expected the policies that the labels belong to, found none.")
    log = read_log(source, **tables.pop("log", {}))
    return Problem(log, options, tables, () if known is None else bind(policies, log.spaces), known)


def _in_order(values: Any, policies: Mapping[str, Any]) -> Any:
    if not isinstance(values, Mapping):
        return values
    by_name = {str(name): value for name, value in values.items()}
    if odd := sorted(by_name.keys() ^ policies.keys()):
        raise InputError(f"expected one label for each policy's name, found {odd[0]} unmatched.")
    return [by_name[name] for name in policies]
