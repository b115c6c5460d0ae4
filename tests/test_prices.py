import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from loopcalc import read_log
from loopcalc.errors import InputError
from loopcalc.model.prices import Prices
from loopcalc.sheets.prices import read_prices

NOVEMBER = datetime(2026, 11, 30, tzinfo=UTC)
KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")


def drawn_calls():
    """Calls of every priced model, at drawn times and sizes, each with its cost from ``calc_price``."""
    draw, prices = random.Random(3), Prices()
    for provider in providers:
        for model in provider.models:
            name = f"{provider.id}/{model.id}"
            when = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.randrange(2 * 365 * 86_400))
            batch = draw.random() < 0.4
            if not (tariff := prices.tariff(name, when, "batch" if batch else None)):
                continue
            edges = [int(rate.above_tokens) + step for rate in tariff.rates[1:] for step in (0, 1)]
            calls = []
            for size in (draw.randrange(1, 5000), draw.randrange(600_000), *edges):
                read, write, output = (draw.randint(0, size // 2) for _ in range(3))
                tokens = size, output, read, write, draw.randint(0, write), draw.randint(0, output)
                names = (f"{kind}_tokens".replace("reasoning", "output_reasoning") for kind in KINDS)
                witness = calc_price(
                    Usage(**dict(zip(names, tokens, strict=True))),
                    model.id,
                    provider_id=provider.id,
                    genai_request_timestamp=when,
                    price_context={"processing": "batch"} if batch else None,
                )
                calls.append((*tokens, float(witness.total_price)))
            yield name, when, batch, np.array(calls)


@pytest.fixture(scope="module")
def drawn():
    found = list(drawn_calls())
    assert len(found) > 1500
    return found


def test_arrays_against_calc_price(drawn):
    for name, when, batch, calls in drawn:
        tokens = {f"{kind}_tokens": column for kind, column in zip(KINDS, calls.T, strict=False)}
        np.testing.assert_allclose(
            Prices().cost(name, **tokens, when=when, batch=batch), calls[:, -1], 1e-12, 0, err_msg=name
        )


def test_logs_against_calc_price(drawn):
    rows = [(name, when, batch, *call) for name, when, batch, calls in drawn for call in calls]
    frame = pd.DataFrame(
        rows, columns=["model", "started_at", "batch", *(f"{kind}_tokens" for kind in KINDS), "witness"]
    )
    log = read_log(frame.assign(task="t", run_id=frame.index, attempt=1))
    costs = log.query("SELECT cost_usd FROM calls ORDER BY run_id::INTEGER")["cost_usd"]
    np.testing.assert_allclose(costs, frame["witness"], rtol=1e-12, atol=1e-12)


def test_off_peak_hours_in_a_log_against_calc_price():
    times = [datetime(2025, 6, 1, tzinfo=UTC) + timedelta(minutes=minutes) for minutes in (29, 30, 989, 990)]
    usage = {"input_tokens": 1000, "output_tokens": 100}
    witness = [
        float(calc_price(Usage(**usage), "deepseek-chat", genai_request_timestamp=at).total_price) for at in times
    ]
    frame = pd.DataFrame(
        {"task": "t", "run_id": range(4), "attempt": 1, "model": "deepseek-chat", "started_at": times} | usage
    )
    assert len(set(witness)) == 2
    assert read_log(frame).attempts("t").stages["generation"].usd == pytest.approx(witness)


@pytest.mark.parametrize(
    "model",
    [
        "my-own-model",
        "deepseek-r1-distill-llama-70b",
        "ollama/deepseek-r1",
        "claude-3-haiku-my-tune",
        "",
        "gpt-",
    ],
)
def test_an_unknown_or_loosely_matched_model_has_no_price(model):
    assert Prices().cost(model, 1000, 100) is None
    assert "no price" in Prices().source(model)


def test_a_model_listed_at_nothing_has_no_price():
    free = [
        model.id
        for provider in providers
        if provider.id == "openrouter"
        for model in provider.models
        if not model.get_prices(NOVEMBER).input_mtok
    ]
    assert free
    assert all(Prices().cost(f"openrouter/{model}", 1000, 100, when=NOVEMBER) is None for model in free)


@pytest.mark.parametrize(
    ("written", "listed"),
    [
        (" GPT-4o ", "gpt-4o"),
        ("openai/gpt-4o", "gpt-4o"),
        ("openai:gpt-4o", "gpt-4o"),
        ("azure/gpt-4o", "gpt-4o"),
        ("gpt-4o-2024-08-06", "gpt-4o"),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("vertex_ai/gemini-2.5-pro", "gemini-2.5-pro"),
        ("gemini/gemini-2.5-pro", "gemini-2.5-pro"),
        ("models/gemini-2.0-flash-001", "gemini-2.0-flash"),
    ],
)
def test_names_as_logs_spell_them(written, listed):
    witness = calc_price(Usage(input_tokens=1000, output_tokens=100), listed, genai_request_timestamp=NOVEMBER)
    assert Prices().cost(written, 1000, 100, when=NOVEMBER) == pytest.approx(float(witness.total_price))


def test_source_names_the_rate_and_its_date():
    assert Prices().source("gpt-4o", NOVEMBER) == (
        f"openai gpt-4o: $2.50 in, $10 out per million tokens ({Prices().version}, on 2026-11-30)"
    )


def own(tmp_path, text):
    (tmp_path / "rates.csv").write_text(text, encoding="utf-8")
    return read_prices(tmp_path / "rates.csv")


def test_a_price_file_overrides_by_date_size_and_batch(tmp_path):
    prices = own(
        tmp_path,
        "model,input_mtok,output_mtok,cache_read_mtok,from_date,above_tokens,batch\n"
        "gpt-4o,2,8,1,2026-06-01,,\ngpt-4o,1,4,,2026-11-01,,\ngpt-4o,3,6,,2026-11-01,1000,\n"
        "gpt-4o,0.5,2,,2026-11-01,,yes\nlocal,0,0,,,,\n",
    )
    in_month = {month: {"when": datetime(2026, month, 1)} for month in (5, 6, 11)}
    assert prices.cost("gpt-4o", 1e3, 1e3, **in_month[5]) == pytest.approx(0.0025 + 0.01)
    assert prices.cost("gpt-4o", 1e3, 1e3, cache_read_tokens=500, **in_month[6]) == pytest.approx(0.0015 + 0.008)
    assert prices.cost("gpt-4o", [1000, 1001], 0, **in_month[11]) == pytest.approx([0.001, 0.003003])
    assert prices.cost("gpt-4o", 1e3, 1e3, batch=True, **in_month[11]) == pytest.approx(0.0025)
    assert prices.cost("ollama/local", 1e3, 1e3) == 0
    assert prices.cost("openai/GPT-4o-2024-08-06", 1e3, 0, **in_month[11]) == pytest.approx(0.001)
    assert prices.cost("gpt-4o-mini", 1e6, 0, **in_month[11]) == pytest.approx(0.15)
    assert prices.models()[:2] == ["gpt-4o", "local"]
    assert "(rates.csv, on" in prices.source("local")
    assert hash(prices) == hash(read_prices(tmp_path / "rates.csv"))


def test_a_price_file_as_a_german_spreadsheet_saves_it(tmp_path):
    prices = own(tmp_path, "Preise;;;\n\nModel;Input (MTok);Output (MTok);From date\nm;$1,25;10;01.11.2026\n")
    assert prices.cost("m", 1e6, 1e5, when=NOVEMBER) == pytest.approx(2.25)
    assert prices.cost("m", 1e6, 1e5, when=datetime(2026, 10, 31)) is None


def test_a_price_files_problems_come_together(tmp_path):
    with pytest.raises(InputError) as raised:
        own(
            tmp_path,
            "model,input_mtok,output_mtok,cache_raed_mtok,from_date\na,,1\nb,-1,1\nc,1,1,,01/02/2026\nd,1,1\nd,2,1\n",
        )
    expected = [
        "cache_read_mtok?",
        "row 2, input_mtok",
        "row 3, input_mtok",
        "day or the month",
        "another price in row 5",
    ]
    assert all(part in problem for part, problem in zip(expected, raised.value.problems, strict=True))


def test_importing_the_model_loads_no_heavy_library():
    code = "import sys, loopcalc.logs.log, loopcalc.sheets.prices\n"
    code += "print({'duckdb', 'pandas', 'genai_prices'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
