import json
import shutil

import pytest

from featherbench import FeatherbenchError
from tests.data.reading import counts, draw, each_pet, offered, pets, question, read, said
from tests.workbooks import write_workbook

TRUTH = {f"p {n}": "cat" if n % 2 else "dog" for n in range(6)}


@pytest.fixture
def root(tmp_path):
    return draw(tmp_path / "pets", *(f"images/{stem}.png" for stem in TRUTH))


def write(path, header, row, encoding="utf-8", truth=TRUTH):
    rows = [row.format(stem, label, n=n) for n, (stem, label) in enumerate(truth.items())]
    path.write_text("\n".join([header] * bool(header) + rows), encoding=encoding)
    return path


def labels(listing):
    return {path.stem: example.label for example, path in listing.items}


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "filename,class", "images/{}.png,{}"),
        ("labels.csv", "My pets\n\nFILE NAME;Category", "images\\{}.png;{}"),
        ("labels.csv", "id,label", "{},{}"),
        ("labels.csv", ",Image_ID,breed", "{n},{},{}"),
        ("labels.csv", "scan,finding", "{}.PNG,{}"),
        ("labels.csv", "path,label", "C:\\Users\\ann\\images\\{}.png,{}"),
        ("labels.csv", "", "images/{}.png,{}"),
        ("labels.tsv", "", "{1}\t{0}.png"),
        ("metadata.csv", "file_name,label", "images/{}.png,{}"),
        ("metadata.jsonl", "", '{{"file_name": "images/{}.png", "label": "{}"}}'),
        ("export.csv", "annotator,choice,id,image", "1,{1},{n},/data/upload/1/0a1b2c3d-{0}.png"),
        ("export.csv", "id,image,pet,lead_time", "{n},/data/local-files/?d=x/{}.png,{},1.5"),
        ("train.txt", "", "images/{}.png {}"),
        ("list.txt", "# made by hand", "{}.png   {}"),
        ("list.txt", "image label", "{}.png {}"),
        ("list.txt", "image label size", "{}.png {} {n}"),
    ],
)
def test_a_table_is_read_alone_in_its_folder_and_in_an_archive(root, name, header, row):
    table = write(root / name, header, row)
    archive = shutil.make_archive(root, "zip", root.parent, root.name)
    for source in (table, root, root.with_name(archive.rpartition("/")[2])):
        listing = read(source)
        assert (labels(listing), counts(listing)) == (TRUTH, {"cat": 3, "dog": 3})
        assert name in listing.summary


def test_a_table_may_lie_in_a_folder_beside_the_images(root):
    (root / "annotations").mkdir()
    table = write(root / "annotations/all.csv", "image,label", "{}.png,{}")
    assert labels(read(table)) == labels(read(root)) == TRUTH


def test_json_exports_are_read(root):
    def task(stem, label):
        result = [{"from_name": "choice", "value": {"choices": [label]}}]
        image = f"/data/upload/3/0a1b2c3d-{stem.replace(' ', '_')}.png"
        return {"id": 1, "data": {"image": image}, "annotations": [{"result": result}] * 2}

    for content in (
        [task(*each) for each in TRUTH.items()],
        [{"image": f"{stem}.png", "choice": label} for stem, label in TRUTH.items()],
        {f"{stem}.png": label for stem, label in TRUTH.items()},
        {"version": 2, "items": [{"file": stem, "class": label} for stem, label in TRUTH.items()]},
        {"classes": ["dog", "cat"], "labels": {stem: n % 2 for n, stem in enumerate(TRUTH)}},
    ):
        for indent in (None, 2):
            (root / "export.json").write_text(json.dumps(content, indent=indent))
            assert labels(read(root)) == TRUTH


@pytest.mark.parametrize(
    ("encoding", "gap"), [("utf-16", "\t"), ("utf-8-sig", ";"), ("utf-8", "|")]
)
def test_other_encodings_and_separators_give_the_same_classes(root, encoding, gap):
    truth = {stem: {"cat": "crème", "dog": "bête"}[label] for stem, label in TRUTH.items()}
    listing = read(
        write(root / "a.txt", f"PATH{gap}Label", f"images/{{}}.png{gap}{{}}", encoding, truth)
    )
    assert labels(listing) == truth


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1250", "hřib"), ("cp1252", "crème"), ("cp1254", "ağaç"), ("shift_jis", "犬")],
)
def test_a_code_page_is_refused_only_where_its_letters_are_used(root, encoding, word):
    table = write(root / "a.csv", f"path,label,{word}", "images/{}.png,{}," + word, encoding)
    assert labels(read(table)) == TRUTH
    for header, row in (("path,label", "{}.png,{}" + word), (f"path,{word},b", "{}.png,1,0")):
        write(table, header, row, encoding)
        assert "CSV UTF-8" in question(table)
        assert "CSV UTF-8" in question(root)


@pytest.mark.parametrize("places", [[""], ["", "training/", "testing/"]])
def test_an_export_of_edge_impulse_keeps_its_splits(tmp_path, places):
    rows = [("training", "cat"), ("training", "dog")] * 2 + [("testing", "cat"), ("testing", "dog")]
    draw(tmp_path, *(f"{split}/{n}.png" for n, (split, _) in enumerate(rows)))
    for place in places:
        files = [
            {
                "path": f"{split}/{n}.png".removeprefix(place),
                "category": split,
                "label": {"type": "label", "label": pet},
            }
            for n, (split, pet) in enumerate(rows)
            if f"{split}/".startswith(place)
        ]
        (tmp_path / place / "info.labels").write_text(json.dumps({"version": 1, "files": files}))
    for listing in (read(tmp_path), read(tmp_path, labels="info.labels")):
        assert counts(listing) == each_pet(train=2, test=1)


def test_a_workbook_has_lost_the_zeros_of_its_ids(tmp_path):
    draw(tmp_path, "007.png", "010.png")
    write_workbook(tmp_path / "labels.xlsx", [["id", "label"], [7, 0], [10, 1]])
    for source in (tmp_path, tmp_path / "labels.xlsx"):
        assert labels(read(source)) == {"007": "0", "010": "1"}


def test_a_competition_has_labels_for_its_training_images_only(tmp_path):
    draw(tmp_path, *(f"{part}_images/{n}.png" for part in ("train", "test") for n in range(4)))
    truth = {str(n): str(n % 2) for n in range(4)}
    write(tmp_path / "train.csv", "image_id,site,target", "{},a{n},{}", truth=truth)
    write(tmp_path / "test.csv", "image_id,site", "{},a", truth=truth)
    write(tmp_path / "sample_submission.csv", "image_id,target", "{},0", truth=truth)
    for source in (tmp_path, tmp_path / "train.csv"):
        listing = read(source)
        assert labels(listing) == truth
        assert {path.parent.name for _, path in listing.items} == {"train_images"}
        assert "4 images have no label" in said(listing)


def test_keys_name_the_columns_that_cannot_be_told(tmp_path):
    draw(tmp_path, *(f"images_part_{n % 2}/{stem}.png" for n, stem in enumerate(TRUTH)))
    rows = [f"{s},{label},{'mf'[n > 2]},L{n // 2}" for n, (s, label) in enumerate(TRUTH.items())]
    (tmp_path / "metadata.csv").write_text("\n".join(["image_id,dx,sex,lesion", *rows]))
    with pytest.raises(
        FeatherbenchError, match=r"(?s)metadata\.csv.*label=dx.*columns\.label: sex"
    ):
        read(tmp_path)
    listing = read(tmp_path, columns={"label": "DX", "group": "lesion"})
    assert labels(listing) == TRUTH
    assert len({example.group for example, _ in listing.items}) == 3
    with pytest.raises(FeatherbenchError, match='Did you mean "lesion"'):
        read(tmp_path, columns={"label": "dx", "group": "lesoin"})


@pytest.mark.parametrize(
    ("name", "header", "marks"),
    [
        ("_classes.csv", "filename, cat, dog, Unlabeled", ["1, 0, 0", "0, 1, 0"]),
        ("truth.csv", "image,cat,dog", ["1.0,0.0", "0.0,1.0"]),
        ("truth.csv", "image,cat,dog", ["Yes,No", "No,Yes"]),
        ("metadata.csv", "file_name,label", ["cat", "dog"]),
    ],
)
def test_each_split_may_have_a_table_of_its_own(tmp_path, name, header, marks):
    for split, count in {"train": 6, "valid": 2, "test": 4}.items():
        draw(tmp_path, *(f"{split}/{n}.png" for n in range(count)))
        truth = {n: marks[n % 2] for n in range(count)}
        write(tmp_path / split / name, header, "{}.png, {}", truth=truth)
    assert counts(read(tmp_path)) == each_pet(train=3, val=1, test=2)


@pytest.mark.parametrize(
    "text",
    [
        "image,cat,dog\np 0,1,1\np 1,0,1",
        "image,label\np 0,cat\np 0,dog",
        "image,labels\np 0,cat dog\np 1,cat\np 2,dog",
        "image,label\np 0,cat|big\np 1,cat|small",
        "image,label\np 0,\"['cat', 'dog']\"",
        'image,choice\np 0,"{""choices"": [""cat"", ""dog""]}"',
        "p 0.png 1 1 0\np 1.png 0 0 1",
        '{"file_name": "p 0.png", "label": [0, 1]}',
    ],
)
def test_several_labels_on_one_image_are_refused(root, text):
    (root / "labels.csv").write_text(text)
    for source in (root, root / "labels.csv"):
        with pytest.raises(FeatherbenchError, match="several labels"):
            read(source)


@pytest.mark.parametrize(
    ("names", "distinct"),
    [
        (["P3", "p3", "P3 ", "1", "01", "1.0"], 2),
        (["wild rose", "wild_rose", "Wild-Rose", "tulip", "tulip.", "TULIP"], 2),
        (["1.1", "1.10", "1-11", "11-1", "-1", "1"], 6),
        (["A-", "A+", "A", "red rose", "red tulip", "rose"], 6),
    ],
)
@pytest.mark.parametrize("key", ["label", "group"])
def test_spellings_of_one_name_are_joined_and_named(root, key, names, distinct):
    truth = dict(zip(TRUTH, names, strict=True))
    header, row = ("path,label", "") if key == "label" else ("path,label,group", "x,")
    listing = read(write(root / "a.csv", header, "images/{}.png," + row + "{}", truth=truth))
    assert len({getattr(example, key) for example, _ in listing.items}) == distinct
    assert all(f'"{name.strip()}"' in said(listing) for name in names) == (distinct < 6)


def given(root, *names):
    rows = [f"images/{n}.png,{name}" for n, name in enumerate(names)]
    return numbered(root, "path,label", rows) / "labels.csv"


@pytest.mark.parametrize("names", [("AA", "Aa", "aa"), ("RrYy", "RRYY", "rryy")])
def test_genotypes_stay_apart(tmp_path, names):
    assert counts(read(given(tmp_path, *names))) == dict.fromkeys(names, 1)


@pytest.mark.parametrize(
    "names", [("CO", "Co"), ("CM7", "Cm7"), ("MRNA", "mRNA"), ("A-BC", "AB-C"), ("m2", "m²")]
)
def test_spellings_that_may_be_two_classes_are_asked_about(tmp_path, names):
    assert offered(given(tmp_path, *names, "x")) == {
        "verbatim": dict.fromkeys([*names, "x"], 1),
        "tidy": {"m2" if "m2" in names else names[0]: 2, "x": 1},
    }


@pytest.mark.parametrize("mark", ["NA", "n/a", "NaN", "null", "#N/A", "?", "-"])
def test_a_mark_for_no_value_is_no_class(tmp_path, mark):
    table = given(tmp_path, "dent", "none", mark)
    assert counts(listing := read(table)) == {"dent": 1, "none": 1}
    assert "1 image has no label" in said(listing)
    assert counts(read(table, labels="verbatim"))[mark] == 1


def test_a_mark_for_no_value_may_fit_the_classes(tmp_path):
    assert set(counts(read(given(tmp_path / "a", "+", "-")))) == {"+", "-"}
    assert offered(given(tmp_path / "b", "EU", "AS", "NA")) == {
        "verbatim": {"EU": 1, "AS": 1, "NA": 1},
        "tidy": {"EU": 1, "AS": 1},
    }


def test_an_answer_keeps_the_choice_of_table(tmp_path):
    given(tmp_path, "CO", "Co")
    assert "--labels labels.csv,verbatim" in question(tmp_path, labels="labels.csv")
    assert counts(read(tmp_path, labels="labels.csv,verbatim")) == {"CO": 1, "Co": 1}


def test_na_is_no_group_and_single_letters_keep_their_case(root):
    table = write(
        root / "a.csv", "path,label,group", "images/{}.png,{},NA", truth={"p 0": "a", "p 1": "A"}
    )
    assert [(e.label, e.group) for e, _ in read(table).items] == [("a", ""), ("A", "")]


def test_a_missing_file_is_not_replaced_by_its_namesake(tmp_path):
    (pets(tmp_path, "") / "cat/0.png").unlink()
    (tmp_path / "a.csv").write_text("path,label\ncat/0.png,cat")
    assert [example.id for example, _ in read(tmp_path / "a.csv").items] == ["cat/0.png"]
    (tmp_path / "a.csv").write_text("path,label\n1.png,cat")
    with pytest.raises(FeatherbenchError, match=r'could be "cat/1\.png", "dog/1\.png"'):
        read(tmp_path / "a.csv")


def test_a_table_beside_class_folders_stops_only_if_it_disagrees(tmp_path):
    truth = {f"{pet}/{n}.png": pet.upper() for pet in ("cat", "dog") for n in range(3)}
    table = write(pets(tmp_path, "") / "labels.csv", "path,label", "{},{}", truth=truth)
    assert counts(read(tmp_path)) == {"cat": 3, "dog": 3}
    assert "--labels labels.csv" in said(read(tmp_path))
    write(table, "path,label", "{},{}", truth=truth | {"cat/0.png": "DOG"})
    with pytest.raises(FeatherbenchError, match=r"(?s)--labels folders.*--labels labels\.csv"):
        read(tmp_path)
    assert counts(read(tmp_path, labels="folders")) == {"cat": 3, "dog": 3}
    assert counts(read(tmp_path, labels="labels.csv")) == {"CAT": 2, "DOG": 4}


def test_two_tables_of_the_same_images_need_a_choice(root):
    write(root / "old.csv", "image,label", "{},x{}")
    write(root / "new.csv", "image,label", "{},{}")
    with pytest.raises(FeatherbenchError, match=r"(?s)--labels new\.csv.*--labels old\.csv"):
        read(root)
    assert labels(read(root, labels="new.csv")) == TRUTH
    with pytest.raises(FeatherbenchError, match=r'Did you mean "new\.csv"'):
        read(root, labels="nev.csv")


def numbered(root, header, rows):
    draw(root, *(f"images/{n}.png" for n in range(len(rows))))
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    return root


def test_two_columns_that_name_different_images_stop(tmp_path):
    rows = [f"{n},{(n + 1) % 6},{'cat' if n < 3 else 'dog'}" for n in range(6)]
    with pytest.raises(FeatherbenchError, match=r"(?s)--column path=id.*--column path=number"):
        read(numbered(tmp_path, "id,number,label", rows))
    assert labels(read(tmp_path, columns={"path": "number"}))["0"] == "dog"
    rows = [f"{n},00{n},{n // 2},{n % 2}" for n in range(6)]
    assert counts(read(numbered(tmp_path, "id,number,age,label", rows))) == {"0": 3, "1": 3}


@pytest.mark.parametrize(
    ("given", "kept", "noted"),
    [
        ("-1 0 1 2", "0 1 2", True),
        ("-1.0 cat dog", "cat dog", True),
        ("-1 0 1", "-1 0 1", False),
        ("-1 1", "-1 1", False),
        ("-2 -1 0 1", "-2 -1 0 1", False),
    ],
)
def test_minus_one_is_no_label_unless_it_fits_the_classes(tmp_path, given, kept, noted):
    rows = [f"images/{n}.png,{label}" for n, label in enumerate(given.split())]
    listing = read(numbered(tmp_path, "path,label", rows))
    assert set(counts(listing)) == set(kept.split())
    assert ('"-1" is taken' in said(listing)) == noted


def competition(root, test_labels):
    draw(root, *(f"{split}/{split}{n}.png" for split in ("train", "test") for n in range(4)))
    for split, marks in {"train": [0, 1, 0, 1], "test": test_labels}.items():
        rows = [f"{split}{n}.png,{label}" for n, label in enumerate(marks)]
        (root / f"{split}.csv").write_text("\n".join(["id,label", *rows]))
    return root


def test_a_test_set_with_one_label_is_asked_about_unless_that_is_a_placeholder(tmp_path):
    train = {"train/0": 2, "train/1": 2}
    assert offered(competition(tmp_path, [0] * 4)) == {
        "verbatim": train | {"test/0": 4},
        "tidy": train,
    }
    assert counts(read(competition(tmp_path, ["unknown"] * 4))) == train
    assert counts(read(competition(tmp_path, [0, 0, 0, 1]))).total() == 8


def test_a_test_set_of_one_class_is_kept_where_its_folder_bears_it_out(tmp_path):
    rows = [f"cat/{n}.png,A,{'test' if n else 'train'}" for n in range(5)] + ["dog/0.png,B,train"]
    (pets(tmp_path, "", 5) / "a.csv").write_text("\n".join(["path,label,split", *rows]))
    assert counts(read(tmp_path / "a.csv")) == {"train/A": 1, "test/A": 4, "train/B": 1}


@pytest.mark.parametrize(
    ("title", "most", "rest", "expected"),
    [
        ("is_valid", "False", "True", each_pet(train=2, val=1)),
        ("isTest", "0", "1", each_pet(train=2, test=1)),
        ("is_train", "yes", "no", each_pet(train=2, test=1)),
        ("is_valid", "True", "False", {"cat": 3, "dog": 3}),  # More likely a mark of quality.
    ],
)
def test_a_true_or_false_column_gives_the_split(tmp_path, title, most, rest, expected):
    rows = [f"{n}.png,{'cat' if n % 2 else 'dog'},{most if n < 4 else rest}" for n in range(6)]
    assert counts(read(numbered(tmp_path, f"path,label,{title}", rows))) == expected


def test_naming_the_column_does_not_let_several_labels_in(tmp_path):
    rows = [f"{n}.png,{pet},{n % 2}" for n, pet in enumerate(["cat", "dog", "cat|dog"] * 2)]
    numbered(tmp_path, "image,finding,site", rows)
    for columns in ({}, {"label": "finding"}):
        with pytest.raises(FeatherbenchError, match="several labels"):
            read(tmp_path, columns=columns)


def test_a_table_that_disagrees_with_the_folders_shows_where(tmp_path):
    (pets(tmp_path, "") / "a.csv").write_text("path,label\ncat/0.png,cat\ncat/1.png,dog")
    with pytest.raises(FeatherbenchError, match=r'1 of the images.*"cat/1.png" is "cat".*"dog"'):
        read(tmp_path)


def test_a_table_that_cannot_be_read_is_the_first_thing_said(root):
    write(root / "a.csv", "path;label", "ромашка/{}.png;{}", "cp1251")
    with pytest.raises(FeatherbenchError, match=r"^a.csv is not read. It is not text in UTF-8"):
        read(root)


@pytest.mark.parametrize("form", ["{:.0E}", "{:.18e}", "{:.6f}"])
def test_one_hot_columns_may_be_written_as_floats(tmp_path, form):
    rows = [f"{n}.png,{form.format(n % 2)},{form.format(1 - n % 2)}" for n in range(4)]
    assert labels(read(numbered(tmp_path, "file,cat,dog", rows))) == dict(
        zip("0123", ["dog", "cat"] * 2, strict=True)
    )
