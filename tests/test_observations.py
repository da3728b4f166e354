"""Tables of observations: each is read as its author meant, or refused with its line."""

import csv
import io

import pandas
import pytest

from jaxpost.files import read_observations

PAIR = [12.5, 13.5]


@pytest.fixture
def read(tmp_path):
    def read(text, column=None, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_observations(tmp_path / name, column).tolist()

    return read


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("site,height,note\nA,12.5,windy; measured twice\nB,13.5,\n", "height", PAIR),
        ('site,height,note\nA,12.5,"first line\nsecond line"\nB,13.5,fine\n', "height", PAIR),
        ('site,height,note\nA,12.5,"a\n\n# b, ""c""\nC,99,d"\nB,13.5,fine\n', "2", PAIR),
        ('site,"height\n(cm)"\nA,12.5\nB,13.5\n', "height (cm)", PAIR),
        ("site,height,note\nA,12.5,a\tb\x0cc\u2028d\nB,13.5,e\n", "height", PAIR),
        ("site,height,note\nA,12.5,windy\nB,13.5\n", "height", PAIR),
        ("site,height\nA,12.5,\nB,13.5,\n", "height", PAIR),
        ("mass (g; dry),count\n12,3\n14,5\n", "1", [12, 14]),
        ("mass (g; dry),count\n1;2,3\n1;4,5\n", "2", [3, 5]),
        ("plot id,count\nPlot 1,12\nPlot 2,14\n", "2", [12, 14]),
        ("Plot 1,12\nPlot 2,14\n", "2", [12, 14]),
        ("2nd visit,Na,height\nx,1,12.5\ny,2,13.5\n", "3", PAIR),
        ("site,2019,2020\nA,1,12.5\nB,2,13.5\n", "2020", PAIR),
        (" Site , Height \nA , 12.5\nB , 13.5\n", "height", PAIR),
        ("| site | height |\n|---|---|\n| A | 12.5 |\n| B | 13.5 |\n", "height", PAIR),
        # Decimal commas.
        ("site;height, cm\nA;12,5\nB;13,5\n", "2", PAIR),
        ("height;a, b;c\n12,5;B 2;no. 5\n13,5;B 3;no. 6\n", "1", PAIR),
        ("A;x;12,5\nB;y;13,5\n", "3", PAIR),
        ("site height\nA 12,5\nB 13,5\n", "2", PAIR),
        ("12,5 1,5\n13,5 2,5\n", "1", PAIR),
        ("12,5; 13,5", None, PAIR),
        ("sep=;\nheight\n12,5\n13,5\n", None, PAIR),
        # Lines that start with #.
        ("site,height\nA,12.5\n#2 shaft,100\nB,13.5\n", "height", [12.5, 100, 13.5]),
        ("#2 shaft,100.0\nA,12.5\nB,13.5\n", "2", [100, 12.5, 13.5]),
        ("colour,height\n#FF0000,12.5\n#00FF00,13.5\n", "height", PAIR),
        ("#,height\n1,12.5\n2,13.5\n", "height", PAIR),
        ("#\theight\n1\t12.5\n2\t13.5\n", "height", PAIR),
        ("# site,height\nA,12.5\nB,13.5\n", "height", PAIR),
        ("# x height\n1 12.5 # windy\n# run 2\n2 13.5\n", "height", PAIR),
        ('# made,2020\nsite,height\nA,12.5\n# a 5 inch, "pot\nB,13.5\n#end\n', "2", PAIR),
        ("#x,height\n1,12.5\n2,13.5\n", "2", PAIR),
        ("1, 12.5\n2, 13.5\n", "2", PAIR),
        ("#comment\n12.5\n# 99, or so\n13.5\n", None, PAIR),
        # Text above the titles.
        ("Heights\nIn spring, by hand\n\nData: Y\n-------\n12.5\n13.5\n", None, PAIR),
        ("Seedlings, 2020\n\nheight,site\n12.5,A\n13.5,B\n", "height", PAIR),
        ("Seedlings;;\n;;\nsite;height;n\nA;12,5;1\nB;13,5;1\n;;\n", "2", PAIR),
        ("The height of seedlings\nsite height\nA 12.5\nB 13.5\n", "height", PAIR),
        ("Seedlings\nheight\n12.5\n13.5\n", "height", PAIR),
        # Row names, and tables aligned by spaces.
        ('"height" "n"\n"7" 12.5 1\n"9" 13.5 1\n', "height", PAIR),
        ("height\tn\nA\t12.5\t1\nB\t13.5\t1\n", "height", PAIR),
        ("  height n\nA   12.5 1\nB   13.5 1\n", "height", PAIR),
        (",0\n0,12.5\n1,13.5\n", None, PAIR),
        ('plot      height\n"New York"  12.5\nB\t\t13.5\n', "height", PAIR),
        # Rows that only look like summaries.
        ("name,x\nAnn,1\nBo,2\nMax,3\n", "x", [1, 2, 3]),
        ("name,x,rating\nAnn,1,good\nTotal Oil,5,poor\nBo,9,average\n", "x", [1, 5, 9]),
        ("10\n20\n30\n60\n", None, [10, 20, 30, 60]),
        # Truth values.
        ("TRUE\nFALSE\ntrue\n", None, [1, 0, 1]),
        ("name,won\nAnn,True\nBo,False\n", "won", [1, 0]),
        ("TRUE FALSE FALSE", None, [1, 0, 0]),
    ],
)
def test_a_table_is_read(read, text, column, expected):
    assert read(text, column) == expected


@pytest.mark.parametrize(
    ("text", "column", "line"),
    [
        # Gaps, and cells that may have moved.
        ("plot  height  count\nA     12.5    3\nB             500\nC     14.1    7\n", "height", 3),
        ("plot    height  count\nA       12.5    3\nPlot 2          500\n", "height", 3),
        ("1  12.5  3\n2        500\n3  14.1  7\n", "2", 2),
        ("site\theight\tcount\nA\t12.5\t3\nB\t\t500\n", "height", 3),
        ("site,height,count\nA,12.5,3\nB,500\n", "height", 3),
        ("site,height,count,note\nA,12.5,3,x\nB,500,y\n", "height", 3),
        ("site,height,count,note,by\nA,12.5,3,x,Al\nB,500,y,Bo\n", "height", 3),
        ("site,height,note\nA,12.5,x\nB,13,5,\nC,14.5,y\n", "height", 3),
        ("site height\nA 12.5 3\nB 13.5 4\n", "height", 2),
        ("site,height\nA,12.5\n,\nB,13.5\n", "height", 3),
        ('site,height,note\nA,12.5,"open\nB,13.5,fine\n', "height", 2),
        ('site,height,note\nA,12.5,"two\nlines"\nB,,fine\n', "height", 4),
        ('height\n""\n12.5\n13.5\n', "height", 2),
        ('height\n12.5\n13.5\n""\n', None, 4),
        ("A,\nB,13.5\n", "2", 1),
        ("A,NA\nB,13.5\n", "2", 1),
        ("site,height\nA,lost\nB,13.5\n", "2", 2),
        ("height\nlost\n13.5\n", None, 2),
        # Summaries.
        ("site,height\nA,12.5\nB,13.5\nTotal,26\n", "height", 4),
        ("site,height\nGrand total:,27\nA,12.5\nB,13.5\n", "height", 2),
        ("site;height\nA;12,5\nB;13,6\nMean height;13,1\n", "height", 4),
        ("site,height\nA,12.5\nB,13.5\nA and B total,26\nC,1\nD,2\n", "height", 4),
        ("height,site\n12.5,A\n13.5,B\n26,SUM\n", "height", 4),
        ("site,height\nA,12.5\nB,13.5\nMax,13.5\n", "height", 4),
        ("site,height\nA,12.5\nB,13.5\n,26\n", "height", 4),
        ("id,height\n1,12.5\n2,13.5\nKeskiarvo,13\n", "height", 4),
        ("12.5\n13.5\n14.1\n\n40.1\n", None, 5),
        # Lines that start with #.
        ("site,height\nA,12.5\n# B,100\nC,13.5\n", "height", 3),
        ("id,height\n1,12.5\n#2,100\n3,13.5\n", "height", 3),
        ("site,height\nA,12.5\n#2 shaft,\n", "height", 3),
        ("site height\nA 12.5\n#2 shaft 100\nB 13.5\n", "height", 3),
        ("height\n12.5\n#DIV/0!\n", None, 3),
        # Titles that may be observations.
        ("site,2020\nA,12\nB,14\n", "2", 1),
        ("id,5\n1,12\n2,14\n", "2", 1),
        ("0,1\n12.5,1.5\n13.5,2.5\n", "1", 1),
        ("11.5\nheight\n12.5\n", "height", 1),
        # Marks that may be read in two ways.
        ("x;y\n1.250;0,5\n950;1,5\n", "x", 2),
        ("x;y\n1.5;1\n2,5;1\n", "x", 3),
        ("A 12,5\nB 13,5\n", "2", 1),
        ("1\n1e-400\n", None, 2),
    ],
)
def test_a_doubtful_row_is_named(read, text, column, line):
    with pytest.raises(ValueError, match=rf"\bline {line}\b"):
        read(text, column, name="data.txt")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_a_csv_writer_saves_is_read(read, rng, delimiter):
    pieces = ["a", "b c", ";", ",", "\t", '"', "\n", "\r\n", "#", "7", "1,5", " ", "|", "é", "'"]
    for _ in range(300):
        width, length = rng.integers(2, 5), rng.integers(1, 6)
        index, values = rng.integers(width), rng.normal(size=length).round(4).tolist()
        table = [
            ["x" + "".join(rng.choice(pieces, rng.integers(4))) for _ in range(width)]
            for _ in range(length + 1)
        ]
        for row, value in zip(table, ["height", *values], strict=True):
            row[index] = value
        text, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=delimiter, quoting=int(quoting)).writerows(table)
        assert read(text.getvalue(), "height") == values, text.getvalue()


def test_a_gap_anywhere_in_a_printed_table_is_never_filled_from_another_column(read, rng):
    for _ in range(100):
        frame = pandas.DataFrame(rng.normal(0, 100, (4, 3)).round(1), columns=["a", "bb", "height"])
        column, row = rng.choice(frame.columns), rng.integers(4)
        assert read(frame.to_string(), column) == frame[column].tolist()
        frame.loc[row, column] = None
        with pytest.raises(ValueError, match=r"\bline \d"):
            read(frame.to_string(na_rep="", index=bool(rng.integers(2))), column)


def test_truth_values_are_bernoulli_data(run, tmp_path):
    (tmp_path / "tosses.csv").write_text("heads\nTRUE\nFALSE\nTRUE\n")
    code, out, _ = run("estimate tosses.csv --family bernoulli --prior beta:1,1")
    assert (code, out.split()[3]) == (0, "0.6")
