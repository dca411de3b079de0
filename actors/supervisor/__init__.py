"""The supervisor actor, with its job scheduler and the gate to the model."""
