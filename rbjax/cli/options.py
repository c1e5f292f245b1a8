"""The command line's grammar. Values stay text here: the library checks them, with one set of messages."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

import rbjax
from rbjax.cli import output

_POLICIES = (
    "id, random_tiebreak, priority, lp_index, whittle, myopic, uniform_random, ftva, set_expansion, "
    "set_expansion_lp_index, set_optimization, two_set, diffusion, lp_update, round_robin, passive, "
    "module:name, or a policy's .json file"
)
_PROBLEM = "a built-in name (see: rbjax instances), or a .json, .npz, .csv, .xlsx, .mat or .npy file"
_HELP = {
    "--set": "a parameter of a built-in problem or a key of a file, such as k=5; may be repeated; in a study, "
    "lists such as seed=0,1,2 or seed=0..199 give an instance for each value",
    "--axes": "how a file holds its transitions: sas for [s][a][s'], ass for [a][s][s'], or ssa for [s][s'][a]",
    "--budget-fraction": "α, in place of the problem's own",
    "--budget": "a whole number of active arms, in place of the problem's own budget",
    "--constraint": "at_most or exactly, in place of the problem's own",
    "--horizon": "add up the rewards of this many steps, in place of the long-run average; needs a start",
    "--discount": "count step t discount^t times, in place of the long-run average; needs a start",
    "--policy": f"{_POLICIES} (default: id)",
    "--unvisited": "return (default) or uniform: the single-arm policy in states that the LP never visits",
    "--order": "for priority: the states, most urgent first, such as 3,2,1,0",
    "--scores": "for priority: a score for each state; write --scores=-1,2 if the first is negative",
    "--no-shuffle": "for id with several kinds of arm: keep the problem's order",
    "--arms": "N, such as 500 or 1e6",
    "--steps": "measured steps (default: at least 1,000, from the mixing time)",
    "--burn-in": "steps before measuring (default: from the mixing time, and longer until the checks pass)",
    "--replications": "independent runs (default: 32 to 1,024, by their cost)",
    "--seed": "default: 0",
    "--start": "a state, a distribution such as 0.5,0.5, uniform or stationary (default: the problem's own)",
    "--engine": "auto (default), per_arm, counts or hybrid",
    "--rel-error": "add or lengthen replications until the 95%% interval is within this share of the gap, such as 0.01",
    "--max-work": "the cap on each row's work for --rel-error and for longer runs, in arm-steps (default: 1e11, 3e10)",
    "--no-control-variates": "report the plain mean",
    "--schedule": "cpu or gpu: how batches are laid out (default: by the device); results do not depend on it",
    "--true-gap": "find the bound's slack, and the exact optimum at small N, even where that is not cheap",
    "--no-true-gap": "find neither",
    "--model": "plan on this problem, such as one from from-log, and run on the other",
    "--by-arm": "a .csv file for each arm's calls and reward",
    "--min-arms": "fit only N from this on",
    "--scheduler": "the address of a Dask scheduler, such as tcp://node01:8786, whose workers do the simulating",
    "--json": "print JSON",
    "--quiet": "show no progress",
    "--all": "print every row, fit and difference, not only what fits a screen",
    "--dry-run": "say what the study would run and about how long it would take, and stop",
    "--transpose": "for a table: a line for each N and a column for each policy",
}
_ACTIONS = {"--set": "append"} | dict.fromkeys(("--json", "--all", "--transpose", "--dry-run"), "store_true")
# Each of these sets a keyword of the library to True or False.
_SWITCHES = {
    "--no-shuffle": ("shuffle", False),
    "--no-control-variates": ("control_variates", False),
    "--quiet": ("progress", False),
    "--true-gap": ("true_gap", True),
    "--no-true-gap": ("true_gap", False),
}
_OF_PROBLEM = "--set --axes --budget-fraction --budget --constraint --horizon --discount --start"
_OF_POLICY = "--policy --unvisited --order --scores --no-shuffle"
_OF_RUN = (
    "--steps --burn-in --replications --seed --engine --rel-error --max-work --no-control-variates --schedule "
    "--scheduler --json --quiet"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        output.tell(f"Error: {message}. See: {self.prog} --help")
        self.exit(2)

    def _print_message(self, message: str, file: object = None) -> None:
        """Prints the help or the version. argparse's own hides a failure to do so."""
        output.show(message, end="")


def _command(name: str, summary: str, shared: str, problem: Mapping[str, str] = {}, **own: str) -> _Parser:
    """With some of the `shared` options, and its `own`, each with its help. `problem` describes its first argument."""
    command = _Parser(prog=name, description=summary, add_help=False)
    first: dict[str, Any] = {"metavar": "PROBLEM", "help": _PROBLEM, **problem}
    command.add_argument("problem", **first)
    options = {option: _HELP[option] for option in shared.split()}
    options |= {f"--{option}".replace("_", "-"): text for option, text in own.items()}
    for option, text in options.items():
        if option in _SWITCHES:
            keyword, value = _SWITCHES[option]
            command.add_argument(option, help=text, action="store_const", const=value, dest=keyword)
        else:
            command.add_argument(option, help=text, action=_ACTIONS.get(option, "store"))
    return command


_COMMANDS = [
    _command(
        "study",
        "Measure how the gap shrinks with N. --policy, --arms and the budgets take comma lists.",
        f"--arms {_OF_POLICY} {_OF_PROBLEM} --model --by-arm --min-arms {_OF_RUN} --true-gap --no-true-gap "
        "--all --dry-run",
        {"nargs": "+", "help": f"{_PROBLEM}; or one .toml file that describes the whole study"},
        arms="values of N, such as 1e2,1e3,1e4 (default: 100,300,1000,3000,10000)",
        out="a folder for the tables and the figure; the work is saved there, and the same command carries on",
    ),
    _command(
        "simulate",
        "Estimate one policy's reward and gap at one N.",
        f"--arms {_OF_POLICY} {_OF_PROBLEM} --model --by-arm {_OF_RUN}",
    ),
    _command(
        "analyze",
        "Solve the LP, and say which policies carry a guarantee.",
        f"{_OF_PROBLEM} --unvisited --json",
        arms="also find the exact optimum for this small N",
    ),
    _command(
        "act",
        "Say what a policy does now, when the arms are in the problem's start.",
        f"--arms {_OF_POLICY} {_OF_PROBLEM} --seed --json",
        policy=f"{_POLICIES} (default: whittle)",
        memory="a file that carries the step and the policy's memory to the next call; the first call makes it",
    ),
    _command(
        "from-log",
        "Estimate a problem from a log of what the arms did.",
        "--set --budget-fraction --budget --constraint --horizon --discount --start --json",
        {"metavar": "LOG", "help": "a .csv or .xlsx file with the columns arm, step, state and action"},
        population="individuals (default), types (one for each group) or identical",
        every="how long a step is: day, week, month or a number (default: 1, or the usual gap between dates)",
        out="a .json or .npz file for the problem",
    ),
    _command(
        "limit",
        "Compute the constant in the ID policy's gap, lim √N·gap.",
        f"{_OF_PROBLEM} --unvisited --seed --json",
        rel_error="the share of the constant that its 95%% interval may span on each side (default: 0.005)",
        max_work="the cap on the work of one attempt, in arm-steps (default: 1e11)",
    ),
    _command(
        "slack",
        "Compute the part of every gap that is the bound's own, lim √N·(bound − optimum).",
        f"{_OF_PROBLEM} --seed --json --quiet",
        rel_error="the share of the top that each simulated end's 95%% interval may span on each side (default: 0.01)",
        max_work="the cap on the work of foresight, and of each policy that is tried, in arm-steps (default: 1e11)",
    ),
    _command(
        "index",
        "Compute Whittle, Gittins or LP indices, or a table of Gittins indices.",
        f"{_OF_PROBLEM} --json",
        {"help": f"{_PROBLEM}; or bernoulli or normal, for a table"},
        kind="whittle (default), gittins or lp",
        discount="default: the problem's, or else 1 (the average reward) for whittle, and 0.9 for gittins",
        size="a table's extent: a and b, or n, run from 1 to this (default: 10)",
    ),
    _command(
        "tune",
        "Improve the ID policy's single-arm probabilities for one N.",
        f"{_OF_PROBLEM} --unvisited --seed --json --quiet",
        arms="N (default: 100)",
        iterations="gradient steps (default: 80)",
        out="a .json file for the tuned policy, which --policy accepts",
    ),
    _command(
        "trace",
        "Draw the arms over time under each of a comma list of policies.",
        f"--arms {_OF_POLICY} {_OF_PROBLEM} --seed",
        kind="histogram (default; animated in a .gif, otherwise the last frame), ids or series",
        replications="more than one gives mean curves with bands, on the fastest engine (default: 1)",
        steps="default: those of the horizon or the discount, or else 1,000",
        frames="stretches of time to average over (default: 200)",
        out="a .gif, .png, .pdf or .svg file (required)",
    ),
    _command(
        "plot",
        "Redraw a saved study, or export its table, without simulating.",
        "--min-arms --transpose",
        {"metavar": "DIR", "help": "the folder that study --out named"},
        kind="gap, semilog, ratio, scaled (√N·gap), cdf, budget, steps or groups (default: by what the study varies)",
        quantity="for a table: gap (default), true_gap, scaled, total_gap (N·gap), reward or ratio",
        caption="for a .tex table",
        label="for a .tex table",
        out="a .png, .pdf, .svg, .md, .tex, .html or .csv file (default: DIR/KIND.png)",
    ),
    _command(
        "instances",
        "List the built-in problems, or write one out to edit.",
        f"{_OF_PROBLEM} --json",
        {"nargs": "?", "metavar": "NAME", "help": "the problem to write out"},
        out="a .json or .npz file (default: JSON on standard output)",
    ),
    _command(
        "bench",
        "Measure this machine's throughput over N and replications.",
        f"{_OF_PROBLEM} --policy --schedule --json",
        {"nargs": "?", "default": "flappy-bird"},
        engine="per_arm (default), auto, counts or hybrid",
        arms="default: 1e2,1e3,1e4,1e5,1e6",
        replications="default: 1,32,1024",
        out="a folder for bench.csv and bench.png",
    ),
]


def parser() -> argparse.ArgumentParser:
    """For all the commands."""
    root = _Parser(prog="rbjax", description="Simulates restless bandits and weakly coupled MDPs.")
    root.add_argument("--version", action="version", version=f"rbjax {rbjax.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        summary = command.description
        commands.add_parser(command.prog, help=summary, description=summary, parents=[command], allow_abbrev=False)
    return root
