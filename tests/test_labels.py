from pathlib import Path

import numpy as np
import pytest

import sopr
from sopr.policies.labels import write_labels

CLEAN = "policy,return\nold/a.npy,10.5\nold/b.npy,-2\nold/c.npy,1500\n"


@pytest.fixture(autouse=True)
def policies(isolated):
    Path("job/old").mkdir(parents=True)
    for name in "abc":
        np.save(f"job/old/{name}.npy", np.eye(2))


def read(text):
    Path("job/labels.csv").write_bytes(text.encode())
    return sopr.read_labels("job/labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("10.5", "10,5"),
        CLEAN.replace(",", "\t").replace("policy", "Policy").replace("return", "RETURN"),
        "\ufeffOur deployments\n\n" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("/", "\\").replace(",", " , "),
        CLEAN.replace("1500", '"1,500.0"').replace("-", "−"),
        CLEAN.replace("return", "Mean return,comment"),
    ],
)
def test_labels_as_people_type_them(text):
    paths, labels = read(text)
    assert paths == [Path(f"job/old/{name}.npy") for name in "abc"]
    assert (labels.values.tolist(), labels.are_returns) == ([10.5, -2, 1500], True)


def test_rank_one_is_best_and_ties_are_allowed():
    _, labels = read("rank,policy\n1,old/a.npy\n2,old/b.npy\n2,old/c.npy\n")
    assert (labels.values.tolist(), labels.are_returns) == ([-1, -2, -2], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "old/../old/a.npy,3\n", "line 5: expected one label .* another on line 2"),
        (CLEAN.replace("c.npy", "d.npy"), "line 4: expected a policy at job/old/d.npy"),
        (CLEAN.replace("old/c.npy", "os:getcwd"), "line 4: expected a policy at"),
        (CLEAN.replace("-2", ""), "line 3: expected a value under return"),
        (CLEAN.replace("-2", "inf"), "line 3: expected a finite return"),
        (CLEAN.replace("return", "score"), "expected a header with policy, and return or rank"),
        (CLEAN.replace("10.5", "1500").replace("-2", "1500"), "all equal"),
        (CLEAN.replace(",", ";").replace("10.5", "1.200"), "line 2: .* may group thousands"),
        ("policy,return\n", "3 or more labelled policies, found 0"),
    ],
)
def test_bad_labels(text, message):
    with pytest.raises(sopr.InputError, match=f"^job/labels.csv.*{message}"):
        read(text)


def test_written_labels_read_back_and_a_name_is_never_a_formula():
    paths = [Path("job/=1+1.npy"), Path("job/old/a.npy"), Path("job/old/b.npy")]
    np.save(paths[0], np.eye(2))
    write_labels(Path("job/labels.csv"), paths, [np.array([1e-6, 3e-6]), np.ones(2), np.zeros(2)])
    assert Path("job/labels.csv").read_text().splitlines()[1].startswith("./=1+1.npy,")
    read_paths, labels = sopr.read_labels("job/labels.csv")
    assert read_paths == paths
    assert (labels.values[0], labels.stderr[0]) == pytest.approx((2e-6, 1e-6))
