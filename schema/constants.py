"""Facts that the engine defines.

Generated from the Rust in generators/protocol by its generate.py. Do not edit.
"""

ENGINE_VERSION = "0.1.0"
PROTOCOL_DIGEST = "c91005a2"
MAX_BATCH = 256
MAX_QUEUES = 16
MAX_FLOWS = 2048
MIN_SIZE = 64
MAX_SIZE = 9600
FCS_LEN = 4
WIRE_OVERHEAD = 20
SHORTEST_FILLER = 17
PROBE_AT = 42
PROBE_LEN = 18
MOVED_PROBE_LEN = 20
SAMPLE_FLOW_SHIFT = 48
RANDOM_PATTERNS = (
    "poisson",
    "poisson-idle",
    "uniform",
    "normal",
    "gamma",
    "weibull",
    "pareto",
    "self-similar",
)
