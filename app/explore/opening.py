"""The verb `explore`: its options, and starting and stopping the explorer."""

import atexit
import html
import importlib.util
import tempfile
import threading
import webbrowser
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from lexiscope.explore.server import Server
from lexiscope.explore.site import Site
from lexiscope.jobs.images.previews import PictureSource
from lexiscope.jobs.models.query_text import text_vector
from lexiscope.queries.overview import Overview, OverviewOptions
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Option
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

running = ExitStack()  # closing it stops the explorer
atexit.register(running.close)


@dataclass(frozen=True, kw_only=True)
class ExploreOptions(OverviewOptions):
    port: Annotated[
        int | None,
        Option("The port on this computer. By default it is a free one.", minimum=1, maximum=65535),
    ] = None
    browser: Annotated[
        bool, Option("Open the page in your browser.", flag="--browser/--no-browser")
    ] = True


def explore(snapshot: Snapshot, options: ExploreOptions, reporter: Reporter) -> pa.Table:
    """Open a local page with a dataset's pictures, a map of them, and linked filters.

    It needs the extra `explore`. The command runs until you press Ctrl-C. In Python the call
    returns at once, and the page works until Python ends or you call it again.

    Returns
    -------
    url, images
        There is one row. The address holds a secret; whoever has it can see the images.

    Examples
    --------
    >>> store.explore("chest", descriptors="hazy", browser=False)["url"][0].as_py()[:17]
    'http://127.0.0.1:'
    """
    viewer = _viewer_files()
    running.close()
    with ExitStack() as started:
        server = started.enter_context(Server(options.port or 0))
        overview = Overview(snapshot, options, reporter, text_vector)
        images, ids = overview.images, overview.table["image_id"]
        pictures = PictureSource(snapshot, images.model, images.name, ids)
        started.callback(pictures.close)
        server.site = Site(overview, pictures, viewer)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        started.callback(server.shutdown)
        if options.browser:
            _show(server.url, Path(started.enter_context(tempfile.TemporaryDirectory())))
        running.push(started.pop_all())
    return pa.table({"url": [server.url], "images": [len(ids)]})


def _viewer_files() -> Path:
    """Only its page is used. Its own server is open to every user of the machine."""
    spec = importlib.util.find_spec("embedding_atlas")
    if not (spec and spec.origin):
        raise LexiscopeError(
            "the explorer is not installed; in Lexiscope's folder: pip install '.[explore]'"
        )
    return Path(spec.origin).with_name("static")


def _show(url: str, private_folder: Path) -> None:
    """The browser gets a file that leads to the page, as every user can read a command line."""
    page = private_folder / "explorer.html"
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
    # Some browsers do not return until they are closed.
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
