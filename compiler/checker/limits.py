"""The sizes beyond which a spec is refused, so that checking any text ends quickly."""

MOST_ELEMENTS = 10**7  # in one array
MOST_STEPS = 10**8
MOST_FEATURES = 2_000  # in a basis
MOST_CALLS = 10_000  # expansions of the spec's own functions
MOST_WORK = 300_000  # unrolled elements of all the expressions evaluated
DEEPEST_EVALUATION = 120  # expressions within expressions, through calls
LONGEST_UNROLLED_LOOP = 256  # a comprehension whose variable sets a size cannot be vectorised
MOST_IMPORTS = 100
LARGEST_DATA_FILE = 100 * 2**20  # bytes
