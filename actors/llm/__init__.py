"""Calling model providers over HTTP, and classifying their errors."""
