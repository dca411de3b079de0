"""The transports. Each one hands requests to the router, and knows no other actor."""
