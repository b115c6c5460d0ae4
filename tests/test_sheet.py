import csv

import openpyxl
import pytest
from helpers import BASE, SAMPLE
from hypothesis import given
from hypothesis import strategies as st

from loopcalc import InputError, Task, read_tasks, write_tasks

CLEAN = Task(
    task="Résumé für Müller",
    deterministic_alternative=True,
    evaluator_agreement=0.88,
    monthly_budget_usd=1200,
    pass_rates=(0.6, 0.4),
)
HEADER = "task,deterministic_alternative,evaluator_agreement,monthly_budget_usd,pass_rates\n"
ROW = "Résumé für Müller,yes,0.88,1200,0.6 0.4\n"


@pytest.fixture
def read(tmp_path):
    def reading(text, encoding="utf-8"):
        (tmp_path / "tasks.csv").write_bytes(text.encode(encoding))
        return read_tasks(tmp_path / "tasks.csv")

    return reading


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + ROW, "utf-8-sig"),
        (HEADER + ROW, "cp1252"),
        ((HEADER + ROW).replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (HEADER.replace(",", ";") + "Résumé für Müller;WAHR;0,88;1.200;0,6 0,4", "utf-8"),
        (HEADER + 'Résumé für Müller, TRUE ,88%,"$1,200","60%, 40%"', "utf-8"),
        (HEADER + 'Résumé für Müller,Y,８８ ％,1.2k,"0.6,0.4"'.replace("1.2k", "1 200 USD"), "utf-8"),
        (
            " Task ,Deterministic Alternative,EVALUATOR-AGREEMENT,Monthly budget (USD),Pass rates\n" + ROW,
            "utf-8",
        ),
        ("Loop candidates, Q3,,,\n\n" + HEADER + ",,,,\n" + ROW + "\n\nTotal,,,1200,\n", "utf-8"),
    ],
)
def test_sheets_as_people_save_them(read, text, encoding):
    assert read(text, encoding) == [CLEAN]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932"])
def test_japanese_names(read, encoding):
    assert read("task,max_attempts\n問い合わせへの返信,3\n", encoding)[0].task == "問い合わせへの返信"


def test_a_workbook_with_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Title"],
        [],
        [*HEADER.strip().split(","), "generation_cost_usd"],
        [CLEAN.task, True, 0.88, 1200, "0.6 0.4", 1.234],
    ):
        sheet.append(row)
    book.save(tmp_path / "tasks.xlsx")
    assert read_tasks(tmp_path / "tasks.xlsx") == [CLEAN.replace(generation_cost_usd=1.234)]
    sheet["F4"] = "#DIV/0!"
    book.save(tmp_path / "tasks.xlsx")
    with pytest.raises(InputError, match="row 4, generation_cost_usd: '#DIV/0!'"):
        read_tasks(tmp_path / "tasks.xlsx")


def test_all_problems_are_reported_together(read):
    text = "task,evaluator_agreement,generation_p50_ms,generation_p95_ms,max_atempts,risk\n"
    text += "a,88,450,300,,\nA,high,-1,,,urgent\n,,1,,,\n"
    with pytest.raises(InputError) as caught:
        read(text)
    expected = [
        "column max_atempts: there is no such column. Did you mean max_attempts?",
        "row 2, evaluator_agreement: 88 is outside 0 to 1. Write 0.88 or 88%.",
        "row 2, generation_p95_ms: 300 is below generation_p50_ms (450). Are the columns swapped?",
        "row 3, evaluator_agreement: 'high' is not a number.",
        "row 3, generation_p50_ms: -1 is negative.",
        "row 3, risk: 'urgent' does not fit",
        "row 3, task: row 2 has this name too.",
        "row 4, task: this cell is empty.",
    ]
    assert [
        problem[11 : 11 + len(start)] for problem, start in zip(caught.value.problems, expected, strict=True)
    ] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task;monthly_volume\na;3.000", "could be a fraction or 3000"),
        ("task,monthly_volume,generation_cost_usd\na,50.000,0.01", "could be a fraction or 50000"),
        ("task,monthly_budget_usd\na,€30", "unit that does not fit"),
        ("task,monthly_budget_usd\na,$1,200", "3 cells under 2 columns"),
        ('task,max_attempts\n"a,1\nb,2\nc,3\n', "never closed"),
        ("task,max_attempts\na,1000000000", "past the limit of 100"),
        ("task,max_attempts\na,2.5", "max_attempts"),
        ("task,max_attempts,Max attempts\na,1,2", "two columns have this name"),
        ("task,passed_on_attempt\na,60 16", "never_passed"),
        ("tsak,max_attempts\na,1", "no column is named task. Did you mean tsak"),
        ('task,passed_on_attempt,never_passed\na,"100,200",1', "one count or two"),
        ("task\n", "no rows"),
        ("", "the file is empty"),
        ("task\n" + "\n".join(map(str, range(10_001))), "limit of 10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_says_why(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_task_may_be_called_total(read):
    assert [task.task for task in read("task,max_attempts,risk\na,1,low\nTotal,3,low\nsum,2,low")] == [
        "a",
        "Total",
        "sum",
    ]


def test_formulas_are_saved_as_text(tmp_path):
    write_tasks([Task(task="=1+1", min_gain=-0.5, own_columns=(("@note", "+x"),))], tmp_path / "out.csv")
    assert [
        row[:1] + row[5:] for row in list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    ] == [
        ["task", "min_gain", "'@note"],
        ["'=1+1", "-0.5", "'+x"],
    ]


def test_saving_never_overwrites(tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(InputError, match="Choose another name"):
        write_tasks(read_tasks(SAMPLE), tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "mine"


names = st.text("ab =+@'\",;\n$%é夜<1.", min_size=1, max_size=12).map(str.strip).filter(lambda name: name.strip("= "))
amounts = st.floats(0, 1e9) | st.sampled_from([1.234, 123.456, 50.0])


@given(
    name=names,
    note=names,
    usd=amounts,
    volume=amounts,
    rates=st.lists(st.floats(0, 1), min_size=1, max_size=4),
    flag=st.booleans(),
)
def test_written_then_read_back(tmp_path_factory, name, note, usd, volume, rates, flag):
    task = BASE.replace(
        task=name,
        monthly_budget_usd=usd,
        monthly_volume=volume,
        pass_rates=tuple(rates),
        batch=flag,
        own_columns=(("owner", note),),
    )
    path = tmp_path_factory.mktemp("sheet") / "tasks.csv"
    write_tasks([task], path)
    assert read_tasks(path) == [task]
