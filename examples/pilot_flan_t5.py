"""Pilot a real model on the CPU: flan-t5-base answers made-up puzzles, and judges its own answers.

    pip install torch transformers
    python examples/pilot_flan_t5.py pilot out    # measure 100 puzzles
    python examples/pilot_flan_t5.py plan out     # write their labels, and plan
    python examples/pilot_flan_t5.py fresh out    # check a forecast for other exits on 200 new puzzles

Code knows each puzzle's answer. It is logged as ``correct`` and plays no part in the loop.
"""

import argparse
import random
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import loopcalc
from loopcalc import Call, pilot

MODEL = "google/flan-t5-base"
# Assumed, in USD per million tokens. The model runs locally and nobody is billed.
INPUT_MTOK, OUTPUT_MTOK = 0.10, 0.40

PEOPLE = ("Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gus", "Hana")
THINGS = ("key", "book", "lamp", "coin", "map", "cup", "pen", "hat")
ROOMS = ("kitchen", "garden", "attic", "garage", "office", "cellar", "hall", "shed")

TASK = loopcalc.Task(
    task="where is it",
    deterministic_alternative=False,  # the puzzles stand in for questions that code cannot answer
    tolerated_latency_ms=4000,
    monthly_budget_usd=2.5,
    monthly_volume=100_000,
    max_attempts=4,
    min_score=0.4,
)
# Far from the pilot's exits, to test the forecast. They let many wrong answers through, so no plan chooses them.
OTHER_EXITS = {"max_attempts": 2, "min_score": 0.163}


@dataclass(frozen=True)
class Puzzle:
    facts: str
    thing: str
    room: str


def puzzle(seed):
    """Three people each have a thing and are in a room. Finding a thing takes two of the six facts."""
    rng = random.Random(seed)
    people, things, rooms = (rng.sample(names, 3) for names in (PEOPLE, THINGS, ROOMS))
    facts = [f"{person} has the {thing}." for person, thing in zip(people, things, strict=True)]
    facts += [f"{person} is in the {room}." for person, room in zip(people, rooms, strict=True)]
    rng.shuffle(facts)
    return Puzzle(" ".join(facts), things[0], rooms[0])


class Model:
    def __init__(self):
        torch.set_num_threads(1)
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
        self.yes_no = [self.tokenizer(word).input_ids[0] for word in ("yes", "no")]
        self.generate(puzzle("warm-up"), None)  # the first call also reads the weights from disk

    @torch.inference_mode()
    def generate(self, item, feedback):
        text = " ".join(filter(None, [item.facts, feedback]))
        prompt = self.tokenizer(f"{text}\nWhich room is the {item.thing} in?", return_tensors="pt")
        tokens = self.model.generate(**prompt, do_sample=True, max_new_tokens=6)[0, 1:]
        answer = self.tokenizer.decode(tokens, skip_special_tokens=True).lower().removeprefix("the ")
        named = set(re.findall("[a-z]+", answer)) & set(ROOMS)
        return Call(answer, correct=named == {item.room}, **usage(prompt, len(tokens)))

    @torch.inference_mode()
    def evaluate(self, item, answer):
        """The score is the chance of "yes" against "no" as the judge's first token."""
        question = f"{item.facts}\nIs the {item.thing} in the {answer}? Answer yes or no."
        prompt = self.tokenizer(question, return_tensors="pt")
        start = torch.tensor([[self.model.config.decoder_start_token_id]])
        logits = self.model(**prompt, decoder_input_ids=start).logits[0, 0, self.yes_no]
        score = round(logits.softmax(0)[0].item(), 4)
        return Call(score=score, feedback=f"The {item.thing} is not in the {answer}.", **usage(prompt, 1))


def usage(prompt, output_tokens):
    input_tokens = prompt.input_ids.shape[1]
    usd = round((input_tokens * INPUT_MTOK + output_tokens * OUTPUT_MTOK) / 1e6, 12)
    return {"model": MODEL, "input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": usd}


def run(name, count, task, log):
    model = Model()
    torch.manual_seed(count)
    puzzles = [puzzle(f"{name} {number}") for number in range(count)]
    print(pilot(puzzles, model.generate, model.evaluate, task, log=log, max_cost_usd=0.05))


def plan(folder):
    """Write the labels and the sheet, and print the plan's advice."""
    log = loopcalc.read_log(folder / "log.csv")
    log.query(
        """SELECT task, max(passed)::INTEGER AS judge_pass, max(correct)::INTEGER AS human_pass
        FROM calls GROUP BY task, run_id, attempt ORDER BY min(started_at)"""
    ).to_csv(folder / "labels.csv", index=False)
    loopcalc.write_tasks([TASK], folder / "tasks.csv")
    print(loopcalc.plan(TASK, log)[0].answer)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("pilot", "plan", "fresh"))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.step == "pilot":
        run("pilot", 100, TASK, args.folder / "log.csv")
    elif args.step == "plan":
        plan(args.folder)
    else:
        run("fresh", 200, TASK.replace(**OTHER_EXITS), args.folder / "fresh.csv")


if __name__ == "__main__":
    main()
