"""Calling model providers over HTTP, and classifying their errors."""

import sys

# Wherever rich is installed, importing httpx also loads its command line, which takes 3 MB. It copes without.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
