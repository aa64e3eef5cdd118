import pytest

from support.browser import open_page
from support.server import Server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server, and a browser that is signed in to it."""
    from support.page import sign_in

    folder = tmp_path_factory.mktemp("site")
    with Server(folder) as server, open_page() as page:
        server.folder = folder
        page.goto(server.url)
        sign_in(page)
        page.locator("#list").wait_for()
        yield server, page


@pytest.fixture
def served(site):
    """That server. What a test leaves in its queue is cancelled."""
    server, _ = site
    yield server
    for row in reversed(server.http.get("/v1/sweeps").json()["sweeps"]):
        server.http.post(f"/v1/sweeps/{row['sweep']}/cancel")


@pytest.fixture
def page(site, served):
    """That browser, at an empty form."""
    _, page = site
    page.set_viewport_size({"width": 1100, "height": 800})
    page.goto(f"{served.url}/#new")
    page.reload()
    return page
