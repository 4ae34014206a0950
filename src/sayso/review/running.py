"""Serves a review on loopback, to whoever has the address with its key."""

import html
import secrets
import webbrowser

import uvicorn

from sayso.data.documents import write_text
from sayso.review.app import create_app
from sayso.review.session import Session
from sayso.server.access import Access
from sayso.server.connections import KEEP_ALIVE_SECONDS
from sayso.server.running import listen


class ReviewServer:
    """Making one takes the port. The key follows a `#`, so no request, log or `Referer` has it in an address.

    It is not kept in a cookie, which the browser would also send to every other port of this machine.
    """

    def __init__(self, session: Session, port: int = 0) -> None:
        self._session = session
        self._socket = listen("127.0.0.1", port, may_be_public=False)
        self.key = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.page_url = f"{self.url}/#key={self.key}"
        config = uvicorn.Config(
            create_app(session, Access([self.key], (), loopback_only=True)),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def open_in_browser(self) -> None:
        """By way of a private file, since other users of the machine can read a browser's command line."""
        page, url = self._session.folder / ".open.html", html.escape(self.page_url)
        write_text(page, f'<meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open the review</a>\n')
        webbrowser.open(page.resolve().as_uri())

    def run(self) -> None:
        """Serve until `stop`, or on the main thread until SIGTERM or SIGINT, which is then raised again."""
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True
