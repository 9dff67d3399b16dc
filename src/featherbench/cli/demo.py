"""The ``demo`` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from featherbench.core.errors import FeatherbenchError, printable

Port = Annotated[
    int | None,
    typer.Option(
        "--port", metavar="PORT", min=1, max=65535, help="By default, a free one is picked."
    ),
]
NoBrowser = Annotated[
    bool, typer.Option("--no-browser", help="Print the page's address, and open no browser.")
]


def demo_command(
    bundle: Annotated[Path, typer.Argument(help="An ONNX bundle from `featherbench export`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the page here as static files, and exit."),
    ] = None,
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Try a bundle in your browser, on photos or the webcam. No photo leaves the machine."""
    from featherbench.web.demo import demo_files
    from featherbench.web.server import LOOPBACK, page_app, serve
    from featherbench.web.static_site import check_replaceable, write_site

    if out is None:
        serve(page_app(demo_files(bundle, to_share=False)), port, not no_browser)
        return
    if port:
        raise FeatherbenchError("--out serves nothing, so it takes no --port. Give one of them.")
    check_replaceable(out)  # Before the download, which may take a while.
    write_site(demo_files(bundle, to_share=True), out)
    command = ["python", "-m", "http.server", "--bind", LOOPBACK, "--directory", str(out)]
    print(printable(f"Wrote the demo to {out}. Any static server can show it, such as:"))
    print(printable(f"  {shlex.join(command)}"))
