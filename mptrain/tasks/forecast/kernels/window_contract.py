"""The columns that the kernel of windows and its callers agree on."""

# Of a view.
TAKES_LOGARITHM, SEASON_DECAY, REACH, MEMORY, VIEW_WORDS = range(5)
# Of a season.
PERIOD, SMOOTHING, SEASON_WORDS = range(3)
# Of a window's units: the divisor of its values, the mean change in one step, and what was added
# before the logarithm was taken, or NaN if none was.
SCALE, STEP_CHANGE, SHIFT, UNIT_WORDS = range(4)
# The facts that follow a window's values and its season. The last are the shares of known values
# in ever longer stretches before the cut.
NOISE, VARIATION, ROUGHNESS, SLOPE, AGE, ZEROS, LOGARITHM, STRENGTH, PRESENCE = range(9)
FACTS = PRESENCE + 4
