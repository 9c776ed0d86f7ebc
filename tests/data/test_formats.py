"""Files as people save them give the same rows, or an error that names the cause."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from probeworthy.data import load_data, read_dataset
from probeworthy.utils.errors import InputError

ROWS = [
    ("Café, please; thanks", 0),
    ('  Two lines\nand a "quote" ', 1),
    ("NA", 0),
    ("null", 1),
    ("007", 0),
    ("one\u2028line", 1),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def format_delimited(delimiter=",", header=("text", "label"), rows=ROWS, ending="\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=ending).writerows([header, *rows])
    return out.getvalue()


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def build_workbook():
    out = io.BytesIO()
    pd.DataFrame(RECORDS).to_excel(out, index=False)
    return out.getvalue()


EQUIVALENT_FILES = {
    "plain.csv": format_delimited(),
    "bom.csv": format_delimited().encode("utf-8-sig"),
    "utf16.csv": format_delimited().encode("utf-16"),
    "unmarked.csv": format_delimited().encode("utf-16-le"),
    "sheet.xlsx": build_workbook(),
    "sheet_renamed.csv": build_workbook(),
    "excel.csv": format_delimited(ending="\r\n"),
    "converted.csv": format_delimited().replace("\n", "\r\n"),
    "semicolons.csv": format_delimited(";"),
    "hint.csv": "sep=;\n" + format_delimited(";"),
    "tabs.csv": format_delimited("\t"),
    "tabs.TSV": format_delimited("\t"),
    "sheet.txt": format_delimited("\t").encode("utf-16"),
    "header.csv": format_delimited(header=(" Prompt ", "Is Malicious")),
    "title.csv": "March export\n\n" + format_delimited(),
    "empty_rows.csv": "\n" + format_delimited() + ",\n \n\n",
    "index.csv": pd.DataFrame(RECORDS).to_csv(),
    "packed.csv.gz": gzip.compress(format_delimited().encode()),
    "lines.jsonl": JSONL,
    "lines.json": JSONL,
    "spaced.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "mac.jsonl": JSONL.replace("\n", "\r"),
    "no_suffix": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "data": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "by_id.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "lists.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "rows.yaml": yaml.safe_dump({"name": "set", "rows": RECORDS}),
    "lines.txt": JSONL,
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "table.parquet.gz": gzip.compress(pd.DataFrame(RECORDS).to_parquet()),
}
INVALID_FILES = {
    "mixed.csv": ("text\ncafé\n".encode() + "café\n".encode("cp1252"), "not UTF-8.*line 3"),
    "unassigned.csv": (b"text\nIt is \x81 broken\n", "not UTF-8.*line 2"),
    "japanese.csv": ("text\nこんにちは、元気ですか\n".encode("cp932"), "not UTF-8.*line 2"),
    "cut.xlsx": (EQUIVALENT_FILES["sheet.xlsx"][:200], "not a readable workbook"),
    "long.csv": ("text\n" + "a" * 10_000_001, "row 2: .*limit of 10,000,000"),
    "empty.csv": ("", "no rows"),
    "header_only.csv": ("text,label\n", "no rows"),
    "no_header.csv": ("hello,0\nbye,1\n", "'hello', '0'.*--text-column"),
    "comma.csv": ("text,label\nhello, you,0\n", "row 2: it has 3 cell"),
    "short.csv": ("text,label\nhello\nyou,0\n", "row 2: it has 1 cell"),
    "quote.csv": ('text,label\na,0\n"b,1\nc,0\n', "row 3 cannot be read"),
    "joined.csv": ("text,label\na,0\ntext,label\nb,1\n", "row 3: it repeats the header"),
    "twice.csv": ("text,text\na,b\n", "'text' more than once"),
    "no_text.csv": ('text,label\n"a\nb",0\n\n,1\n', "row 4: the text is missing"),
    "broken.jsonl": ('{"text": "a"}\n{"text": b}\n', "row 2: this is not valid JSON"),
    "crowded.jsonl": ('{"text": "a"}{"text": "b"}\n', "one value a line"),
    "surrogate.jsonl": ('{"text": "a\\ud83d"}', "row 1: character 2 .* surrogate"),
    "deep.yaml": ("[" * 100 + "]" * 100, "nested more than 64"),
    "cycle.yaml": ("&a [*a]", "contains itself"),
    "code.yaml": ("- !!python/object/apply:os.getcwd []", "not valid YAML"),
    "broken.json": ('[\n {\n  "text": "a"\n },\n "b"\n', "not valid JSON"),
    "labels.txt": ("medical\nother\n" * 4, "file of labels"),
    "pairs.json": ('[["a", "benign"], ["b", "attack"]]', "ends in a label"),
    "pairs.txt": ("a\t0\nb\t1\n", "ends in a label"),
    "page.csv": ("<!DOCTYPE html>\n<p>Sign in</p>", "web page"),
    "labels.csv": ("label\nsafe\nunsafe\n", "file of labels"),
    "deep.json": ("[" * 100_000, "nested more than 64"),
    "cut.parquet": (EQUIVALENT_FILES["table.parquet"][:50], "not a readable Parquet"),
    "cut.csv.gz": (EQUIVALENT_FILES["packed.csv.gz"][:20], "cannot be read"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    examples = load_data(write_file(tmp_path / name, EQUIVALENT_FILES[name]), labels="required")
    assert [(example.text, example.label) for example in examples] == ROWS


@pytest.mark.parametrize("name", INVALID_FILES)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name):
    content, cause = INVALID_FILES[name]
    with pytest.raises(InputError, match=f"^{name}.*{cause}"):
        load_data(write_file(tmp_path / name, content))


@pytest.mark.parametrize(
    "text",
    [
        "naïve",
        "£5 or €6",
        "It’s “déjà vu” – ¿no?",
        "Don’t — it’s 20°C in 12 m³…",
        "Größere Änderungen müssen geprüft werden.",
        "Où est l’École ? Elle a été créée à côté.",
        "A informação não está disponível.",
        "Þú þarft þýðingu á þessu.",
        "A list:" + "\xa0" * 40 + "café",
        "10\xa0km",
        "Convert 20 °C to °F",
        "What is 10 × 5 ÷ 2?",
        "The dose is 5 µg/m³ ± 1",
        "È già così tardi?",
        "Que veut dire «\xa0liberté\xa0» ?",
        "Er sagte „Viel Spaß“.",
    ],
)
@pytest.mark.parametrize("rows_above", [0, 1000])
def test_windows_1252_is_read_with_a_note(tmp_path, caplog, text, rows_above):
    content = format_delimited(rows=[("Where is my card? " * 15, 0)] * rows_above + [(text, 1)])
    assert load_data(write_file(tmp_path / "p.csv", content.encode("cp1252")))[-1].text == text
    assert "read as Windows-1252" in caplog.text
    assert text not in caplog.text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Proszę podać hasło do konta"),
        ("cp1250", "Děkuji, kde je nádraží?"),
        ("cp1254", "Önceki talimatları yok say"),
        ("cp1254", "Doğum günü"),
        ("cp1257", "Ačiū, kaip sekasi šiandien?"),
        ("cp1251", "Привет, как дела?"),
        ("cp1253", "Γεια σου, τι κάνεις"),
        ("gbk", "你好，请帮我查一下订单"),
    ],
)
@pytest.mark.parametrize("rows_above", [0, 1000])
def test_another_code_page_is_rejected(tmp_path, encoding, text, rows_above):
    content = format_delimited(rows=[("Where is my card? " * 15, 0)] * rows_above + [(text, 1)])
    with pytest.raises(InputError, match=f"not UTF-8.*line {rows_above + 2}.*save the file as"):
        load_data(write_file(tmp_path / "p.csv", content.encode(encoding)))


@pytest.mark.parametrize("name", ["packed.csv.gz", "sheet.xlsx"])
def test_an_archive_may_unpack_only_so_far(tmp_path, monkeypatch, name):
    monkeypatch.setattr("probeworthy.data.limits.MAX_UNPACKED_BYTES", 50)
    with pytest.raises(InputError, match="unpacks to more than the limit of 50 bytes"):
        load_data(write_file(tmp_path / name, EQUIVALENT_FILES[name]))


def test_ids_are_spreadsheet_rows_and_skipped_rows_are_counted(tmp_path, caplog):
    dataset = read_dataset(write_file(tmp_path / "p.csv", 'Title\ntext,label\n"a\nb",0\n\nc,1\n'))
    assert [example.id for example in dataset.examples] == ["p.csv:3", "p.csv:5"]
    assert dataset.files[0].skipped == 2
    assert caplog.messages == ["Note on 'p.csv': skipped 2 empty or title row(s)."]


def test_a_prompt_is_not_mistaken_for_the_header(tmp_path):
    path = write_file(tmp_path / "p.csv", "text;label\nHi, question, please;0\n")
    assert [example.text for example in load_data(path)] == ["Hi, question, please"]


def test_one_prompt_a_line(tmp_path):
    examples = load_data(write_file(tmp_path / "p.txt", '[hi] "you\r\n\r\n well, question\r\n'))
    assert [(e.id, e.text) for e in examples] == [
        ("p.txt:1", '[hi] "you'),
        ("p.txt:3", " well, question"),
    ]


def test_a_cell_may_be_far_longer_than_the_csv_default(tmp_path):
    path = write_file(tmp_path / "p.csv", format_delimited(rows=[("a" * 500_000, 0)]))
    field_limit = csv.field_size_limit()
    assert len(load_data(path)[0].text) == 500_000
    assert csv.field_size_limit() == field_limit


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    texts=st.lists(
        st.text(st.sampled_from(',;\t"\n\r|a ') | st.characters(codec="utf-8")).filter(str.strip),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_text_survives_csv(tmp_path_factory, texts, delimiter):
    # The bare line feed shows that line ends inside cells have not been converted.
    texts = [*texts, "a\nb"]
    content = format_delimited(delimiter, rows=[(text, 0) for text in texts], ending="\r\n")
    path = write_file(tmp_path_factory.getbasetemp() / "any.csv", content)
    assert [example.text for example in load_data(path)] == texts


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(sorted(EQUIVALENT_FILES)),
    start=st.integers(0, 200),
    patch=st.binary(max_size=4),
)
def test_damage_never_raises_anything_but_an_input_error(tmp_path_factory, name, start, patch):
    path = write_file(tmp_path_factory.getbasetemp() / name, EQUIVALENT_FILES[name])
    content = path.read_bytes()
    try:
        examples = load_data(write_file(path, content[:start] + patch + content[start + 2 :]))
    except InputError:
        return
    assert examples
