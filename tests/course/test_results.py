import json

import pandas as pd
import pytest

from cmlib import InputError
from cmlib.course.provenance import read_provenance, write_provenance
from cmlib.course.results import write_table
from cmlib.storage import writing


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    write_table(pd.DataFrame({"@name": ["=1+1", "wren"], "value": [-0.5, 2]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "'@name,value\n'=1+1,-0.5\nwren,2\n"


def test_provenance_keeps_other_chapters_and_refuses_a_newer_format(tmp_path):
    for chapter, seed in (("04", 0), ("02", 1), ("04", 2)):
        write_provenance(tmp_path, chapter, {"seeds": [seed]})
    assert read_provenance(tmp_path)["chapters"] == {"02": {"seeds": [1]}, "04": {"seeds": [2]}}
    (tmp_path / "provenance.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format 2"):
        read_provenance(tmp_path)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="No space left"), writing(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
