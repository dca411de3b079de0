"""Calling model providers over HTTP, and classing their errors."""
