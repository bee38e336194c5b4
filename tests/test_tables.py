"""CSV files as people save them: each gives the clean file's numbers, or a message that names the cause."""

from types import SimpleNamespace

import numpy as np
import pytest

import ctlc
from ctlc.compiler.checker import check_source, check_stored
from ctlc.stdlib.runtime.learning.logs import Logs

TABLE = [[95.5, 1234.25], [100, -0.125]]


def read(folder, text, column=None):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    call = f'csv("t.csv", "{column}")' if column else 'csv("t.csv")'
    problem = check_source(f"param table = {call}\nstate x = 0\nnext x = x\nhorizon 1", folder=folder)
    return problem.params[0].value.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "strike,price\n95.5,1234.25\n100,-0.125",
        '\ufeff"strike", "price"\r\n"95.5", 1234.25\r\n\r\n100,\u22120.125\r\n,\r\n',
        "strike;price\n95,5;1234,25\n100;-0,125\n",
        "sep=;\nSTRIKE ; Price\r95,5 ; 1234,25\r100 ; -0,125\r",
        'strike,price\n"95,5","1234,25"\n100,"-0,125"\n',
        "strike\tprice\n95.5\t1234.25\n100\t-0.125\n",
        "strike | price\n95.5\u00a0| 1234.25\n100 | -0.125\n",
        "Quotes of 3 May,\n\nstrike,price,\n95.5,1234.25,\n100,-0.125,\n",
        "Strike\n2024-05-03\n;\nstrike;price\n95,5;1234,25\n100;-0,125\n",
        "# strike price\n9.55e+01 1.23425e+03\n1.0e+02 -1.25e-01\n",
        "# strike,price\n95.5,1234.25\n100,-0.125",
        "strike     price\n  95.5   1234.25\n 100      -0.125\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == TABLE
    assert read(tmp_path, text, "strike") == [95.5, 100]


@pytest.mark.parametrize(
    "text",
    [
        "95.5,1234.25\n100,-0.125",
        "95,5;1234,25\n100;-0,125",
        "Quotes\n95.5,1234.25\n100,-0.125",
        "Quotes of May\n\n95,5;1234,25\n100;-0,125",
    ],
)
def test_headings_may_be_absent(tmp_path, text):
    assert read(tmp_path, text) == TABLE


@pytest.mark.parametrize(
    ("first", "lines"),
    [
        ("strike,0.25", 'param table = csv("t.csv", headings = 1)'),
        ("0,1", 'param table = csv("t.csv", headings = 1)'),
        ("strike,0.25", 'param table[2, 2] = csv("t.csv")'),
        ("strike,0.25", 'param table = csv("t.csv")\nparam strikes = csv("t.csv", "strike")'),
    ],
)
def test_headings_may_be_numbers_where_the_spec_makes_that_clear(tmp_path, first, lines):
    (tmp_path / "t.csv").write_text(f"{first}\n95.5,1234.25\n100,-0.125")
    problem = check_source(f"{lines}\nstate x = 0\nnext x = x\nhorizon 1", folder=tmp_path)
    for each in (problem, check_stored(problem.spec)):
        assert next(param.value for param in each.params if param.buffer.name == "table").tolist() == TABLE


def test_a_declared_shape_that_one_row_only_fills_leaves_the_doubt(tmp_path):
    (tmp_path / "t.csv").write_text("word,2\n3,4")
    with pytest.raises(ctlc.SpecError, match="could be headings or data"):
        check_source('param A[2, 2] = csv("t.csv")\nstate x = 0\nnext x = x\nhorizon 1', folder=tmp_path)


@pytest.mark.parametrize("above", ["", "dZ\n", 'Sensor 4\n""\ndZ\n', "# From: lab\n# Unit: m\ndZ\n", "sep=,\ndZ\n"])
def test_a_single_column(tmp_path, above):
    assert read(tmp_path, above + '0.5\n \n-2\n""\n') == [[0.5], [-2]]


def test_other_columns_may_be_text(tmp_path):
    assert read(tmp_path, "day,price,note\n2024-05-03 10:00,1,\n2024-05-04 10:00,2,late; unsure", "price") == [1, 2]
    assert read(tmp_path, 'note,price\n"two\nlines",1\n5" disc,2', "price") == [1, 2]


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("word,2\n3,4", None, "(?s)t.csv, line 1: .* the word 'word' and the number 2.*headings = 1"),
        ("Title\n\n1;2,5;pending\n3;4;5", None, "line 3: .* could be headings or data"),
        ("1,NA\n3,4", None, "t.csv, line 1: column 2 has 'NA'"),
        ("1,2O.5\n3,4", None, "line 1: column 2 has '2O.5'"),
        ("#DIV/0!,2\n3,4", None, "line 1: column 1 has '#DIV/0!'"),
        ("about 1,2\n3,4", None, "line 1: column 1 has 'about 1'"),
        ('dZ\n1\n""\n2', None, "line 3: the only cell of this row is empty"),
        ("day,price\nmon,1\nTotal,1", "price", "line 3: this row holds totals"),
        ("# 1,2\n3,4", None, "line 1: column 1 has '# 1'"),
        ("price\npending\n3", None, "line 2: the column price has 'pending'"),
        ("a,b\npending\n3,4", None, "line 2: the column a has 'pending'"),
        ("a,b\n1,\n3,4", "b", "line 2: the column b has nothing"),
        ("a,b\n1,infinity", "b", "line 2: the column b has 'infinity'"),
        ("a,b\n1,1e999", None, "line 2: the column b has '1e999'"),
        ("a,b\n1,234.5,6", "b", "line 2: there are 3 values"),
        ("price\n1,5\n2,5", None, "(?s)line 2: there are 2 values.*decimal point"),
        ("a;b\n1,234;5\n2,500;6", None, "'1,234' in place of a number"),
        ("a;b\n1,5;2.5", None, "(?s)'1,5' in place of a number.*one kind of decimal mark"),
        ('a,note\n1,"open\n2,b\n3,c\n', "a", "line 2: a quote is never closed"),
        ("a,a\n1,2", "a", "more than one column a"),
        ("Price\n1", "Prise", "did you mean Price"),
        ("1,2\n3,4", "price", "has no headings"),
        ("a,b\n", None, "holds no numbers"),
        ("", None, "holds no numbers"),
        ("a\n1\n".encode("utf-16"), None, "not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, column, message):
    with pytest.raises(ctlc.SpecError, match=message):
        read(tmp_path, text, column)


def read_log(folder, text, states=("x", "X")):
    (folder / "log.csv").write_bytes(text.encode())
    facts = {"states": [(name, (), None) for name in states], "controls": [("u", (1,), None)]}
    return Logs.of_file(SimpleNamespace(facts=facts, steps=1, dt=0.5), folder / "log.csv")


@pytest.mark.parametrize(
    "text",
    [
        "episode,time,x,X,u[0]\nrun 1,0,1.5,2,3\nrun 1,0.5,4,5",
        "Plant log\r\n\r\nEpisode; Time; X; x; U0\r\nrun 1; 0; 2; 1,5; 3\r\n;;;;\r\nrun 1; 0,5; 5; 4\r\n",
        "EPISODE\tT\tx\tX\tu [0]\tnote\na\t0.5\t4\t5\t-\t\na\t0\t1.5\t2\t3\tcold, wet",
    ],
)
def test_logs_as_people_save_them(tmp_path, text):
    logs = read_log(tmp_path, text)
    np.testing.assert_array_equal(logs.states, [[[1.5, 2], [4, 5]]])
    np.testing.assert_array_equal(logs.actions, [[[3]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,0,1,2,3\na,0.5,4,5,", "there is no column episode"),
        ("1,0,1,2,3\n1,0.5,4,5,", "has no headings"),
        ("episode,time,X,u\na,0,1,3\na,0.5,4,", "there is no column x"),
        ("episode,time,x,X,u\na,0,1,infinity,3\na,0.5,4,5,", "line 2: the column X has 'infinity'"),
    ],
)
def test_a_doubtful_log_is_refused(tmp_path, text, message):
    with pytest.raises(ctlc.SpecError, match=message):
        read_log(tmp_path, text)
