"""The wording of every note, caution and reason.

A field's format is the name of a function in ``FORMATS``, ``some noun`` for a count with its noun, or one of
Python's own. ``{field:?text}`` gives the text only where the field has a value.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, unique
from typing import Any

from loopcalc.formatting import (
    UNKNOWN,
    cents,
    chance,
    count,
    listed,
    ms,
    ms_rounded,
    number,
    percent,
    points,
    rounded,
    some,
    typed,
    usd,
)


@unique
class Kind(Enum):
    # What is wrong with a task.
    LIST_LENGTH = "the list needs 1 to {most} values."
    NOT_A_NUMBER = "{number} is not a number."
    NOT_A_SHARE = "{number:g} is outside 0 to 1.{percent:? Write {share:g} or {number:g}%.}"
    BELOW_ONE = "{number:g} is below 1."
    NOT_POSITIVE = "{number:g} is not above 0. Leave the cell empty for none."
    NEGATIVE = "{number:g} is negative."
    PAST_LIMIT = "{number:g} is past the limit of {most:count}."
    OUT_OF_ORDER = "{number:g} is below {column} ({least:g}). Are the columns swapped?"
    TOO_MANY_CANDIDATES = "with max_attempts, that is past the limit of {most} candidates in a run."
    NO_NAME = "a task needs a name."
    NAME_TWICE = "another task has this name too. Give each task its own."
    NOT_OWN_COLUMN = "a column of your own cannot have the name of one that loopcalc reads."
    NEEDS_NEVER_PASSED = "a pilot's counts need it. Write 0 if every run passed."
    NEEDS_PASSES = "never_passed needs the counts of the runs that passed."
    NEEDS_CAP = "exits, max_attempts: a loop needs a cap."
    TOO_FEW_PASS = (
        "the first attempt cannot pass {rate:.1%} of the time if the evaluator passes {error:.1%} even of bad "
        "answers. Check false_pass_rate and false_fail_rate."
    )
    TOO_MANY_PASS = (
        "the first attempt cannot pass {rate:.1%} of the time if the evaluator fails {error:.1%} even of good "
        "answers. Check false_pass_rate and false_fail_rate."
    )

    # What the figures rest on.
    FROM_RISK = "Assumed from the risk {risk}: {exits:columns}."
    CAP_FROM_LOG = (
        "The sheet has no max_attempts; {cap} is the log's cap{others:?, and its runs show {others:columns}}."
    )
    STALLS_GO_ON = (
        "The sheet has no min_gain, so the runs that the log stops for no_progress go on here. To stop them as the "
        "log does, set it to {gain:exact}."
    )
    VOLUME_FROM_LOG = "The sheet has no monthly_volume; {volume:count} is the rate of the log's last {days:some day}."
    FEW_DAYS = "The volume rests on only {days:some day} of the log, so the bill may be far off. Give monthly_volume."
    VOLUME_IS_MOVING = (
        "The log's runs went from {was:count} to {now:count} a month. The figures are for the latter, and the bill's "
        "range allows for a further such move. Give monthly_volume if you know next month's."
    )
    LOG_IS_BUSIER = (
        "These figures are for {volume:count} items a month, but the log's last {days:some day} ran at {logged:count}, "
        "which costs {times:number} times as much. Leave monthly_volume blank to take the log's or, if the fall is "
        "planned, give monthly_volume_p95."
    )
    PART_ADMITTED = "Under admit_share, {share:percent} of the items enter the loop. Rates and waits are of those."
    NO_TASKS = "There is no task: {log:?the log has no runs to make one from, so }give a task sheet or a log of runs."
    NOT_IN_LOG = "The log has no runs of this task, so the sheet's guesses stand."
    NOT_IN_LABELS = "The labels have no rows of this task, so the sheet's guesses stand."
    MODEL_CHANGED = "The model changed on {day}, so only the {runs:count} runs since then are used."
    RUNS_CHANGED = "The cost or the attempts of a run have changed, so only the {runs:count} runs since {day} are used."
    RUNS_CHANGED_LATELY = (
        "The cost or the attempts of a run changed on {day}. The runs since cost {new:usd} each, and all those used "
        "{old:usd}. If the change is here to stay, give only the log from that day."
    )
    FEW_ON_NEW_MODEL = (
        "The last {runs:some run} used another model. That is too few to stand for next month, so all runs are used."
    )
    REPRICED = "Prices differ from those in the log's time, so the forecast takes those of {day}."
    OVERHEAD = "Calls outside the attempts add {usd:usd}{ms:? and {ms:ms}} to an average run."
    ALTERNATIVES = (
        "The log has {models} models on the same inputs. These figures are those of {used}; name another, or a ladder, "
        "in swap_model."
    )
    REPLAYED = "Replayed on the {runs:some input} that it shares: {models:ladder}."
    SWAP_AT_EQUAL_QUALITY = "swap_model changes only the price: it assumes equal quality, which a pilot could test."
    THINNED = "This view uses {used:count} of the {runs:count} runs; commands and reports use all."
    EXTRAPOLATED_RATES = (
        "From attempt {attempt} the pass rates are extrapolated ({rates:rates}): the items left are harder."
    )
    NO_VERDICTS = "The log has no verdicts: each run is replayed as it was, and its last answer is delivered."
    TIMEOUTS_STAY = (
        "No one clock explains the {runs:some run} that ran out of time, so they stay stopped, and count as "
        "no_progress."
    )
    NO_EVALUATION = "The log has no evaluation calls, so none is counted."
    EVALUATION_FROM_SHEET = "The log has no evaluation calls, so the sheet supplies them."
    COST_FROM_SHEET = "The {stage} has no price in {attempts:some logged attempt}, so the sheet's cost stands in."
    COST_UNKNOWN = (
        "The {stage} has no price in {attempts:some logged attempt}, so the cost is unknown. "
        "Add the model to a price file."
    )
    PRICED_AS = "Priced as {source}."
    RATE = (
        "{model}: {input:rate} in, {output:rate} out per million tokens"
        "{above:?, more above {above:count} input tokens} ({source}, on {day})"
    )
    PRICE_LISTS = "{own:?{own}, then }{library}{day:?, with models up to {day}}"
    NOT_LISTED = "{model}: no price in {lists}"
    NO_PRICE = "{model} has no known price, so its cost is unknown. Add it to a price file."
    TOKEN_COLUMNS_UNUSED = "Token growth, caching and batch rates count only where cost is priced from tokens."
    CLOCK = (
        "The clock is {clock:ms}{short:?, shorter than one attempt's p95, so it cannot clear the latency gate}."
        "{cut:? It cuts off {cut:percent} of runs.}"
    )
    CUT_OFF_UNKNOWN = (
        "The clock cuts runs off. Without p50 times it is unknown how many, and so are pass rate and cost."
    )
    CLOCK_LEFT_OUT = "Without p50 and p95 times, the figures are those of runs that the clock does not cut off."
    UNREAD_IN_SHEET = "These columns of {file} are not read: {columns:ten}."

    # Gates.
    NEEDS = "needs {columns:listed}"
    STAGE_COST = "{stage}_cost_usd (or tokens and a model with a price)"
    NEEDS_AGREEMENT = "needs evaluator_agreement, or labels on passed and failed answers"
    PRICE_FOR = "a price for {models:few}"
    EVERY_COST = "a cost, or a model and tokens, for every call in the log"
    ANY_RATES = "pass_rates (or pilot counts, or a log)"
    NO_RUNS_TO_TEST = "admit_share is 0, so the loop has no bill to test"
    IN_DOUBT = "{detail}, but a doubt about the log could turn that: {doubt:clause}"
    NEEDS_A_MODEL = "it needs a model"
    CODE_CAN_DO_IT = "plain code can do it"
    AGREEMENT = (
        "{unsure:?too few labels to tell: }agreement {value:percent}, minimum {limit:percent}"
        "{chance:?, but no better than chance}{labels:? ({labels:some label}: {low:percent} to {high:percent})}"
    )
    CEILING_WAIT = "ceiling {value:wait}, tolerated {limit:wait}{times:? ({times:times})}"
    P95_WAIT = "p95 {value:wait} (ceiling {ceiling:wait}), tolerated {limit:wait}{times:? ({times:times})}"
    CEILING_BILL = "ceiling {value:usd} a month, budget {limit:usd}{times:? ({times:times})}"
    MEASURED_BILL = "a whole month's spend is {value:cents}, budget {limit:cents}"
    BILL = "{basis} {value:usd} a month (ceiling {ceiling:usd}), budget {limit:usd}{times:? ({times:times})}"
    IF_MODEL_NEEDED = "passes only if it needs a model"
    IF_MORE_AGREEMENT = "passes with {more:points up} more agreement"
    IF_BETTER_THAN_CHANCE = "passes only with an evaluator that fails bad answers more often than good ones"
    IF_FASTER = (
        "fits {cap:?at cap {cap}, or }{clock:?with a clock of {clock:ms down}, or }"
        "if a wait of {wait:ms up} is tolerated"
        "{attempt:? (one attempt alone takes {attempt:ms})}"
    )
    IN_A_BURST = "{detail}{items:?, for the last of a burst of {items:some item}}{limit:?, held back by {limit}}"
    IF_HIGHER_LIMITS = (
        "fits {cap:?at cap {cap}, or }{limits:?with {limits:columns}, or }if a wait of {wait:ms up} is tolerated"
    )
    IF_FEWER_ITEMS = "fits if at most {items:count} of {volume:count} items enter the loop{cap:?, or at cap {cap}}"
    IF_LOWER_CAP = "fits at cap {cap}"
    IF_MORE_BUDGET = "fits only with a budget of {budget:usd up}"
    MORE_LABELS = "about {labels:some more label} would settle it"
    MORE_VARIED_LABELS = "label more answers, good and bad"
    MORE_RUNS = "the limit is inside the 90% range: about {runs:some more run} would settle it"
    TOO_CLOSE = "too close to call: the limit is within one month's luck, so more runs would not settle it"
    COSTS_ARE_GUESSED = "the limit is inside the range of the guessed costs: give a log, or a guess_factor of 1"
    ONLY_CEILING_BILL = (
        "only the ceiling fails: the expected bill is {bill:usd}"
        "{runs:?, and the log of a pilot of about {runs:count} runs would settle it}"
    )
    ONLY_CEILING_WAIT = (
        "only the ceiling fails: 19 runs in 20 are expected in time"
        "{runs:?, and the log of a pilot of about {runs:count} runs would settle it}"
    )
    HOLDS_UP_TO = "Nearest to flipping: {input} is {value:exact}, and it passes as far as {flip:exact} ({basis} basis)."
    WOULD_PASS_AT = "Nearest to flipping: {input} is {value:exact}, and it would pass at {flip:exact} ({basis} basis)."
    NO_GUESS_FLIPS = "No single guess flips the verdict{gates:?: it fails on {gates:listed}}."
    OF_GATE = "{gate}: {note}"
    INSTEAD_CODE = "write it as plain code"
    INSTEAD_PEOPLE = "check the hard constraints in code, and let a person pick among the candidates"
    INSTEAD_FASTER = "generate once and filter by rule, cache, or evaluate offline"
    INSTEAD_CHEAPER = "admit fewer items, pre-check in code, or hand over to people once the budget is spent"

    # Labels.
    JUDGE_PASSES = "The evaluator passes its gate: {why}."
    JUDGE_FAILS = "The evaluator fails its gate, so no loop should rely on it: {why}."
    JUDGE_UNKNOWN = "The evaluator's gate is unknown, with {why}; {more}."
    ONE_TRUTH = "People gave every answer the same verdict, so these labels cannot tell skill from chance."
    PASSED_EVERYTHING = (
        "The evaluator passed every labelled answer. Either it passes everything, which is no better than chance, "
        "or only passed answers were labelled, which cannot give either error rate. {right:percent} of its passes "
        "were right. Label some failed answers too."
    )
    LABELS_BY_VERDICT = (
        "The evaluator passed {own:percent} of the labelled answers and {usual:percent} of the log's, so the labels "
        "are taken to be picked by its verdict. They are weighted to the log's mix, and are then as sure as "
        "{used:count} picked at random."
    )
    NO_PEOPLE = "No person labelled these answers: evaluators can agree and be wrong, so error rates are unknown."

    # Forecasts.
    UNKNOWN_FIGURE = "The {figure} is unknown: it needs {columns:listed}."
    GUESSED = (
        "Guessed: {inputs:names}. The ranges allow for costs and times being off by a factor of {factor:g}, "
        "and for pass rates as unsure as a pilot of ten runs."
    )
    GUESSES_AS_EXACT = "Guessed: {inputs:names}. With a guess_factor of 1, the ranges take them as exact."
    CORRECTNESS_UNKNOWN = "Correctness is unknown: {why}"
    RETRIES_LIFT = "Retries lift the pass rate from {before:percent} to {after:percent}{usd:?, for {usd:usd} a month}."
    IDLE_LOOP = "The loop buys nothing: retries add no passes to the first attempt's{usd:?, for {usd:usd} a month}."
    IDLE_ATTEMPT = "Attempt {first} buys nothing{usd:?, for {usd:usd} a month}: cap {cap} passes as many."
    IDLE_ATTEMPTS = "Attempts {first} to {last} buy nothing{usd:?, for {usd:usd} a month}: cap {cap} passes as many."

    # A plan's reasons.
    NO_LOOP = "No loop: it fails the {gate} gate, so {instead}."
    NONE_ADMITTED = "The sheet admits none of its items."
    GATE_UNKNOWN = "Not funded while its {gate} gate is unknown: {detail}."
    TOO_LITTLE_KNOWN = "Too little is known to plan: it needs {columns:listed}."
    TOO_SLOW = "No loop: no cap or clock meets the tolerated wait{wrong:? without more wrong answers than today}."
    CANNOT_SERVE_ALL = "No loop: the items that have to be served or bypassed take a budget of {usd:usd up}."
    NO_BUDGET = "No loop: its budget is 0."
    KEEP = (
        "Keep {exits:lower exits}{model:? on {model}}{share:?, for {share:items}}"
        "{cap:?, and the spending cap of {cap:usd}}: {outcome}."
    )
    RUN_WITH = (
        "Run it with {exits:lower exits}{share:?, for {share:items}}{cap:?, under a spending cap of {cap:usd}}: "
        "{outcome}{change:?, {change}}."
    )
    A_MONTH = "{usd:usd} a month for {results:count} {counted} results"
    A_RUN = "{usd:usd} a run, and {share:percent} {counted}"
    AGAINST_TODAY = (
        "which is {usd:usd more}{results:? and {results:results more}} than today{same:? for as many results}"
        "{people:?, and leaves people {people:some more item}}{people_usd:?, at {people_usd:usd}}"
    )
    AS_TODAY = "about the same as today"
    NOT_RUN = (
        "{reason}{usd:? That leaves the loop's {usd:usd} a month unspent}"
        "{people:?, and people {people:some more item}}{people_usd:?, at {people_usd:usd}}{usd:?.}"
    )
    MOST_VALUABLE = "{exits:exits} has the highest net value within the limits, {value:usd} a run."
    BEST = "{exits:exits} is the cheapest way to {quality:percent} {counted}, the best that the limits allow."
    NEARLY_BEST = (
        "{exits:exits} is the cheapest way to {quality:percent} {counted}, within a point of the best "
        "({best:percent}) that the limits allow."
    )
    REACHES_MINIMUM = (
        "{exits:exits} is the cheapest policy within the limits that reaches min_pass_rate, or comes nearest."
    )
    BEST_LADDER = (
        "{exits:exits} is the cheapest choice of models that does as well as the best one-model loop"
        "{extrapolated:?. Today's goes beyond the log, so it comes as near to that as the log can show}."
    )
    PART_SERVED = "The budget cannot serve every item; {exits:lower exits} gives the most {counted} results for it."
    FUNDED = "{exits:exits} for {share:items} gives {quality:percent} {counted}, the best use of the money."
    NOT_FUNDED = (
        "Not funded: its cheapest result costs {cost:usd} and is worth {worth:usd}, and other tasks give more for "
        "the money."
    )
    CUT_TO_NOTHING = "from cap {cap} for {share:percent} to nothing"
    CUT_TO_TIGHTER_EXITS = "from cap {cap} for {share:percent} to tighter exits"
    CUT_TO_LESS = "from cap {cap} for {share:percent} to cap {new_cap} for {new_share:percent}"
    NOT_MONEY = "{name}: {value} is not an amount of money."
    MUST_SERVE = "{task} must be served, but no budget can do it. {reason}"
    BUDGET_TOO_SMALL = (
        "A budget of {budget:usd} cannot pay for the tasks that must be served and the items that bypass the loop. "
        "The smallest that works is {smallest:cents}."
    )

    # A plan's cautions.
    TODAY = "Today: {advice:lower}"
    UNCHECKED_GATES = "Gates still unknown: {gates:listed}."
    UNCHECKED = "{gate} ({detail})"
    CAP_MAY_BE_REACHED = "The chance that a month reaches the spending cap, and people take over, is {chance:chance}."
    PEOPLE_COST_MORE = (
        "Raise its budget from {old:cents} to {new:usd up} if you can. Staying within it saves {saved:usd} a month, "
        "and leaves people {people:some more item}, at {people_usd:usd}."
    )
    MAY_LOSE_RESULTS = (
        "Later attempts pass less often than the evaluator passes bad answers, so their passes count as wrong. If they "
        "are right after all, this loses up to {results:some more result} a month."
    )
    RESTS_ON_EXTRAPOLATION = (
        "This rests on extrapolated attempts (pass rate {low:percent} to {high:percent}): pilot it first."
    )
    MINIMUM_NOT_REACHED = (
        "No policy within the limits reaches min_pass_rate, {least:percent}: this one passes {rate:percent}."
    )
    TOO_FEW_SHARED = (
        "The log's models share only {shared:some input}, and choosing among them needs at least {least}. A hundred "
        "or more are better: loopcalc.pilot(items, generate, evaluate, exits, log, models={models})."
    )
    CROSS_VALIDATED = (
        "These figures are cross-validated. On the very inputs that chose the models, as in a forecast, it passes "
        "{rate:percent} for {usd:usd} a run."
    )
    VALUE_INCOMPLETE = "Net value is the goal only once worth_usd, person_cost_usd and wrong_cost_usd are all given."
    PASSES_TAKEN_AS_RIGHT = "The judge's error is unknown, so this net value counts every pass as right."
    PEOPLE_ARE_BETTER = "Handing every item to a person is worth more than any policy."

    # Ways out.
    NO_FEEDBACK = "Every candidate is billed. Assumes that they pass as retries do, though they get no feedback."
    STILL_EVALUATED = "One attempt, still evaluated."
    CLOCK_TOO_SHORT = "One attempt takes longer than this."
    ITEMS_A_MONTH = "{items:some item} a month."
    PERFECT_SCREEN = (
        "The other items get one unchecked answer. Assumes a perfect screen; put its measured rates in "
        "admitted_pass_rates."
    )
    ENOUGH_ALONE = "Assumed{quality:?, at the same quality}. Enough alone at {value:exact}."
    NEVER_ENOUGH = "Assumed{quality:?, at the same quality}. No value is enough alone."
    BATCH_WAITS = "Each call may wait {wait:ms} in the provider's queue."
    DELIVERED_UNCHECKED = "The first answer is delivered unchecked."
    PEOPLE_TAKE_OVER = "People take over on day {day} of an ordinary month."

    # What became of a log's rows, and what was assumed about them.
    UNREAD_COLUMNS = "These columns were not read: {found:ten}."
    READ_AS = "Read as {formats:few}."
    ORPHAN_SCORES = "scores of spans that are not in these files"
    PHOENIX_LIMIT = "A Phoenix export stops at {found:count} rows, its default limit."
    REPEATED_ROWS = "{what} that repeat another's id, or stand in two overlapping files"
    OTHER_SCORES = "scores that are not verdicts: {names:few}"
    VERDICT_FROM_SCORE = "The value of {verdict} is taken from the score named {found:few}."
    NO_VERDICT_SCORE = "No score was taken as the evaluator's verdict. Name it under [scores] in a mapping."
    TASK_FROM_TRACE = "Where no task is logged, the trace's name is the task."
    FROM_ZERO = "Attempts of {found:few} are logged from 0, and counted here from 1."
    ATTEMPTS_BY_ORDER = "Where no attempt is logged, a new one begins with the first generation after an evaluation."
    IGNORED_LABEL = "Spans whose {label} is not that of a loop, and was ignored: {found:count}."
    FETCHED_AGAIN = "stored responses that were fetched again"
    ORPHAN_SPANS = "Spans whose parent is not in these files, so that the export may be partial: {found:count}."
    OTHER_SPANS = "spans with no call or verdict, such as tools and roots"
    EVALUATOR_BY_NAME = "Spans named {found:few} are taken to be the evaluator."
    REPEATING_PARENTS = "parents and agents that repeat the usage of their calls"
    DIFFERING_PARENTS = "Spans with more usage than the calls below them, which alone are counted: {found:count}."
    TOTALS = "rows of totals"
    NO_CALLS = "No model call was found. Does the export have the spans with usage?"
    OUTSIDE_LOOP = "rows in no attempt; their cost counts, and within a run it is that run's overhead"
    NEVER_ENDED = "calls that never ended"
    UNPRICED_MODEL = "calls of a model without a price: {models:few}. Add it to a price file"
    UNPRICED_CALLS = "The cost of {found:some call} of {models:few} is unknown. It takes their tokens and a price."
    NO_MODEL = "calls with tokens, but no model and no cost"
    NO_TOKENS = "calls with no cost, and not both input and output tokens"
    PRICED_FROM_TOKENS = "Calls priced from their tokens, on their own date, with {lists:listed}: {found:count}."
    UNDATED_CALLS = "Calls without a date, which have today's price: {found:count}."
    COSTS_COMPLETED = "Logged costs that left out cached or reasoning tokens, which were added: {found:count}."
    COSTS_MAY_BE_LOW = (
        "Logged costs with no line for their cached or reasoning tokens, which may be too low: {found:count}."
    )
    PROBABLY_THINKING = (
        "Calls with more total_tokens than input plus output; the rest is probably thinking, and is priced as output "
        "where no cost is logged: {found:count}."
    )
    CHECKS_IN_CODE = (
        "Evaluation rows with no model, tokens or cost, taken for checks in code that cost nothing: {found:count}."
    )
    LOGGED_COST_WINS = "The logged cost of {found:few} is used, not that in {file}."
    LOOP_FOUND = (
        "No attempt is logged, so each repeat of {step} is taken to be a retry{judge:?, and {judge} its evaluator}."
    )
    NO_LOOP_FOUND = (
        "No loop was found, so each run is one attempt. Its calls are {steps:ten}. If it does retry, a mapping can say "
        'how: {name:?[stages] evaluation = "{name}" for the span that checks the answer, or }'
        '{model:?[models] evaluation = "{model}" for the model that checks it, or }'
        '[columns] attempt = "where.it.is.logged".'
    )
    VERDICTS_FROM_RETRIES = (
        "No verdict is logged, so a retried attempt had failed, and a run that stopped before attempt {cap} with no "
        "error had passed.{raises:? At the cap, a run with an error had failed and one without had passed.}"
        "{unknown:? The outcome of {unknown:some run} at the cap is unknown: log passed to settle it.}"
    )
    ONLY_CALLS = (
        "This log has calls but no runs, so it tells spend and not retries, pass rates or a run's wait. "
        "Add task and run_id to each row, and if you can attempt, passed and started_at."
    )
    SUMMED_ROWS = "Rows that are totals of many calls: {found:count}. Each counts as one, at the rate of short calls."
    OF_TASKS = "{tasks:few}: {note}"
    FILES_NOT_READ = "These files were not read, as their names do not end like a log's: {found:few}."
    OTHER_LOG_RECORDS = "OTLP log records that are not evaluations"
    METRICS = "batches of OTLP metrics"
    BESIDE_MAPPED_ROWS = "records at {place}, which have fewer of the mapping's columns than the rows have"
    TWIN_SPANS = "second spans of one call, from another instrumentor or a gateway"
    TRACED_TWICE = "spans of calls that another log or trace has too"
    STAMPED_AT_END = (
        "Calls whose one time is taken as their end, since a run's calls would overlap otherwise: {found:count}."
    )
    WAITS_UNKNOWN = (
        "The wait of {found:some run} is unknown, since a call has no duration. They may be the slowest: log every "
        "call's start and end."
    )
    BROKEN_ATTEMPTS = (
        "{found:some attempt}{models:? of {models:few}} ended in an error, and count as failed. If that was an outage, "
        "leave those runs out, or the pass rates are too low."
    )
    EVERY_ROW_REPEATS = (
        "Every row of a file stands {found} times, and each is counted. If it was appended again, remove the copies."
    )
    INPUT_EXCLUDES_CACHE = (
        "Calls whose cache was added to their input, as other calls show that their source leaves it out: "
        "{found:count}."
    )
    UNKNOWN_USAGE = (
        "calls with tokens of an unknown kind or price: {keys:few}. Log their cost, or say under [usage] in a mapping "
        "what they count as"
    )
    UNKNOWN_USAGE_IN_PILOT = "A call's cost is unknown, as is the price of {keys:few} in its usage. Give cost_usd."
    JUDGE_OF_UNKNOWN_COST = (
        "max_cost_usd cannot be kept: evaluate reports no cost. Return a Call with its response, or with cost_usd=0 "
        "if it is a check in code. The log can then be resumed."
    )
    REFUSED_CALLS = "Failed calls whose tokens only the trace store had counted, and which cost nothing: {found:count}."
    TIMED_OUT = "Calls that failed slowly and logged no usage count as free, but may have been billed: {found:count}."
    COST_FAR_OFF = (
        "The logged cost of {found:some call} of {models:few} is {usd:usd}, where the tokens' price is {listed:usd}. "
        "The logged cost is used: correct it if it is wrong, or give the true rate in a price file."
    )
    PRICE_ROW_UNUSED = "The row {found} in {file} does not apply to the log's {models:few}. If it should, spell it so."
    SPELLINGS_JOINED = "Names that differ only in letter case or spacing are one task: {found:few}."
    RUN_IDS_REUSED = "A run_id or a trace that comes back to attempt 1 holds another run, {found:some time}."
    ATTEMPTS_MISSING = (
        "The log skips {found:some attempt}. Each is taken to have failed, at the cost and time of the next one "
        "logged. Log every attempt."
    )
    NOT_AN_ATTEMPT = (
        "{task}, attempt: a run has attempt {attempt:count} and hardly any before it. Count attempts within each run."
    )
    IN_NO_RUN = "Calls for {found:usd} have this task's name but belong to no run, so forecasts leave them out."
    SEVERAL_VERDICTS = (
        "An attempt with several verdicts passes if {rule:rule}{told:?, which agrees with the retries}. "
        "A mapping's votes can say otherwise. If they are separate runs, give each its own run_id."
    )
    NO_READING_FITS = (
        "{task}, passed: attempts have several verdicts, and whether all, a majority or any must pass, the loop did "
        "otherwise on at least {wrong:count} of {attempts:count}. Log one verdict for each attempt, or set votes in "
        "a mapping."
    )
    OUTCOME_ON_EVERY_ROW = "Each row has its run's outcome as passed, so the attempts before the last had failed."
    BLANK_IS_FAILURE = "Only passes are logged, so a blank verdict at the cap is a failure, in {found:some run}."
    BLANK_IS_PASS = "Only failures are logged, so a blank last verdict is a pass, in {found:some run}."
    GAVE_UP = (
        "The loop gave up before the cap, with no reason logged, in {found:some run}. They count as no_progress. "
        "A stop_reason can say otherwise."
    )
    MAY_HAVE_GIVEN_UP = (
        "The log has {found:some run} that stopped unpassed before the cap. They are taken to be cut off, so a "
        "forecast continues them. If the loop gave up, log a stop_reason."
    )
    UNJUDGED_DELIVERED = (
        "An answer with no verdict that was not retried counts as passed, in {found:some run}. Nothing shows that it "
        "was right."
    )
    SCORE_IS_FAULT = "The loop retries where its verdict says yes, so yes is read as a failure."
    CLOCKS_DIFFER = (
        "Evaluations and generations are logged in different time zones, so a run's wait is the sum of its latencies. "
        "Write every time with its zone."
    )
    RUN_TOTALS = "rows that add up their run's calls"
    CALL_ON_SEVERAL_ROWS = "further rows of one call, with its start, duration and tokens"
    ROWS_OF_ONE_CALL = (
        "Rows that repeat another's start, duration and tokens are taken for the same call: {found:count}. If they are "
        "calls of their own, give each a call_id."
    )
    RETRIED_HAD_FAILED = "An attempt that has no verdict and was retried had failed."

    # The month.
    CAP_KEEPS_FIRING = "the cap keeps firing: narrow or split the task, rather than raise the cap"
    CLOCK_KEEPS_FIRING = "the clock keeps firing: split the task, or give it more time"
    RETRIES_STALL = "retries often gain nothing: later attempts are paid for in vain"
    HEALTHY = "healthy: most runs end on quality"
    SINCE = "since {day:day}"
    AGAINST_PLAN = "against the plan"
    MORE_TRIES = (
        "Items need more tries {since}: from {old_attempts:number} to {attempts:number} each"
        "{old_passed:?, and the share that end accepted went from {old_passed:percent} to {passed:percent}}. Find what "
        "changed in the inputs, the prompt or the check, and bring that back to {old_attempts:number} tries."
    )
    LONGER_CALLS = (
        "Prompts and answers are longer {since}: a first try went from {old_tokens:count} to {tokens:count} tokens. "
        "Trim them back to {old_tokens:count}."
    )
    DEARER_MODEL = (
        "It uses a dearer model {since}, and a first try went from {old_usd:usd} to {usd:usd}. Go back from {model} to "
        "{old_model}, unless the results are worth it{old_passed:?: {passed:percent} are accepted, against "
        "{old_passed:percent}}."
    )
    DEARER_CALLS = (
        "A first try costs more {since}: from {old_usd:usd} to {usd:usd}. Check the provider's price, the model and "
        "the use of its cache, and bring it back to {old_usd:usd}."
    )
    DEARER_PRICES = (
        "Its model's price has risen {since}, and a first try went from {old_usd:usd} to {usd:usd}. Allow for that in "
        "its budget, or try a cheaper model on a few items."
    )
    MOVE_BUDGET = (
        "It is heading over its budget{since:?, at the rate that it has had since {since:day}}, with {runs:count} "
        "items this month{planned:? against {planned:count} planned}. Raise its budget from {old:cents} to "
        "{new:cents}, out of the unused budget of {givers:listed}."
    )
    GIVER = "{task} (from {old:cents} to {new:cents})"
    CHANGE_EXITS = (
        "Change {changes:changes}. Then {quality:percent} of items would be {counted}, against {today:percent} now."
        "{least:? Fewer than the sheet's minimum of {least:percent} would pass.}"
        "{unsure:? That goes beyond what the log has seen, so try it on a few items first.}"
    )
    FIX_FINDING = "{what} Found {count:some time}. {fix}"


def ladder(models: Sequence[str]) -> str:
    """As in "small twice, then large"."""
    counts = ((name, len(list(group))) for name, group in itertools.groupby(models))
    return ", then ".join(name + {1: " once", 2: " twice"}.get(times, f" {times} times") for name, times in counts)


def exits(settings: Mapping[str, Any]) -> str:
    """A policy's exits, as in "Cap 3 and a clock of 2,000 ms"."""
    if settings.get("evaluate") == "never":
        return "One unchecked call"
    extras = [f"a clock of {ms_rounded(settings['time_budget_ms'], up=False)}"] if settings["time_budget_ms"] else []
    extras += [f"{name} {settings[name]:g}" for name in ("min_score", "min_gain") if settings.get(name) is not None]
    extras += ["batch prices"] * bool(settings.get("batch"))
    extras += ["no unpassed answer delivered"] * ("on_unpassed" in settings)
    cap = "One attempt (no loop)" if settings["max_attempts"] == 1 else f"Cap {settings['max_attempts']}"
    if settings.get("swap_model"):
        return listed([ladder(settings["swap_model"].split(" > ")), *extras])
    return listed([cap, *extras])


PLAIN_SETTINGS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "max_attempts": ("the most tries for an item", count),
    "time_budget_ms": ("the time limit", ms),
    "admit_share": ("the share of items that it takes", percent),
    "min_score": ("the score that is accepted", number),
    "min_gain": ("the gain in score that earns another try", number),
    "swap_model": ("the models", lambda models: ladder(models.split(" > "))),
    "batch": ("batch prices", typed),
    "evaluate": ("when answers are checked", typed),
    "on_unpassed": ("what becomes of an answer that is never accepted", lambda word: word.replace("_", " ")),
}


def _changes(settings: tuple[Mapping[str, Any], Mapping[str, Any]]) -> str:
    """For a reader who knows no loop's terms."""
    found = []
    for name, (words, write) in PLAIN_SETTINGS.items():
        if name in settings[1] and settings[0][name] != settings[1][name]:
            old, new = ("none" if each[name] is None else write(each[name]) for each in settings)
            found.append(f"{words} from {old} to {new}")
    return listed(found)


def _rates(rates: Sequence[float]) -> str:
    return ", ".join(f"{rate:.0%}" for rate in rates[:4]) + (", ..." if len(rates) > 4 else "")


FORMATS: dict[str, Callable[[Any], str]] = {
    **{write.__name__: write for write in (cents, chance, count, listed, ms, number, percent, points, usd)},
    "all": " ".join,
    "columns": lambda values: ", ".join(f"{name} {typed(value)}" for name, value in values.items()),
    "exact": lambda value: f"{value:,.10g}",
    "ms up": lambda value: ms_rounded(value, up=True),
    "ms down": lambda value: ms_rounded(value, up=False),
    "usd up": lambda value: cents(rounded(value, 0.01, up=True)),
    "points up": lambda value: points(rounded(value, 0.001, up=True)),
    "usd more": lambda value: f"{usd(abs(value))} {'more' if value > 0 else 'less'}",
    "results more": lambda value: some(abs(value), "more result" if value > 0 else "fewer result"),
    "exits": exits,
    "times": lambda times: f"{times:.2g}x" if times < 10 else f"{times:,.0f}x",
    "changes": _changes,
    "day": lambda day: f"{day.day} {day:%B}",
    "few": lambda names: listed(sorted(set(map(str, names))), 5),
    "ten": lambda names: listed(sorted(set(map(str, names))), 10),
    "items": lambda share: "every item" if share == 1 else f"{percent(share)} of the items",
    "lower": lambda sentence: sentence[0].lower() + sentence[1:],
    "clause": lambda sentence: sentence[0].lower() + sentence[1:].removesuffix("."),
    "lower exits": lambda settings: exits(settings) if settings.get("swap_model") else exits(settings).lower(),
    "ladder": ladder,
    "names": lambda names: listed(name.replace("_", " ") for name in names),
    "rate": lambda price: f"${price:.2f}" if price % 1 and round(price, 2) == price else f"${price:g}",
    "rates": _rates,
    "rule": {"all": "all are passes", "majority": "most are passes", "any": "any is a pass"}.__getitem__,
}


class _Field:
    def __init__(self, value: Any, others: Mapping[str, Any]) -> None:
        self.others = others
        self.value = None if isinstance(value, float) and math.isnan(value) else value

    def __format__(self, spec: str) -> str:
        if spec.startswith("?"):
            return "" if self.value is None or self.value is False else spec[1:]
        if self.value is None:
            return UNKNOWN
        if spec == "wait":
            return ms(self.value, min(self.others["value"], self.others["limit"]))
        if spec.startswith("some "):
            return some(self.value, spec.removeprefix("some "))
        return FORMATS[spec](self.value) if spec in FORMATS else format(self.value, spec)


def in_words(kind: Kind, values: Mapping[str, Any]) -> str:
    return kind.value.format_map({name: _Field(value, values) for name, value in values.items()})
