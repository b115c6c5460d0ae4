"""Write a SYNTHETIC log of three models on the same 300 inputs. No model made these calls.

    python data/paired/generate.py [FILE]

Each input has a difficulty that all the models share, so they tend to fail on the same ones. Tests are the evaluator.
"""

import csv
import math
import random
import sys
from pathlib import Path

SKILL_AND_MS = {"example-small": (1.0, 900), "example-medium": (2.0, 1800), "example-large": (3.2, 3500)}
COLUMNS = "task,run_id,input_id,attempt,model,input_tokens,output_tokens,latency_ms,passed,correct"


def rows(rng):
    for item in range(300):
        difficulty, prompt = rng.gauss(0, 2.2), round(rng.lognormvariate(7, 0.3))
        for model, (skill, ms) in SKILL_AND_MS.items():
            chance = 1 / (1 + math.exp(1.5 * (difficulty + rng.gauss(0, 0.7) - skill)))
            run = "SQL from questions", f"{item}@{model}", item
            for attempt in (1, 2, 3):
                passed, length = int(rng.random() < chance), rng.lognormvariate(0, 0.3)
                tokens = prompt + 400 * (attempt - 1), round(300 * length)
                yield *run, attempt, model, *tokens, round(ms * length), passed, passed
                if passed:
                    break


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("log.csv")
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS.split(","), *rows(random.Random(15))])
