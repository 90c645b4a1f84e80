"""The report in Chromium, with no network. Screenshots go to $SCREENSHOTS, if that is set."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import arrow_tfr as tfr
from pictures import MARKUP, pets


@pytest.fixture
def show(framework, require, tmp_path):
    api = framework("playwright") and framework("playwright.sync_api")
    require("frameworks", shutil.which("chromium"))
    with api.sync_playwright() as playwright:
        quiet = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, requests, errors = (
            browser.new_page(offline=True, viewport={"width": 1140, "height": 700}),
            [],
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))

        def show(name, profile, **options):
            profile.to_html(tmp_path / "report.html", **options)
            page.goto((tmp_path / "report.html").as_uri())
            page.screenshot(path=os.path.join(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png"))
            return page

        yield show
        assert ({url.partition(":")[0] for url in requests} - {"data"}, errors) == ({"file"}, [])


def clicks(path, seed, shift=0, nulls=0.02, cities=(0.5, 0.3, 0.2, 0)):
    random, n = np.random.default_rng(seed), 20_000
    table = {
        "user": random.integers(0, 2**40, n),
        "price": random.lognormal(3 + shift, 0.4, n).astype("f4"),
        "age": pa.array(random.normal(40, 12, n).clip(18, 90).astype(int), mask=random.random(n) < nulls),
        "city": random.choice(["Oslo", "Rome", "Lima", "Accra"], n, p=cities),
        "clicked": random.random(n) < 0.1,
        "views": random.poisson(3, n),
    }
    tfr.write_table(pa.table(table), path)
    return tfr.profile(path)


def test_a_table_and_its_drift(show, path):
    before = clicks(path, 0)
    assert show("table", before).locator("svg").count() == 4
    page = show("drift", clicks(path, 1, 0.6, 0.2, (0.3, 0.2, 0.2, 0.3)), baseline=before)
    assert page.locator("h2").all_text_contents()[:3] == page.locator(".drifted h2").all_text_contents()
    assert page.title() == "Drift in 3 of 6 columns"


def test_pictures_are_drawn(show, path):
    pets(path)
    page = show("images", tfr.profile(path))
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 6
    assert page.locator(".placeholder").count() == 2


def test_one_of_2000_columns_is_found_and_markup_does_not_run(show, path):
    tfr.write_table(pa.table({f"c{n}": range(200) for n in range(1999)} | {MARKUP: [MARKUP] * 200}), path)
    page = show("wide", tfr.profile(path))
    page.fill("input", "</SCRIPT>")
    assert page.locator("section:not([hidden]) h2").all_text_contents() == [MARKUP]
    assert page.title() == "Profile of 2,000 columns"
