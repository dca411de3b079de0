"""HTTP: the gateway to the providers, and the JSON API. Nothing imports this without --http-port."""
