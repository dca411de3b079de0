"""The stated limits of HTTP. Those on connections and queued bytes are the daemon's, shared with the socket."""

from recentd.protocol.limits import MAX_FRAME_BYTES, MIB

MAX_HEAD_BYTES = 64 * 1024
MAX_BODY_BYTES = MAX_FRAME_BYTES  # also once decompressed; a body that is only relayed is not held, and has no limit
MAX_BODY_VALUES = 2_000_000  # a byte of JSON can become thirty in memory
MAX_INSPECTED_BYTES = MIB  # of a reply, or of one event in it; a longer one is relayed unread
HEAD_SECONDS = 120.0  # from the last reply to the end of the next request's headers
CLIENT_SILENCE_SECONDS = 60.0  # while it owes us a body, or takes none of the reply
CONNECT_SECONDS = 10.0
UPSTREAM_SILENCE_SECONDS = 1_800.0  # a call that is not streamed is silent until the model has finished
FIT_SECONDS = 30.0
DRAIN_SECONDS = 15.0  # for the replies under way when the daemon is told to stop
