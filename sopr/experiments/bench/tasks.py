"""From a config's tables to tasks: a log, labelled policies, and test sets kept apart from them."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np

from sopr.errors import InputError
from sopr.experiments.bench.settings import TaskSettings
from sopr.experiments.held_out import Group, our_policies, split_zoo
from sopr.experiments.recipes import RECIPES, recorded_log, recorders
from sopr.files import atomic, cache_folder, digest
from sopr.method import Options
from sopr.policies.bound import bind
from sopr.policies.labels import Labels, read_labels, standard_error
from sopr.policies.load import load_policy, name_policies
from sopr.policies.network import NetworkPolicy
from sopr.zoo.label import label
from sopr.zoo.settings import LabelSettings
from sopr.zoo.simulator import Simulator


@dataclass(frozen=True, eq=False)
class Task:
    """What the methods are compared on. Tasks of one `group` are averaged together.

    Attributes:
        log: a file, a folder or a data set's name.
        given: how many of the `labelled` policies a method sees.
    """

    name: str
    group: str
    log: Path | str
    labelled: Group | None
    given: int | None
    tests: Mapping[str, Group]

    def labelled_for(self, seed: int) -> Group | None:
        """The labelled policies that a run with this seed sees."""
        if self.labelled is None or self.given is None:
            return self.labelled
        order = np.random.default_rng(seed).permutation(len(self.labelled.paths))
        return self.labelled[np.sort(order[: self.given])]


def policy_key(path: Path) -> str:
    """A key for all that a policy's file stands for."""
    if path.suffix.lower() != ".zip":
        return digest(path)
    # Its first layers may hold statistics that were read from another file.
    policy = load_policy(path)
    layers = policy.body[:2] if isinstance(policy, NetworkPolicy) else ()
    statistics = [t.numpy().tobytes() for x in layers if x.operation != "linear" for t in x.tensors]
    return digest(path, *statistics)


def _simulated(env: str, paths: list[Path], settings: LabelSettings, options: Options) -> Group:
    """The policies with their returns in `env`, which are kept in the cache."""
    exact = Options(0, options.gamma, options.horizon, "cpu")
    common = digest(env, settings, exact, version("mujoco"), version("gymnasium"))
    stored = {p: cache_folder() / "returns" / f"{digest(common, policy_key(p))}.npy" for p in paths}
    if waiting := [path for path in paths if not stored[path].exists()]:
        simulator = Simulator(env, options.horizon)
        results = label(simulator, bind(waiting, simulator.spaces()), settings, exact)
        for path, returns in zip(waiting, results, strict=True):
            with atomic(stored[path]) as scratch:
                np.save(scratch, returns)
    episodes = [np.load(stored[path]) for path in paths]
    errors = np.array([standard_error(each) for each in episodes])
    return Group(paths, Labels(np.array([each.mean() for each in episodes]), True, errors))


def _test_set(
    task: TaskSettings, name: str, config: Path, labelling: LabelSettings, options: Options
) -> Group | None:
    given = task.candidates[name]
    where = f"{config}, test set {name}"
    if task.env is not None and given in ("held-out", "offline", "validation"):
        _check_our_returns(config, options)
        return split_zoo(task.env)[1] if given == "held-out" else our_policies(task.env, str(given))
    found: list[Path] = []
    for pattern in [given] if isinstance(given, str) else given:
        exact = [pattern] * (config.parent / pattern).exists()
        if not (matches := exact or sorted(glob.glob(pattern, root_dir=config.parent))):  # noqa: PTH207
            if name in task.optional:
                return None
            raise InputError(f"{where}: expected candidates at {pattern}, found no such file.")
        found += [config.parent / match for match in matches]
    if len(found) == 1 and found[0].suffix.lower() in (".csv", ".tsv", ".txt"):
        return Group(*read_labels(found[0]))
    if task.env is None:
        raise InputError(f"{where}: expected a CSV of true returns, or an env to measure them in.")
    if len(paths := list(name_policies(found).values())) < 2:
        raise InputError(f"{where}: expected 2 or more candidates, found 1.")
    return _simulated(task.env, paths, labelling, options)


def _check_our_returns(config: Path, options: Options) -> None:
    if options.gamma != 1 or options.horizon is not None:
        raise InputError(
            f"{config}: expected no gamma or horizon, as our own policies' labels are whole "
            "undiscounted returns. Give labels and candidates that were measured with them."
        )


def _check_apart(config: Path, labelled: Group | None, tests: Mapping[str, Group]) -> None:
    """Only labelled policies record a log, so this also keeps test policies out of the logs."""
    known = {policy_key(path): path for path in labelled.paths} if labelled else {}
    for name, test in tests.items():
        for path in test.paths:
            if twin := known.get(policy_key(path)):
                raise InputError(
                    f"{config}, test set {name}: expected no labelled policy among the candidates, "
                    f"found {path}, which is {twin}."
                )


def _labelled(task: TaskSettings, config: Path, options: Options) -> Group | None:
    if task.labels is not None:
        return Group(*read_labels(config.parent / task.labels))
    if task.env is None:
        return None
    _check_our_returns(config, options)
    return split_zoo(task.env)[0]


def _log(
    task: TaskSettings, name: str, steps: int, labelled: Group | None, config: Path
) -> Path | str:
    if name.lower() not in RECIPES:
        return path if (path := config.parent / name).exists() or path.suffix else name
    if task.env is None or labelled is None:
        raise InputError(
            f"{config}: expected an env in which to record the log {name}, found none."
        )
    policies = recorders(name.lower(), labelled.paths, labelled.labels.values)
    return recorded_log(task.env, policies, steps)


def make_tasks(
    tables: Sequence[TaskSettings], config: Path, labelling: LabelSettings, options: Options
) -> Iterator[Task | str]:
    """Each task, and a note for each test set that is left out. Logs are recorded on the way."""
    for task in tables:
        labelled = _labelled(task, config, options)
        sets = {name: _test_set(task, name, config, labelling, options) for name in task.candidates}
        tests = {name: test for name, test in sets.items() if test is not None}
        for name in sets.keys() - tests.keys():
            yield f"Test set {name} of {task.env} is left out: its files are not on this machine."
        if not sets:
            raise InputError(f"{config}: expected candidates for each task, found none.")
        if max(task.labelled or [0]) > (known := len(labelled.paths) if labelled else 0):
            raise InputError(f"{config}: expected labelled to be at most {known}, found more.")
        _check_apart(config, labelled, tests)
        for name, steps, given in product(task.logs, task.steps, task.labelled or [None]):
            varied = [f"{steps:,} steps"] * (len(task.steps) > 1) + [f"{given} labels"] * bool(
                given
            )
            title = " ".join(filter(None, [task.env, name]))
            log = _log(task, name, steps, labelled, config)
            group = ", ".join(filter(None, [task.group, *varied]))
            yield Task(", ".join([title, *varied]), group, log, labelled, given, tests)
