"""`recentd run`: one program, with a daemon of its own as its gateway."""

SOCKET_VARIABLE = "RECENTD_RUN"  # tells the program, and so `recentd mcp`, where that daemon listens
