"""`sopr collect`, `sopr label` and `sopr record`: the commands that need a simulator."""

from pathlib import Path

from sopr.cli.flags import Flags, Json, Ray, chosen, show
from sopr.files import check_output


def collect(
    *,
    env: str,
    out: Path,
    steps: int | None = None,
    snapshots: int | None = None,
    until: float | None = None,
    episodes: int | None = None,
    ray: Ray = None,
    json: Json = False,
    flags: Flags = Flags(),
) -> None:
    """Train SAC, and keep a zoo of labelled snapshots. Run it again to resume.

    Example: sopr collect --env Pendulum-v1 --steps 40000 --snapshots 20 --out zoo

    Parameters
    ----------
    env
        A Gymnasium id with continuous actions.
    out
        The zoo's folder.
    steps
        Environment steps, at most (default 1,000,000).
    snapshots
        Snapshots to keep (default 50).
    until
        Stop once training episodes reach this mean return.
    episodes
        Episodes for each label, at most (default 100).
    """
    config = flags.settings(
        collect=chosen(steps=steps, snapshots=snapshots, until=until),
        label=chosen(episodes=episodes),
    )

    from sopr.cluster import cluster
    from sopr.selection.methods import split_config
    from sopr.settings import parse
    from sopr.zoo.collect import collect as run
    from sopr.zoo.settings import TABLES, CollectSettings, LabelSettings

    options, tables = split_config(config, TABLES)
    settings = parse(CollectSettings, tables["collect"]), parse(LabelSettings, tables["label"])
    with cluster(ray):
        labels = run(env, out, *settings, options)
    _show_labels(labels, json)


def label(
    *policies: str,
    env: str,
    out: Path,
    episodes: int | None = None,
    ray: Ray = None,
    json: Json = False,
    flags: Flags = Flags(),
) -> None:
    """Measure policies' returns in a simulator, and write them as labels.

    Example: sopr label --env Hopper-v5 --out labels.csv policies/

    Parameters
    ----------
    policies
        Policy files, folders of them, or package.module:name.
    env
        A Gymnasium id.
    out
        The CSV to write.
    episodes
        Episodes for each policy. By default up to 100, fewer once the mean is within 1%.
    """
    config = flags.settings(
        label={} if episodes is None else {"episodes": episodes, "precision": 0}
    )

    from sopr.cluster import cluster
    from sopr.policies.bound import bind
    from sopr.policies.labels import write_labels
    from sopr.selection.methods import split_config
    from sopr.settings import parse
    from sopr.zoo.label import label as run
    from sopr.zoo.settings import TABLES, LabelSettings
    from sopr.zoo.simulator import Simulator

    options, tables = split_config(config, TABLES)
    simulator = Simulator(env, options.horizon)
    bound = bind(policies, simulator.spaces())
    names = [policy.name for policy in bound]
    check_output(out, [*names, flags.config])
    with cluster(ray):
        returns = list(run(simulator, bound, parse(LabelSettings, tables["label"]), options))
    write_labels(out, names, returns)
    _show_labels(out, json)


def _show_labels(path: Path, as_json: bool) -> None:
    import polars as pl

    from sopr.report.terminal import table_text
    from sopr.report.text import number, short_names

    table = pl.read_csv(path, schema_overrides={"policy": pl.String}, glob=False)
    columns = {"policy": short_names(table["policy"].to_list())}
    columns |= {name: [number(value) for value in table[name]] for name in table.columns[1:]}
    data = {"out": str(path), "labels": table.to_dicts()}
    show(as_json, data, table_text(f"The labels are in {path}.", columns))


def record(
    *policies: str, env: str, steps: int, out: Path, json: Json = False, flags: Flags = Flags()
) -> None:
    """Record a log in D4RL's layout. Policies sample their actions where they can.

    Example: sopr record --env Hopper-v5 --steps 100000 --out log.hdf5 policies/

    Parameters
    ----------
    policies
        Policy files, folders of them, or package.module:name.
    env
        A Gymnasium id.
    steps
        Steps in all, shared evenly among the policies.
    out
        The .hdf5 to write.
    """
    config = flags.settings()

    from sopr.logs.hdf5 import check_log_name, write_log
    from sopr.policies.bound import bind
    from sopr.report.terminal import facts_text
    from sopr.selection.methods import split_config
    from sopr.zoo.record import record as run
    from sopr.zoo.settings import TABLES
    from sopr.zoo.simulator import Simulator

    options, _ = split_config(config, TABLES)
    check_log_name(out)
    check_output(out)
    simulator = Simulator(env, options.horizon)
    log = run(simulator, bind(policies, simulator.spaces()), steps, options.seed)
    write_log(log, out)
    facts = {"out": str(out), **log.facts(options.gamma)}
    show(json, facts, facts_text(facts))
