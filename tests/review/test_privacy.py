"""Other sites and other users of the machine can neither read a review nor change it."""

import stat
import sys
import webbrowser

import httpx2
import pytest

from sayso.review.running import ReviewServer
from tests.support.reviews import open_session, reviewing
from tests.support.servers import running
from tests.support.tickets import MONEY

READS = ["ask", "teach", "check", "finish", "output"]
ACTIONS = ["questions", "columns", "label", "undo", "skipped", "rewording", "goal", "start", "stop", "retry"]


@pytest.mark.parametrize("authorization", ["", "Bearer ", "Bearer another-key"])
def test_nothing_answers_without_the_key(inbox, authorization):
    with reviewing(inbox, {"money": MONEY}) as person:
        person.http.headers.update({"Authorization": authorization, "Origin": "https://another.example"})
        responses = [
            *(person.http.get(f"/api/{name}") for name in READS),
            *(person.http.post(f"/api/teach/{name}", content=b"not even JSON") for name in ACTIONS),
            person.http.options("/api/teach/label", headers={"Access-Control-Request-Method": "POST"}),
        ]
        assert {response.status_code for response in responses} == {401}
        assert not any("access-control-allow-origin" in response.headers for response in responses)


def test_the_page_holds_nothing_and_is_neither_framed_nor_fed_from_outside(inbox):
    with reviewing(inbox, {"money": MONEY}) as person:
        page = person.http.get("/")
        assert "inbox" not in page.text
        policy = page.headers["content-security-policy"]
        assert ("default-src 'self'" in policy, "frame-ancestors 'none'" in policy) == (True, True)
        assert person.http.get("/api/ask").headers["cache-control"] == "no-store"


def test_it_listens_on_loopback_and_keeps_its_key_off_the_browsers_command_line(inbox, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    with open_session(inbox) as session, running(server := ReviewServer(session)):
        assert server.url.startswith("http://127.0.0.1:")
        with httpx2.Client(base_url=server.url, trust_env=False, timeout=120) as http:
            assert http.get("/api/ask").status_code == 401
            assert http.get("/api/ask", headers={"Authorization": f"Bearer {server.key}"}).status_code == 200
        server.open_in_browser()
    assert opened == [(session.folder / ".open.html").as_uri()]
    assert server.page_url in (session.folder / ".open.html").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_only_its_owner_can_open_the_folder(inbox, tmp_path):
    (folder := tmp_path / "made before").mkdir(mode=0o755)
    with open_session(inbox, folder=folder):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
