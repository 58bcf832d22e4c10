"""The records and codes that Python and the kernels of costs share.

An event is a choice among actions, or among classes. It is one line, or a line for each action.
"""

from mptrain.online.layout import record_type

# How events are written: under --cb_adf, --cb, --csoaa and --csoaa_ldf.
ACTION_LINES, ACTION_NUMBERS, CLASS_NUMBERS, CLASS_LINES = range(4)
# What the regressor learns. The last two are for classes, whose costs are all known.
METHODS = ("mtr", "ips", "dr")
MTR, IPS, DR, REGRESSION, CLASSIFICATION = range(5)
NO_EXPLORATION, GREEDY, FIRST_ONLY, SQUARECB = range(4)

# A parsed line is a `layout.EXAMPLE` whose `text_label` is one of these roles. Under LISTED its
# first run is the label: pairs of an action's number, or NAMED, and its cost, or NaN.
# `importance` is the probability, or NaN. The roles after SHARED are faults.
PLAIN, LISTED, SHARED, MALFORMED, TOUCHING, BARLESS = range(6)
NAMED = -1

POLICY = record_type(
    i8="form choices action_bits method exploration ranks "
    # The current event. `shared` is where that line starts, and `logged` and `best` are places
    # among the actions; each is -1 if there is none. `fault_line` counts from the event's first.
    "actions shared logged best labeled fault fault_line fault_token warning is_extreme "
    # The events that a blank line has closed, and whether none closed the last.
    "closed closed_labeled fewest_actions most_actions is_open",
    f8="epsilon clip gamma_scale gamma_exponent cost probability",
)

# One action of the current event. `line` is where its line starts, and `start` its features.
# `answer` is what -p prints for it, and `estimate` is the cost that --cb_type dr expects.
ACTION = record_type(i4="number line start count", f4="cost score answer estimate")
ACTION_WORDS = ACTION.itemsize // 4

# The choice in an event that has no actions, which only --lenient lets through.
NO_ACTION = -1

ANSWER_BYTES = 8
# An event's results as numbers. `logged_answer` is the policy's probability of the logged action.
# Its other output has each action's number and answer, then the tag in whole words.
OUTCOME = record_type(
    i8="line", i4="actions best tag_length labeled", f4="cost probability logged_answer loss"
)
