"""A session's map."""

import numpy as np
from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    button,
    press,
    visit,
)


def test_the_map_draws_the_servers_places_to_one_scale_in_every_round(page, digits):
    visit(
        page, collection="digits", view="session", session=digits.start_session(like="8", k=10).id
    )
    expect(page.locator(".point")).to_have_count(11)
    press(page, "r", "x")
    with page.expect_response("**/MapSession") as answered:
        press(page, "Enter")
    expect(page.locator(".point")).to_have_count(13)

    drawn = page.locator(".point").evaluate_all(
        """(points) => Object.fromEntries(points.map((point) => {
            const {x, y, width, height} = point.getBoundingClientRect();
            return [point.dataset.id, [point.dataset.kind, x + width / 2, y + height / 2]];
        }))"""
    )
    points = answered.value.json()["points"]
    kinds, xs, ys = zip(*(drawn[point["id"]] for point in points), strict=True)
    assert kinds == ("example", "relevant", "irrelevant", *["hit"] * 10)
    pixels = np.array(xs) + 1j * np.array(ys)
    places = np.array([point["x"] + 1j * point["y"] for point in points])
    seen, given = (abs(z - z[:, None]) for z in (pixels, places))
    assert seen.max() > 200
    np.testing.assert_allclose(seen, given * seen.max() / given.max(), atol=1)


def test_pictures_never_pile_up_and_zooming_in_shows_more(page, digits):
    session = digits.start_session(like="8", k=40)
    for _ in range(2):
        session.feedback(relevant=session.page.ids[:20], irrelevant=session.page.ids[20:])
    visit(page, session=session.id)
    expect(page.locator(".point")).to_have_count(121)

    def pictures():
        centres = np.array(
            page.locator(".point:not(.lit) img:visible").evaluate_all(
                """(found) => found.map((picture) => {
                    const {x, y, width, height} = picture.getBoundingClientRect();
                    return [x + width / 2, y + height / 2];
                })"""
            )
        )
        apart = abs(centres - centres[:, None]).max(axis=2)
        assert apart[np.triu_indices(len(centres), 1)].min() >= 24
        return len(centres)

    before = pictures()
    assert before > 10
    button(page, "Zoom in").click(click_count=3)
    expect(page.locator(".point.roomy").nth(before + 10)).to_be_attached()
    assert pictures() > before
