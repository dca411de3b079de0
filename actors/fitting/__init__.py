"""Fitting a provider's whole request for the gateway: which conversation it continues, and what to send instead."""
