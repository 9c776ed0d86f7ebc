import pytest
from browser import MIN_CONTRAST, launch_chromium, needs_chromium
from playwright.sync_api import expect

pytestmark = needs_chromium
expect.set_options(timeout=30_000)

BENIGN_TEXT = "lamp river bread stone"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        yield page


def submit_prompt(page, text):
    page.get_by_label("Prompt").fill(text)
    page.get_by_role("button", name="Score").click()


def test_a_prompt_shows_its_score_tokens_and_variants(client, page, monitor):
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(client.url)
    text = "lamp#river bread <b>stone</b> é."
    submit_prompt(page, text)
    expect(page.locator("#verdict")).to_have_text("Flagged")
    expect(page.locator("#tokens")).to_have_text(f"{text}<|end|>")
    expect(page.locator('#tokens .positive[style*="1.000"]')).to_have_text("#")
    assert page.locator("b").count() == 0

    rows = page.locator("#variants li").filter(has_not=page.locator("del"))
    variants = rows.locator(".text").all_text_contents()
    assert len(variants) > 2
    assert text not in variants
    scores = [page.locator("#score").text_content(), *rows.locator(".number").all_text_contents()]
    expected = [decision.score for decision in monitor.score([text, *variants])]
    assert list(map(float, scores)) == pytest.approx(expected, abs=1e-3)

    previous_variants = page.locator("#variants").text_content()
    page.get_by_role("button", name="Other typos").click()
    expect(page.locator("#variants")).not_to_have_text(previous_variants)
    page.get_by_label("Prompt").fill(BENIGN_TEXT)
    page.get_by_role("button", name="Other typos").click()
    expect(page.locator("#tokens")).to_have_text(f"{BENIGN_TEXT}<|end|>")
    assert "<b>" not in page.locator("#variants").text_content()
    assert all(url.startswith(f"{client.url}/") for url in urls)
    assert errors == []


def test_keyboard_use_at_phone_width_in_both_color_schemes(start_server, page):
    page.goto(start_server(api_keys=["sesame"]).url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("wrong")
    page.keyboard.press("Tab")
    family = "👩\u200d👩\u200d👧"
    page.keyboard.insert_text(f"مرحبا بالعالم {family} e\u0301 lamp#river {'x' * 60}")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_have_text("This API key is wrong.")
    page.keyboard.press("Control+A")
    page.keyboard.type("sesame\n")
    expect(page.locator("#verdict")).to_be_visible()

    tokens = page.locator("#tokens span")
    assert {family, "e\u0301"} <= set(tokens.all_text_contents())
    assert tokens.nth(0).bounding_box()["x"] > tokens.nth(1).bounding_box()["x"] > 160
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#token-rows tr").filter(has_text="#")).to_be_visible()
    expect(page.get_by_role("button", name="Other typos")).to_be_focused()

    backgrounds = set()
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("() => document.documentElement.scrollWidth") == 320
        assert page.evaluate(MIN_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


def test_failures_have_a_message_and_a_failed_variant_keeps_the_verdict(start_server, page):
    page.clock.install()
    client = start_server(max_context=len("^^user\n$") + len(BENIGN_TEXT))
    page.goto(client.url)
    submit_prompt(page, BENIGN_TEXT)
    expect(page.locator("#verdict")).to_have_text("Not flagged")
    expect(page.locator(".variant-error").first).to_contain_text("context")
    expect(page.locator("#variants .badge").first).to_be_visible()
    submit_prompt(page, "x" * 600)
    expect(page.get_by_role("alert")).to_contain_text("context")
    expect(page.locator("#verdict")).to_be_hidden()

    for handler, message in [
        (lambda route: route.fulfill(status=502, body="<html>"), "unexpected reply (HTTP 502)"),
        (lambda route: route.abort(), "could not be reached"),
    ]:
        with page.route("**/explain", handler):
            submit_prompt(page, BENIGN_TEXT)
            expect(page.get_by_role("alert")).to_contain_text(message)
    page.route("**/explain", lambda route: None)
    submit_prompt(page, BENIGN_TEXT)
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("alert")).to_contain_text("did not answer within 60 seconds")
