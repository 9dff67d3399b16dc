"""The files of a page that runs a bundle in the browser."""

import hashlib
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import json_text
from featherbench.core.resources import RUNTIME_LABELS, fp32_form
from featherbench.inference.bundle import CLASSIFIER_FILE, Bundle, load_bundle
from featherbench.runs.verdict import HEADINGS, Verdict, deciding
from featherbench.web.ort_web import library_files
from featherbench.web.server import page_files

_MEANINGS: dict[Verdict, str] = {
    "fit": "Its tests found no reason to hold it back.",
    "unproven": "Its tests do not yet show that it is good enough.",
    "unfit": "Its tests show that it is not good enough.",
}


def demo_files(folder: Path, *, to_share: bool) -> dict[str, bytes]:
    """Return the page's files by name. A finding tells of the photos, so none is shared."""
    bundle = load_bundle(folder)
    return {
        CLASSIFIER_FILE: _classifier(folder, bundle),
        "model.json": json_text(_description(bundle, to_share)).encode(),
        **page_files("demo_page"),
        **library_files(),
    }


def _classifier(folder: Path, bundle: Bundle) -> bytes:
    path = folder / CLASSIFIER_FILE
    if fp32_form(bundle.runtime) != "onnx":
        raise FeatherbenchError(
            f"{folder} is a bundle for {RUNTIME_LABELS[bundle.runtime]}, and a browser runs only "
            "ONNX. In its study, run `featherbench export --runtime onnx --out FOLDER`, and give "
            "that folder."
        )
    if not bundle.classifier_sha256:
        raise FeatherbenchError(
            f"{folder} is from an earlier release, and has no {CLASSIFIER_FILE}. In its study, "
            "run `featherbench export` again, which trains nothing."
        )
    if not path.is_file():
        raise FeatherbenchError(f"{path} is missing. {Bundle.REMEDY}")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != bundle.classifier_sha256:
        raise FeatherbenchError(
            f"{path} is damaged: its checksum is not the recorded one. {Bundle.REMEDY}"
        )
    return content


def _description(bundle: Bundle, to_share: bool) -> dict[str, Any]:
    verdict, notes = bundle.verdict, []
    reason = None if to_share else deciding(bundle.findings)
    if bundle.findings and (to_share or len(bundle.findings) > bool(reason)):
        notes.append("The README.md in its bundle has findings to read before you rely on it.")
    if not bundle.rule or bundle.rule.sure_from is None:
        notes.append("This model has no threshold for unsure answers, so read the confidence.")
    if not (bundle.unfamiliar and bundle.unfamiliar.usual):
        notes.append("This model never calls a photo unfamiliar.")
    if bundle.preprocessing.levels:
        notes.append(
            "This model sets its own black and white levels, which a browser does not apply. "
            "So its answers here may differ from those of featherbench predict."
        )
    return {
        "model": bundle.provenance.model,
        "classes": bundle.classes,
        "to_srgb": bundle.preprocessing.to_srgb,
        "verdict": verdict,
        "heading": HEADINGS[verdict] if verdict else "No verdict",
        "reason": reason.text if reason else _MEANINGS[verdict] if verdict else "",
        "notes": notes,
    }
