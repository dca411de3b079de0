"""The conversation actor, with its state, its ops and its compression job."""
