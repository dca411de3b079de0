"""What turns messages into a memo: a model over HTTP, or the built-in digest."""
