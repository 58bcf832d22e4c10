"""The table of flags, and their parser."""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from mptrain.errors import InputError
from mptrain.online.choices import LINKS, LOSSES
from mptrain.online.missing import refusal_of

STANDARD_OUTPUT = ("-", "stdout", "/dev/stdout")
# Examples with at least this many features are shared out by shard. It changes the order of
# their sums, and so the last bits of results: `tools/bench.py online sharding` measures it.
SHARD_FEATURES = 4096
# As in Vowpal Wabbit, any of these starts a daemon. The command takes them off beforehand.
DAEMON_STARTERS = {"--daemon", "--port", "--pid_file"}

log = logging.getLogger("mptrain")


def read_namespaces(text: str) -> str:
    """Return a character for each byte. `\\x20` names a byte by its code."""
    plain = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda m: bytes([int(m[1], 16)]), os.fsencode(text))
    return plain.decode("latin-1")


def read_names(text: str) -> str:
    """Return a list with commas, such as of a table's columns. Repeats of its flag add up."""
    return text


# Names, the value's type (None for a switch), its placeholder, and help.
TABLE_FLAGS: tuple[tuple[str, Any, str, str], ...] = (
    ("--target", str, "COLUMN", "the data is a table, and this column is to be predicted"),
    ("--positive", str, "CLASS", "the class to give the probability of; yes, 1 or the rarer"),
    ("--task", str, "classify|regress", "whether a target of whole numbers holds classes"),
    ("--weight", str, "COLUMN", "each row's importance"),
    ("--shuffle", None, "", "learn the rows in a random order, as those of a sorted file are"),
    ("--drop", read_names, "COLUMNS", "leave these columns out"),
    ("--categorical", read_names, "COLUMNS", "take them as categories, whatever they hold"),
    ("--numeric", read_names, "COLUMNS", "take them as numbers"),
    ("--text", read_names, "COLUMNS", "take them as texts of words"),
    ("--missing", read_names, "TEXTS", "more texts or numbers that mean a missing cell"),
    ("--not-missing", read_names, "TEXTS", "texts such as NA that are real values"),
    ("--decimal", str, "point|comma", "settles numbers such as 1,234"),
    ("--date-order", str, "dmy|mdy", "settles dates such as 01/02/2024"),
    ("--first-year", int, "YEAR", "the earliest year that two digits can mean"),
    ("--sheet", str, "NAME", "a workbook's sheets, or the key of a JSON file's rows"),
    ("--encoding", str, "NAME", "a table's encoding (utf-8)"),
    ("--no-header", None, "", "the table has no header: its columns are 1, 2, 3 and so on"),
    ("--header-line", int, "N", "the line of a table's header"),
)
FLAGS: tuple[tuple[str, Any, str, str], ...] = (
    ("-d --data", str, "FILE", "examples, plain or gzipped, or a table; by default stdin"),
    *TABLE_FLAGS,
    ("--compressed", None, "", "accepted; gzip is recognised by itself"),
    ("--no_stdin", None, "", "never read stdin"),
    ("--strict_parse", None, "", "make a malformed line an error"),
    ("--lenient", None, "", "go on even if many lines or labels look wrong"),
    ("-c --cache", None, "", "keep parsed examples in FILE.cache"),
    ("--cache_file", str, "FILE", "keep them there"),
    ("-k --kill_cache", None, "", "rebuild the cache"),
    ("-b --bit_precision", int, "BITS", "the table has 2^BITS slots (18)"),
    ("--hash", str, "strings|all", "all: hash names of digits too"),
    ("--hash_seed", int, "N", "seed of the hash (0)"),
    ("--noconstant", None, "", "no bias feature"),
    (
        "-q --quadratic",
        read_namespaces,
        "ab",
        "cross two namespaces by first letter, or columns a,b; : is any",
    ),
    ("--cubic", read_namespaces, "abc", "cross three namespaces"),
    ("--interactions", read_namespaces, "abcd", "cross any number of namespaces"),
    ("--lrq", read_namespaces, "abK", "cross two namespaces through K factors a feature"),
    ("--lrqdropout", None, "", "with --lrq, drop half of the factors while learning"),
    ("--lrqfa", read_namespaces, "abcK", "cross all these, with K factors for each other one"),
    ("--ngram", read_namespaces, "[a]N", "add n-grams up to length N"),
    ("--ignore", read_namespaces, "abc", "leave these namespaces out"),
    ("--keep", read_namespaces, "abc", "leave all other namespaces out"),
    ("--loss_function", str, "LOSS", ", ".join(LOSSES)),
    ("--quantile_tau", float, "TAU", "the quantile (0.5)"),
    ("--link", str, "LINK", ", ".join(LINKS)),
    ("--binary", None, "", "predict -1 or 1, and report the share of errors"),
    ("--oaa", int, "K", "K classes, one against all"),
    ("--indexing", int, "0|1", "the first class; by default the labels tell"),
    ("--probabilities", None, "", "with --oaa, print each class's probability"),
    ("--classweight", read_namespaces, "LABEL:X", "multiply the importance of a label's lines"),
    ("--csoaa", int, "K", "K classes, whose costs each line lists"),
    ("--csoaa_ldf", str, "m|mc", "a line for each class; mc learns which is the cheapest"),
    ("--csoaa_rank", None, "", "with --csoaa_ldf, print every class's score"),
    ("--cb_adf", None, "", "a contextual bandit, with a line for each action"),
    ("--cb_explore_adf", None, "", "the same, printing a probability for each action"),
    ("--cb", int, "K", "a contextual bandit with K numbered actions"),
    ("--cb_explore", int, "K", "the same, printing a probability for each action"),
    ("--cb_type", str, "mtr|ips|dr", "how a bandit learns from the logged cost (mtr)"),
    ("--clip_p", float, "P", "learn as if no logged probability were lower (0)"),
    ("--rank_all", None, "", "with --cb_adf or --cb, print every action's score"),
    ("--epsilon", float, "X", "the probability spread over all actions (0.05; 0 for --squarecb)"),
    ("--first_only", None, "", "give all the rest to the first of the best actions"),
    ("--squarecb", None, "", "explore an action less, the worse its score"),
    ("--gamma_scale", float, "X", "how greedy --squarecb is (10)"),
    ("--gamma_exponent", float, "X", "the power of the events by which that grows (0.5)"),
    ("--min_prediction", float, "X", "fix the lowest prediction"),
    ("--max_prediction", float, "X", "fix the highest prediction"),
    ("--sgd", None, "", "plain gradient descent, and only the modes named"),
    ("--adaptive", None, "", "a rate for each feature"),
    ("--normalized", None, "", "updates that do not depend on a feature's scale"),
    ("--invariant", None, "", "importance-aware updates"),
    ("-l --learning_rate", float, "X", "0.5 if adaptive and normalized, else 10"),
    ("--power_t", float, "X", "power of the rate's decay (0.5)"),
    ("--initial_t", float, "X", "where that decay starts"),
    ("--decay_learning_rate", float, "X", "multiplies the rate after each pass (1)"),
    ("--l1", float, "X", "L1 regularisation"),
    ("--l2", float, "X", "L2 regularisation"),
    ("--ftrl", None, "", "learn with FTRL-Proximal"),
    ("--coin", None, "", "learn by coin betting, which needs no learning rate"),
    ("--ftrl_alpha", float, "X", "the rate of --ftrl (0.5), or the first wealth of --coin (4)"),
    ("--ftrl_beta", float, "X", "damps the first steps of --ftrl and --coin (1)"),
    ("--delay", int, "D", "apply each update D examples later"),
    ("--passes", int, "N", "passes over the data (1)"),
    ("--holdout_off", None, "", "learn from every line in every pass"),
    ("--holdout_period", int, "N", "hold out every Nth line (10)"),
    ("--holdout_after", int, "N", "hold out the lines after N"),
    ("--early_terminate", int, "N", "stop after N passes without a better holdout loss (3)"),
    ("-t --testonly", None, "", "predict without learning"),
    ("-i --initial_regressor", str, "FILE", "start from this model: ours or Vowpal Wabbit's"),
    ("-f --final_regressor", str, "FILE", "save the model"),
    ("--vw_model", str, "FILE", "save it as a binary model of Vowpal Wabbit"),
    ("--save_resume", None, "", "accepted; models can be resumed by default"),
    ("--predict_only_model", None, "", "save the weights without the learner's state"),
    ("--readable_model", str, "FILE", "save the model as text"),
    ("--invert_hash", str, "FILE", "the same, with feature names"),
    ("--overwrite", None, "", "let an output replace a file of another kind"),
    ("-p --predictions", str, "FILE", "write predictions; - is stdout"),
    ("-r --raw_predictions", str, "FILE", "write them before clamp and link"),
    ("-a --audit", None, "", "print every example's features and weights"),
    ("-P --progress", str, "N", "a row every N examples; with a decimal point, a factor (2.0)"),
    ("--active", None, "", "say which unlabeled lines are worth a label"),
    ("--simulation", None, "", "with --active, simulate that on labeled data"),
    ("--mellowness", float, "X", "larger asks for more labels (1)"),
    ("--random_seed", int, "N", "seed of active learning and of --lrqdropout (0)"),
    ("--workers", int, "N", "by default, the cores that this process may use"),
    ("--hogwild", None, "", "all workers learn at once; results vary from run to run"),
    ("--shard-features", int, "N", f"share out examples this wide ({SHARD_FEATURES})"),
    ("--mpi", None, "", "under mpiexec, each rank learns a share of the data"),
    ("--split-table", None, "", "with --mpi, each rank holds a share of the table instead"),
    ("--quiet", None, "", "no progress; warnings are still shown"),
    ("--print-json", None, "", "print one JSON object"),
)


class _KeepFirst(argparse.Action):
    """Keeps a repeated flag's first value, and lists the others in `ignored`."""

    def __call__(
        self, parser: argparse.ArgumentParser, flags: Any, value: Any, flag: str | None = None
    ) -> None:
        first = vars(flags).setdefault(self.dest, value)
        if first is not value and first != value:
            vars(flags).setdefault("ignored", []).append((flag, first, value))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _parser(as_text: bool) -> _Parser:
    parser = _Parser(
        "mptrain online",
        usage="mptrain online [FILE] [flags]",
        description="Learn a hashed linear model from a table, or from Vowpal Wabbit's text.",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    for names, kind, placeholder, summary in FLAGS:
        details: dict[str, Any] = {"type": str if as_text else kind, "metavar": placeholder}
        if kind is None:
            details = {"action": "store_true"}
        elif kind is read_namespaces:
            details |= {"action": "extend", "nargs": "+"}
        elif kind is read_names:
            details |= {"action": "append"}
        else:
            details |= {"action": _KeepFirst}
        parser.add_argument(*names.split(), help=summary, **details)
    return parser


def read_flags(arguments: Sequence[str], as_text: bool = False) -> dict[str, Any]:
    """Return the given flags by their long names. `as_text` leaves the values as typed."""
    # argparse takes a number like -1e3, or the class weight -1:2, for a flag unless it has a space.
    negative = re.compile(r"-[\d.]+[eE][-+]?\d+|-\d+:.*")
    words = [f" {word}" if negative.fullmatch(word) else word for word in arguments]
    parsed, rest = _parser(as_text).parse_known_args(words)
    if lacking := [word.partition("=")[0] for word in rest if re.match(r"--.|-[a-zA-Z]", word)]:
        if daemon := DAEMON_STARTERS.intersection(lacking):
            raise InputError(f"{min(daemon)} starts a daemon, which only the command itself may do")
        raise InputError(refusal_of(lacking, [names.split()[-1] for names, *_ in FLAGS]))
    flags = vars(parsed)
    if len(rest) > 1 or (rest and "data" in flags):
        raise InputError(f"one data file at a time: what is {rest[-1]!r} for?")
    if rest:
        flags["data"] = rest[0]
    for flag, first, later in flags.pop("ignored", ()):
        # Vowpal Wabbit takes the first of two numbers. A second file would be lost.
        if isinstance(first, str) and not as_text:
            raise InputError(f"{flag} is repeated, as {first!r} and {later!r}: give one")
        log.warning(f"warning: {flag} is repeated: {first!r} counts, and {later!r} does not")
    return flags
