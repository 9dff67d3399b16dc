"""A minimal Excel workbook, written without the library that reads it."""

import zipfile
from html import escape

_OPEN_XML = "http://schemas.openxmlformats.org"


def write_workbook(path, rows):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relation(kind, target):
        kind = f"{_OPEN_XML}/officeDocument/2006/relationships/{kind}"
        link = f'<Relationship Id="a" Type="{kind}" Target="{target}"/>'
        return f"<Relationships>{link}</Relationships>"

    body = "".join(f'<row r="{n}">{"".join(map(cell, r))}</row>' for n, r in enumerate(rows, 1))
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", relation("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/a.xml"))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{_OPEN_XML}/officeDocument/2006/relationships">'
            '<sheets><sheet name="a" sheetId="1" r:id="a"/></sheets></workbook>',
        )
        book.writestr(
            "xl/worksheets/a.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
        )
    return path
