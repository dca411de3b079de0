"""The wire protocol and its clients."""
