"""A tables file gives the clean file's result, or a message that names the row and the cause."""

import ast
from pathlib import Path

import pytest

from torchrec_asv.core.errors import UserError
from torchrec_asv.suite.sheet import MAX_BYTES
from torchrec_asv.suite.tables import model_modules, read_tables

SAMPLE = Path(__file__).parent / "samples" / "model.csv"
HEADER = "name,rows,width,pooling\n"
TWO_TABLES = [("user", 1_000_000, 64, 1.5), ("item", 2000, 16, 10)]


def saved(folder, content, name="model.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_sample():
    assert read_tables(SAMPLE)[1] == ("item_id", 50_000, 64, 12.5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffname,rows,width,pooling\r\nuser,1000000,64,1.5\r\nitem,2000,16,10",
        "sep=;\nname;rows;width;pooling\nuser;1.000.000;64;1,5\nitem;2.000;16;10\n",
        "name\trows\twidth\tpooling\nuser\t1\u202f000\u202f000\t64\t1,5\nitem\t2 000\t16\t10\n",
        HEADER + 'user,"1,000,000",64,1.5\nitem,"2,000",16,10\n',
        HEADER + "user,1E+06,64.0,1.50\nitem,2.00E+03,16,10\n",
        HEADER + "user,1_000_000,64,1.5,\nitem,2'000,16,10,\n",
        "My model,,,\n,,,\n" + HEADER + "user,1000000,64,1.5\n\n,,,\nitem,2000,16,10\n",
        HEADER + "# Users\nuser, 1000000, 64, 1.5\n" + HEADER + "item,2000,16,10\n",
        HEADER + "user,1000000,64,1.5\nitem,2000,16,10\nTotal,1002000,80,11.5\n",
        HEADER + "user,1000000,64,1.5\nitem,2000,16,10\n#old,1000000,64,1\n",
        HEADER + "user,1000000,64,1.5\nitem,2000,16,10\nTotal rows,1002000,80,11.5\n",
        HEADER + "user,1000000,64,1.5\nitem,2000,16,10\nSumme,1002000,,\nAvg,501000,40,5.75",
        "Pooling Factor,Note,EMBEDDING_DIM,Table Name,Hash size\n"
        '1.5,"big,\nand growing",64,user,1000000\n10,,16,item,2000\n',
    ],
)
def test_spreadsheet_forms(tmp_path, text):
    assert read_tables(saved(tmp_path, text)) == TWO_TABLES


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (HEADER + 'a,"10,000",8,2\n', ("a", 10_000, 8, 2)),
        (HEADER + "a,100.000,8.000,0.125\n", ("a", 100, 8, 0.125)),
        ("name;rows;width;pooling\na;10.000;8;2\nb;500;8;2\n", ("a", 10_000, 8, 2)),
        ("name;rows;width;pooling\na;10;8;1,250\nb;10;8;2,5\n", ("a", 10, 8, 1.25)),
    ],
)
def test_the_file_settles_a_number_with_two_readings(tmp_path, text, table):
    assert read_tables(saved(tmp_path, text))[0] == table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,10,8,1.250\n", "row 2: pooling is '1.250', which can mean 1.25 or 1250"),
        ("name;rows;width;pooling\na;10.000;8;2\n", "row 2: rows is '10.000', which can mean"),
        (HEADER + "a,10,8,1\nb,1,500,8,1\n", "row 3 has 5 cells, and the header has 4"),
        (HEADER + "\na,10.5,8,1\n", "row 3: rows is '10.5', and must be a whole number"),
        (HEADER + "a,10,0,1\n", "row 2: width is '0'"),
        (HEADER + "a,10,8,-1\n", "row 2: pooling is '-1'"),
        (HEADER + "a,10,8,nan\n", "row 2: pooling is 'nan'"),
        (HEADER + "a,1e99,8,1\n", "row 2: rows is '1e99'"),
        (HEADER + "a,10,8\n", "row 2: pooling is empty"),
        (HEADER + ",10,8,1\n", "row 2: the name is empty"),
        (HEADER + "a,10,8,1\na,10,8,1\n", "row 3: the name 'a' is also in row 2"),
        ('name,rows,width,pooling,note\na,10,8,1,"x\nb,10,8,1,y\n', "row 2: a quote is left open"),
        ("name,rows (millions),width,pooling\n", "row 1: the header has no column for rows"),
        ("name,rows,dim,width,pooling\n", "row 1: 'dim' and 'width' could each be the width"),
        ("a,10,8,1\n", "no row is a header"),
        (HEADER, "no tables below the header"),
        ((HEADER + "caf\xe9,10,8,1\n").encode("cp1252"), "line 2 is not UTF-8"),
        pytest.param(HEADER + " " * MAX_BYTES, "larger than the limit of 1 MB", id="large"),
    ],
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(UserError, match=r"model\.csv") as refusal:
        read_tables(saved(tmp_path, content))
    assert message in str(refusal.value)


def test_a_table_that_is_like_the_others_is_no_summary(tmp_path):
    text = HEADER + "a,100,8,1\nb,100,8,1\nc,100,8,1\nd,300,8,1\n"
    assert [table.name for table in read_tables(saved(tmp_path, text))] == list("abcd")


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match="cannot be read: No such file"):
        read_tables(tmp_path / "none.csv")


def test_names_reach_the_module_only_as_literals(tmp_path):
    name = 'it\'s {a} \\ na\xefve\n"name"'
    quoted = name.replace('"', '""')
    path = saved(tmp_path, f'{HEADER}"{quoted}",10,8,1\n', "Ads ranking (v2).csv")
    ((file_name, text),) = model_modules([path, path]).items()
    assert file_name == "model_Ads_ranking_v2.py"
    assert ast.literal_eval(ast.parse(text).body[1].body[1].value) == [(name, 10, 8, 1.0)]


def test_two_files_cannot_share_a_module(tmp_path):
    paths = [saved(tmp_path, SAMPLE.read_text(), name) for name in ("a-b.csv", "a b.csv")]
    with pytest.raises(UserError, match="would both be model_a_b"):
        model_modules(paths)


def test_a_table_whose_rows_are_the_mean_by_chance_is_kept(tmp_path):
    text = HEADER + "a,1000,64,1\nb,3000,64,1\nc,2000,64,1\nAverage,2000,64,1\n"
    assert [table.name for table in read_tables(saved(tmp_path, text))] == list("abc")
