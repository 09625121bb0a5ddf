import pytest
from playwright.sync_api import expect

import outpost
from outpost import Cron, Schedule
from tests.support.waiting import eventually
from tests.web.browser import PATIENT, shows, signed_in
from tests.web.conftest import MARKUP


@pytest.fixture
def page(site):
    with signed_in(site.port) as page:
        yield page


def test_an_operator_finds_runs_disables_and_retries_a_schedule(site, page):
    page.keyboard.press("/")
    page.keyboard.type("clos")
    expect(page.locator(".schedules tbody tr")).to_have_count(1, **PATIENT)
    expect(page.locator("#search")).to_be_focused()
    shows(page, ".schedules", MARKUP)
    page.click(".schedules .name")
    shows(page, ".description", MARKUP)
    shows(page, "#definition", "<script>")

    page.click("#run")
    shows(page, "#attention", f"the gateway is down {MARKUP}")
    page.click("#disable")
    shows(page, "h1", "disabled")

    page.click("#attention a")
    shows(page, "#task-2 .traceback", "in charge")
    shows(page, "#task-2 .traceback", MARKUP)
    page.click(".node.finished")
    expect(page.locator("#task-1 pre")).to_be_visible()
    shows(page, "#task-1 pre", "<script>")
    site.project.write("mended")
    page.click("#retry")
    shows(page, "h1", "success")
    expect(page.locator("#task-1 pre")).to_be_visible()
    assert len(site.project.marks()) == 1, "the finished task ran again"

    page.click("#sign-out")
    page.wait_for_url("/sign-in")
    page.goto("/jobs")
    assert "/sign-in" in page.url


def test_a_backfill_is_previewed_before_it_is_published(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/schedules/echo")
    page.click("#open-backfill")
    page.fill("[name=from]", "2020-01-01")
    page.fill("[name=to]", "2022-01-01")
    expect(page.locator("[name=publish]")).to_be_disabled()
    page.keyboard.press("Enter")
    shows(page, "output", "2 slots to publish")
    page.click("[name=publish]")
    expect(page.locator(".entries .badge.success")).to_have_count(2, **PATIENT)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_backfill_repeats_forgotten_slots_only_when_told_to(site, page):
    with outpost.connect(site.url) as queue:
        queue.schedules.put(Schedule("brief", Cron("0 0 1 7 *"), "echo", keep=1))
        queue.backfill("brief", "2020-01-01", "2021-12-31")
        eventually(lambda: [each.ended for each in queue.history("brief")] == [True])
        for key in queue.store.call("KEYS", "*schedule:brief:*"):  # as when the jobs expire
            queue.store.call("DEL", key)

    page.goto("/schedules/brief")
    page.click("#open-backfill")
    page.fill("[name=from]", "2020-01-01")
    page.fill("[name=to]", "2021-12-31")
    page.click("[name=preview]")
    shows(page, "output", "Also left out: 1 slot that may have run")
    expect(page.locator("[name=publish]")).to_be_disabled()
    page.check("[name=forgotten]")
    page.click("[name=preview]")
    shows(page, "output", "1 slot to publish")
