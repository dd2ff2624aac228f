import json
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import sopr
from sopr import delimited
from tests.tasks import ROOT


def make_log(kind, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.array([4, 1, 6, 3, 6])
    ends = np.isin(np.arange(20), lengths.cumsum() - 1)
    seen = rng.integers(4, size=25) if kind == "tabular" else rng.normal(size=(25, 11))
    rows = np.arange(20) + np.arange(5).repeat(lengths)
    return sopr.Log.from_arrays(
        observations=seen[rows],
        actions=rng.normal(size=(20, 2)) if kind == "continuous" else np.arange(20) % 3,
        rewards=rng.normal(size=20),
        terminals=ends & (lengths.repeat(lengths) < 6),
        timeouts=ends,
        next_observations=seen[rows + 1],
        log_probs=-rng.random(20),
    )


def to_table(log):
    def vector(name, array):
        return (
            {name: array} if array.ndim == 1 else {f"{name}_{i}": x for i, x in enumerate(array.T)}
        )

    return pl.DataFrame(
        {"episode": np.arange(len(log.starts)).repeat(log.lengths), "step": log.times}
        | vector("obs", log.observations)
        | vector("action", log.actions)
        | {"reward": log.rewards, "terminal": log.terminals, "timeout": log.timeouts}
        | vector("next_obs", log.next_observations)
        | {"log_prob": log.log_probs}
    )


def write_minari(log, storage, split=False):
    def box(array):
        return gym.spaces.Box(-np.inf, np.inf, array.shape[1:])

    buffers = []
    for rows in np.split(np.arange(len(log)), log.starts[1:]):
        seen = np.concatenate([log.observations[rows], log.next_observations[rows[-1:]]])
        seen = seen[:, 0] if log.integer_states else seen
        buffers.append(
            EpisodeBuffer(
                observations={"a": seen[:, :4], "b": seen[:, 4:]} if split else seen,
                actions=log.actions[rows],
                rewards=list(log.rewards[rows]),
                terminations=list(log.terminals[rows]),
                truncations=list(log.timeouts[rows]),
                infos={"action_log_probs": np.append(0, log.log_probs[rows])[:, None]},
            )
        )
    space = gym.spaces.Discrete(4) if log.integer_states else box(log.observations)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            f"ours/{storage}-v0",
            buffers,
            observation_space=gym.spaces.Dict(a=box(seen[:, :4]), b=box(seen[:, 4:]))
            if split
            else space,
            action_space=gym.spaces.Discrete(3) if log.discrete else box(log.actions),
            data_format=storage,
        )
    return f"ours/{storage}-v0"


@pytest.mark.parametrize("kind", ["continuous", "discrete", "tabular"])
def test_one_log_in_every_format_is_the_same_log_and_ranks_the_same(kind):
    log = make_log(kind)
    sopr.write_log(log, "log.hdf5")
    np.savez("log.npz", **log.arrays())
    to_table(log).write_csv("log.csv")
    to_table(log).write_parquet("log.parquet")
    sources = ["log.hdf5", "log.npz", "log.csv", "log.parquet", log.arrays()]
    sources += [write_minari(log, storage) for storage in ("hdf5", "arrow", "parquet")]
    sources += ["minari/ours/hdf5-v0", "minari/ours/hdf5-v0/data"]
    candidates = [lambda s, k=k: np.full((len(s), 1 if log.discrete else 2), k) for k in (0, 1)]
    expected = sopr.rank(log, candidates, "wpdis")
    for source in sources:
        assert sopr.read_log(source) == log, source
        assert sopr.rank(source, candidates, "wpdis") == expected


def test_minari_dictionary_observations_are_joined():
    log = make_log("continuous")
    assert sopr.read_log(write_minari(log, "hdf5", split=True)) == log


def test_minari_never_builds_the_environment_that_a_file_names(cli):
    write_minari(make_log("continuous"), "hdf5")
    Path("trap.py").write_text("open('ran', 'w')")
    path = Path("minari/ours/hdf5-v0/data/metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["observation_space"]
    metadata["env_spec"] = gym.envs.registration.EnvSpec("Trap-v0", "trap:Env").to_json()
    path.write_text(json.dumps(metadata))
    assert "observation_space" in cli.error("inspect", "ours/hdf5-v0")
    assert not Path("ran").exists()
    assert "minari download ours/absent-v0" in cli.error("inspect", "ours/absent-v0")


@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_both_d3rlpy_layouts(kind):
    expected = np.load(ROOT / "tests/data/d3rlpy/expected.npz")
    arrays = {key: expected[f"{kind}_{key}"] for key in ("observations", "actions", "rewards")}
    arrays["terminals"] = np.isin(np.arange(30), [6, 29]).astype(np.float32)
    with h5py.File("first.h5", "w") as file:
        file.update(arrays | {"discrete_action": kind == "discrete", "version": "1.0"})
        file["episode_terminals"] = np.isin(np.arange(30), [6, 19, 29]).astype(np.float32)
    log = sopr.Log.from_arrays(**arrays, timeouts=np.arange(30) == 19)
    assert sopr.read_log(ROOT / f"tests/data/d3rlpy/{kind}.h5") == sopr.read_log("first.h5") == log
    assert (log.discrete, log.lengths.tolist()) == (kind == "discrete", [7, 13, 10])


def test_qlearning_dataset_episodes_end_where_observations_jump():
    log = make_log("continuous")
    kept = {k: v[~log.timeouts] for k, v in log.arrays().items() if k != "timeouts"}
    read = sopr.read_log(kept)
    assert read.lengths.tolist() == [4, 1, 5, 3, 5]
    assert read.terminals.sum() == 3


def test_a_timeout_is_not_a_terminal_and_episodes_are_never_paired():
    log = sopr.Log.from_arrays(
        [0.5, 1.5, 2.5, 3.5, 4.5], [0] * 5, [1] * 5, [0, 0, 0, 1, 0], [0, 1, 0, 1, 0]
    )
    assert log.timeouts.tolist() == [False, True, False, False, True]
    assert log.continues.tolist() == [True, False, True, False, False]
    assert log.following(np.array([0, 2])).tolist() == [[1.5], [3.5]]
    assert log.returns(0.5).tolist() == [1.5, 1.5, 1]


@given(st.integers(0, 1000), st.sampled_from([64, 2**24]))
def test_rows_in_any_order_and_any_block_size(monkeypatch, seed, block):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block)
    log = make_log("discrete", seed)
    table = to_table(log).with_columns(
        pl.format("run {}", "episode").alias("episode"), note=pl.lit('a,\n"b"')
    )
    firsts, rest = table.filter(step=0), table.filter(pl.col("step") > 0)
    pl.concat([firsts, rest.sample(fraction=1, shuffle=True, seed=seed)]).write_csv("log.csv")
    assert sopr.read_log("log.csv") == log


def test_other_names_are_mapped_and_lists_are_vectors(cli):
    log = make_log("continuous")
    table = to_table(log)
    renamed = table.rename(
        {"episode": "User ID", "reward": "payout", "action_0": "x", "action_1": "y"}
    )
    renamed.write_csv("log.csv")
    assert sopr.read_log("log.csv", episode="user id", reward="payout", action=["x", "y"]) == log
    assert "log.episode" in cli.error("inspect", "log.csv")
    settings = [
        "--set",
        "log.episode=User ID",
        "--set",
        "log.reward=payout",
        "--set",
        'log.action=["x"]',
    ]
    assert cli.json("inspect", "log.csv", *settings)["action_size"] == 1
    table.with_columns(obs=pl.concat_list("^obs_.*$")).drop("^obs_.*$").write_parquet("log.parquet")
    assert sopr.read_log("log.parquet") == log


CLEAN = "episode,obs_0,action,reward,terminal\na,0.5,1,1234.5,0\na,-1.25,0,2,1\nb,3.0,1,-1,0\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.upper(),
        CLEAN.replace("obs_0", "Obs 0"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n") + ",,,,\n",
        'Export of "episode, reward"\n\n' + CLEAN,
        CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
    ],
)
def test_a_table_as_people_save_it(text):
    Path("log.csv").write_bytes(text.encode())
    expected = sopr.Log.from_arrays([0.5, -1.25, 3], [1, 0, 1], [1234.5, 2, -1], [0, 1, 0])
    assert sopr.read_log("log.csv") == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1234.5", "lots", "line 2: expected a number under reward, found 'lots'"),
        ("1234.5", '"1,234"', "line 2: .* may group thousands"),
        ("-1.25", "", "line 3: expected a value under obs_0"),
        ("-1.25", "nan", "finite observations"),
        ("-1.25", "-1,25", "expected 5 cells"),
        ("2,1\n", "2,maybe\n", "line 3: expected true or false"),
        ("1234.5,0", "1234.5,1", "episode a: expected terminal to be true on its last step only"),
        ("terminal", "Reward", "one column called reward"),
        ("terminal", "obs_2", "without gaps"),
        ("1,-1,0\n", "1", "line 4: expected a value under reward"),
        ("1,-1,0\n", "1,-1", "line 4: expected a value under terminal"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous(old, new, message):
    Path("log.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(sopr.InputError, match=f"^log.csv.*{message}"):
        sopr.read_log("log.csv")


@pytest.mark.parametrize(("steps", "message"), [([0, 1, 1], "a repeat"), ([0, 1, 3], "a gap")])
def test_steps_that_do_not_follow_each_other(steps, message):
    pl.DataFrame({"episode": 0, "step": steps, "obs": 0.5, "action": 0, "reward": 1}).write_csv(
        "log.csv"
    )
    with pytest.raises(sopr.InputError, match=message):
        sopr.read_log("log.csv")


def test_without_flags_only_the_longest_episodes_count_as_cut():
    pl.DataFrame({"episode": [1, 1, 2, 3, 3], "obs": 0.5, "action": 0, "reward": 1}).write_csv(
        "log.csv"
    )
    log = sopr.read_log("log.csv")
    assert (np.flatnonzero(log.terminals).tolist(), np.flatnonzero(log.timeouts).tolist()) == (
        [2],
        [1, 4],
    )


@pytest.fixture
def server(monkeypatch):
    """A loopback stand-in for D4RL's host. It sends `body`, and claims `length` bytes."""

    class Handler(BaseHTTPRequestHandler):
        body, length, paths = b"", None, []

        def do_GET(self):
            self.paths.append(self.path)
            self.send_response(200)
            if self.length:
                self.send_header("Content-Length", str(self.length))
            self.end_headers()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        monkeypatch.setenv("SOPR_D4RL_URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield Handler
        running.shutdown()


def test_a_d4rl_name_downloads_once_and_a_broken_download_is_never_kept(server, cli):
    log = make_log("continuous")
    sopr.write_log(log, "log.hdf5")
    whole = Path("log.hdf5").read_bytes()
    for server.body, server.length in (
        (whole[:-9], len(whole)),
        (whole[:-9], None),
        (b"<html>", 6),
    ):
        assert "hopper_medium_replay-v2.hdf5" in cli.error("inspect", "hopper-medium-replay-v2")
        assert not list(Path("cache/d4rl").iterdir())
    server.body, server.length = whole, len(whole)
    assert (
        sopr.read_log("hopper-medium-replay-v2") == sopr.read_log("hopper-medium-replay-v2") == log
    )
    assert server.paths == ["/hopper_medium_replay-v2.hdf5"] * 4
