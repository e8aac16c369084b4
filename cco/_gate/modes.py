"""The modes in which a verdict can be made. Stores keep these words."""

LIVE = "live"  # the ledgers decide
SHADOW = "shadow"  # every call runs, and the gate notes what it would have done
FIXED = "fixed"  # a calibrated threshold decides
WARM_START = "warm start"  # a labelled call from a log, which is only learned from
