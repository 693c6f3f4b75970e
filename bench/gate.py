"""How often the gate passes the same model, and catches a ten-point drop in one score. `python -m bench.gate`

Each side has 200 generated runs with four scores, failures, turns and tokens. With the same prompts on both sides, luck
decides one run in twenty.
"""

from functools import partial

from tests.support.trials import by_prompt, graded, pass_or_fail, passes

TRIALS = 300
CASES = {
    "graded, mean 80, deviation 15": partial(passes, graded(0.8, 0.15)),
    "graded, mean 70, deviation 25": partial(passes, graded(0.7, 0.25)),
    "pass or fail, 98%": partial(passes, pass_or_fail(0.98)),
    "pass or fail, 90%": partial(passes, pass_or_fail(0.9)),
    "the same, beside three graded": partial(passes, pass_or_fail(0.9), others=graded(0.8, 0.15)),
    "pass or fail, 70%": partial(passes, pass_or_fail(0.7)),
    "pass or fail, 80%, same prompts": partial(passes, by_prompt(0.8, 0.05), same_prompts=True),
    "pass or fail, 90%, 400 runs": partial(passes, pass_or_fail(0.9), sizes=(400, 400)),
}

if __name__ == "__main__":
    for name, trial in CASES.items():
        print(f"{name:34} passes {trial(0, TRIALS):6.1%}  catches {1 - trial(0.1, TRIALS):6.1%}", flush=True)
