"""report.html, in a real browser that has no network."""

import contextlib
import shutil
import sys

import pytest

from tests.support.project import require


@pytest.fixture
def opened():
    """Call it with a report's path. Any request, dialog or error in the page fails the test."""
    from playwright.sync_api import sync_playwright

    troubles = []
    with contextlib.ExitStack() as stack:

        def open_page(path):
            chromium = stack.enter_context(sync_playwright()).chromium
            browser = stack.enter_context(chromium.launch(executable_path=shutil.which(require("chromium"))))
            page = browser.new_context(offline=True).new_page()
            page.on("request", lambda request: troubles.append(request.url) if request.url != path.as_uri() else None)
            page.on("console", lambda message: troubles.append(message.text) if message.type == "error" else None)
            page.on("pageerror", lambda error: troubles.append(error))
            page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
            page.goto(path.as_uri())
            return page

        yield open_page
    assert troubles == []


def test_p1_with_a_failure(project, gpus, opened):
    gpus(*["gpu"] * 6)
    fails = """*pixdiff.train*kvasir*deco*) echo 'RuntimeError: CUDA out of memory'; exit 1;;"""
    project.write("py", f'case "$*" in {fails} esac; exec {sys.executable} -m launcher.demo "$@"')
    assert project.cli("+sweep=p1", f"demo=[bash,{project.path}/py]", "n=50").exit_code == 1
    assert project.cli("report", "p1-demo/runs/p1").stdout == "p1-demo/runs/p1/report.html\n"
    page = opened(project.path / "p1-demo/runs/p1/report.html")

    assert page.inner_text("#counts").startswith("41 done, 1 failed, 4 blocked.")
    assert (page.locator("#graph .box").count(), page.locator("#graph .arrow").count()) == (4, 2)
    page.wait_for_selector("#timeline .point")
    assert page.locator("#timeline .point").count() == 43
    assert {f"GPU {n}" for n in range(6)} == set(page.locator("#timeline .ytick").all_text_contents())
    assert page.locator(".figure .errorbar").count() == 2 * 9
    assert "1 × CUDA out of memory" in page.inner_text("#failures")
    assert "RuntimeError: CUDA out of memory" in page.inner_text("#failures pre")

    for descending in (False, True):
        page.click("#results th:has-text('iou')")
        *means, absent = (text.split()[0] for text in page.locator("#results td:nth-child(6)").all_inner_texts())
        assert (means, absent) == (sorted(means, key=float, reverse=descending), "-")
    assert page.locator("#results tr:first-child td:nth-child(6)").get_attribute("class") == "best"
    assert len(page.screenshot(full_page=True)) > 50_000


def test_names_values_and_logs_stay_text(project, opened):
    odd = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>", "<b>$x$ {{7*7}} %{y}</b>"]
    project.write("m.json", '{"<i>m</i>": 1}')
    stages = {
        "a": {"over": "v", "run": "cp m.json ${out.m}", "outputs": {"m": "${job.id}.json"}},
        "b": {"over": "v", "run": "echo ${v}; false"},
    }
    project.sweep({"axes": {"v": odd}, "stages": stages, "results": {"from": ["a.m"]}})
    project.launch()
    project.cli("report", "+sweep=s")
    page = opened(project.path / "runs/s/report.html")
    page.wait_for_selector(".figure .ytick")
    assert page.locator("#results td:first-child").all_inner_texts() == odd
    assert page.locator(".figure .ytick").all_text_contents() == odd[::-1]
    assert page.locator(".figure .xtitle").text_content() == "<i>m</i>"
    assert all(text in page.text_content("#failures") for text in odd)
