"""The native transport: msgpack frames on a Unix socket."""
