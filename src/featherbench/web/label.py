"""The labelling page: its files, its photos, and the calls that it makes."""

import io
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from flask import Flask, Response, abort, request
from PIL import Image
from pydantic import BaseModel, ValidationError

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import read_or_empty, write_text
from featherbench.core.shape import InputShape
from featherbench.data.images import UnreadableImageError, decode
from featherbench.labelling.edits import Change
from featherbench.labelling.labeller import Json, Labeller
from featherbench.web.server import page_app, page_files

_SIDES = {"small": 256, "large": 1600}
_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"
_MOST_BYTES = 2**20


class _Changes(BaseModel):
    changes: list[Change]


class _Rename(BaseModel):
    old: str
    new: str


class _Keys(BaseModel):
    keys: list[tuple[str, str]]


class _Undo(BaseModel):
    step: int


def label_app(labeller: Labeller, photos: Path) -> Flask:
    app = page_app(page_files("label_page"))
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    folder = photos.resolve()

    @app.after_request
    def with_policy(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    @app.errorhandler(ValidationError)
    @app.errorhandler(FeatherbenchError)
    @app.errorhandler(OSError)
    def refuse(error: Exception) -> tuple[Json, int]:
        return {"error": str(error)}, 400

    @app.get("/state")
    def state() -> Json:
        return labeller.state()

    @app.get("/curve")
    def curve() -> Json:
        return asdict(labeller.curve())

    @app.get("/sheet")
    def sheet() -> Json:
        view, offset = request.args.get("view", "next"), request.args.get("offset", 0, int)
        return asdict(labeller.sheet(view, request.args.get("label", ""), max(0, offset)))

    @app.post("/labels")
    def labels() -> Json:
        return labeller.apply(_Changes.model_validate(request.json).changes)

    @app.post("/rename")
    def rename() -> Json:
        return labeller.rename(**dict(_Rename.model_validate(request.json)))

    @app.post("/undo")
    def undo() -> Json:
        return labeller.undo(_Undo.model_validate(request.json).step)

    @app.route("/keys", methods=["GET", "POST"])
    def keys() -> Json:
        file = labeller.table.keys_file
        if request.method == "POST":
            write_text(file, _Keys.model_validate(request.json).model_dump_json())
        with suppress(ValidationError):
            return _Keys.model_validate_json(read_or_empty(file)).model_dump()
        return {"keys": []}

    @app.get("/photo")
    def photo() -> Response:
        """Send a listed photo's pixels as training sees them, and never the file itself."""
        file = labeller.offered.get(request.args.get("path", ""))
        side = _SIDES.get(request.args.get("size", "small"))
        if not (file and side and file.resolve().is_relative_to(folder)):
            abort(404)
        try:
            image = decode(file, InputShape.of(side, levels=labeller.intake.reader.levels)).image
        except UnreadableImageError:
            abort(404)
        image.thumbnail((side, side), Image.Resampling.BICUBIC)
        image.save(content := io.BytesIO(), "JPEG", quality=90)
        return Response(content.getvalue(), mimetype="image/jpeg")

    return app
