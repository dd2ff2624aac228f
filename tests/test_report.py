"""The page in a real browser, and the CSV. Screenshots are left in the test's folder."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import sopr
from sopr.envs.tasks import chain

NAMES = [
    "<img src=x onerror=alert(1)>.npy",
    "=cmd|' calc'!A0.npy",
    "@{{ 7*7 }}" + "long" * 30 + ".npy",
]


@pytest.fixture
def decision(cli):
    """200 candidates, some with awkward names, ranked with five labels."""
    mdp, rng = chain(), np.random.default_rng(0)
    sopr.write_log(mdp.sample(np.full((5, 2), 0.5), 50, 10), "log.hdf5")
    names = [*NAMES, *(f"p{index}.npy" for index in range(202))]
    tables = rng.dirichlet([1, 1], (205, 5))
    for name, table in zip(names, tables, strict=True):
        np.save(name, table)
    rows = [f"{name},{mdp.value(t, 10)}" for name, t in zip(names[200:], tables[200:], strict=True)]
    Path("labels.csv").write_text("\n".join(["policy,return", *rows]))
    files = ["--data", "log.hdf5", "--labels", "labels.csv", "--report", "r.html", "--csv", "r.csv"]
    return cli.json("rank", *files, *names[:200])["results"][0]


def test_the_csv_has_the_numbers_and_no_formula(decision):
    rows = list(csv.DictReader(Path("r.csv").read_text("utf-8").splitlines()))
    assert [float(row["value"]) for row in rows] == [e["value"] for e in decision["ranking"]]
    assert {row["policy"] for row in rows} >= {NAMES[0], f"'{NAMES[1]}", f"'{NAMES[2]}"}
    assert list(rows[0])[:3] == ["method", "policy", "rank"] and "estimator_trust" in rows[0]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_reads_well_offline_in_light_and_dark_and_on_a_phone(decision):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for scheme, width, ink in (
            ("light", 1100, "rgb(0, 0, 0)"),
            ("dark", 360, "rgb(255, 255, 255)"),
        ):
            size = {"width": width, "height": 740}
            page, fetched = browser.new_page(color_scheme=scheme, viewport=size, offline=True), []
            page.on("request", lambda request, fetched=fetched: fetched.append(request.url[:5]))
            page.goto(Path("r.html").absolute().as_uri())
            page.screenshot(path=f"{scheme}.png", full_page=True)
            assert set(fetched) <= {"file:", "data:"}
            assert page.evaluate("getComputedStyle(document.body).color") == ink
            assert page.locator("p").first.inner_text() == decision["verdict"]
            assert page.locator("h2").all_inner_texts() == [
                "The candidates, by auto",
                "Where the methods agree",
                "How well held-out labels were predicted",
                "How well the log covers each candidate",
                "To repeat this",
            ]
            cells = page.locator(".ranking td[data-heading=policy]")
            assert cells.filter(visible=True).count() == 12
            page.locator(".ranking summary").click()
            assert cells.all_inner_texts() == [entry["policy"] for entry in decision["ranking"]]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("img").count() == 1 and not page.locator("script").count()
