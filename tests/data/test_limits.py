"""Small files that expand to gigabytes are rejected, in a process with a memory cap."""

import gzip
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from probeworthy.data import load_data
from probeworthy.utils.errors import InputError
for path in sys.argv[1:]:
    try:
        load_data(path)
    except InputError as error:
        print(error)
"""


def write_workbooks(directory):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "text"
    workbook.active["XFD6000"] = "far"
    workbook.save(directory / "sparse.xlsx")
    rows = '<row><c t="s"><v>0</v></c></row>' * 50_000
    members = {
        "xl/sharedStrings.xml": f"<sst><si><t>{'a' * 100_000}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    with (
        zipfile.ZipFile(directory / "sparse.xlsx") as source,
        zipfile.ZipFile(directory / "shared.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, content in ({n: source.read(n) for n in source.namelist()} | members).items():
            archive.writestr(name, content)


def write_parquet_files(directory):
    repeated = pa.DictionaryArray.from_arrays([0] * 10_000, ["a" * 1_000_000])
    pq.write_table(pa.table({"text": repeated}), directory / "strings.parquet", store_schema=False)
    pq.write_table(pa.table({"text": pa.nulls(10_000_000, "string")}), directory / "rows.parquet")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_decompression_bombs_are_rejected(tmp_path):
    write_workbooks(tmp_path)
    write_parquet_files(tmp_path)
    for name, unit, count in [("bytes", b"a", 2000), ("rows", b"a\n", 50), ("cells", b",", 100)]:
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(unit * 2**20) * count)
    aliases = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    (tmp_path / "aliases.yaml").write_text("a0: &a0 text\n" + "".join(aliases))
    paths = sorted(path for path in tmp_path.iterdir() if path.is_file())
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *paths], text=True)
    assert [line.partition(" than the limit")[0] for line in output.splitlines()] == [
        f"{path.name}: it unpacks to more" for path in paths
    ]
