"""The sizes past which input is refused."""

WORKFLOW_BYTES = 5 * 1024 * 1024
NODES = 5_000
EACH_NODES = 100  # with those of its sub-workflows
NESTING = 64
PROGRAM_ENTRIES = 100
GATEWAY_BYTES = 16 * 1024 * 1024
MODEL_CALL_S = 600  # through the gateway, to the end of its stream
INPUT_BYTES = 256 * 1024 * 1024
RESPONSE_BYTES = INPUT_BYTES
FAN_OUT_ITEMS = 1_000_000
RUN_ARGUMENT_BYTES = 4 * 1024**3  # all of one run's arguments, as rendered
NODE_ITEMS = 10 * FAN_OUT_ITEMS  # over all the rounds of a run
# Signed documents are RFC 8785 JSON, which has no larger whole number.
SIGNED_INTEGER = 2**53 - 1
