"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.harness import TOKENS, Api, expected_day, make_scored

DAY = "2025-08-04"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(program):
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """It fails a test whose page throws, or asks another host for anything."""
    context = browser.new_context(timezone_id="UTC")
    opened, problems = context.new_page(), []
    opened.on("pageerror", problems.append)
    opened.on(
        "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(sent)
    )
    opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield opened
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def outputs(running, api):
    made = make_scored(120, DAY, tenant="north")
    made[0] |= {"surprise": 1.0, "content": MARKUP, "reason": MARKUP, "agent_id": "<i>a/b</i>"}
    running.send(made, topic=running.topics.scored)
    api.wait_for(made, date=DAY, tenant="north")
    return made


def assert_shows(page, outputs, **query):
    day = expected_day(outputs, tenant="north", **{"date": DAY} | query)
    expect(page.locator("#total")).to_have_text(str(day["total_episodes"]))
    expect(page.locator("#selected")).to_have_text(str(day["surprising_episodes"]))
    expect(page.locator(".reason")).to_have_text([each["reason"] for each in day["top_surprises"]])
    expect(page.locator("#timeline b")).to_have_text(
        [str(each["count"]) for each in day["surprise_timeline"]]
    )
    return day


def test_it_shows_a_day_and_follows_its_filters(page, api, outputs):
    page.goto(f"{api.url}/?tenant=north&date={DAY}")
    best = assert_shows(page, outputs)["top_surprises"][1]
    shown = page.locator(".surprise").nth(1).locator(".meters dd").all_text_contents()
    assert list(map(float, shown)) == pytest.approx(list(best["breakdown"].values()), abs=0.0051)

    page.get_by_role("button", name="Show more").click()
    assert_shows(page, outputs, limit=100)
    page.get_by_label("Agent").fill("agent-1")
    page.get_by_label("Agent").press("Enter")
    assert_shows(page, outputs, agent_id="agent-1")
    page.get_by_label("Show").select_option("0.3")
    assert_shows(page, outputs, agent_id="agent-1", min_surprise=0.3)
    page.get_by_label("Next day").click()
    expect(page.locator("#empty")).to_contain_text("No episodes")
    page.go_back()
    assert_shows(page, outputs, agent_id="agent-1", min_surprise=0.3)

    page.get_by_label("Time zone").fill("Nowhere")
    page.get_by_label("Time zone").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("'Nowhere' is not a time zone")


def test_users_text_stays_text_and_fits_a_phone(page, api, outputs):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(f"{api.url}/?tenant=north&date={DAY}")
    page.get_by_role("button", name="<i>a/b</i>").click()
    expect(page.locator(".content")).to_have_text([MARKUP])
    assert page.locator("main img, main i, .story b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_with_a_token_it_signs_in_and_its_buttons_feed_the_trainer(page, running, guarded, outputs):
    page.goto(f"{Api(guarded).url}/?date={DAY}")
    for token in ("not-one-of-the-tokens", TOKENS["north"]):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_role("alert")).to_have_count(int(token != TOKENS["north"]))
    top = assert_shows(page, outputs)["top_surprises"]
    for rank, name in enumerate(["Routine", "Surprising"]):
        button = page.locator(".surprise").nth(rank).get_by_role("button", name=name)
        button.click()
        expect(button).to_have_attribute("aria-pressed", "true")
    labels = [each for each in running.read(running.topics.feedback, 2) if each["tenant"] == "north"]
    assert [(each["id"], each["agent_id"], each["surprising"]) for each in labels] == [
        (top[0]["id"], top[0]["agent_id"], False),
        (top[1]["id"], top[1]["agent_id"], True),
    ]
    page.reload()
    expect(page.locator("[aria-pressed=true]")).to_have_text(["Routine", "Surprising"])
    assert TOKENS["north"] not in page.url
    page.get_by_role("button", name="Forget token").click()
    expect(page.get_by_label("Token")).to_be_visible()
