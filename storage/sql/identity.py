"""Which daemon uses the store, and how it tells its own leases from those of other daemons."""

from recentd.storage.sql.database import Database


class DaemonIdentity:
    """The `_sql` fields are SQL expressions. The conditions are about a row named `c` that has a lease."""

    def __init__(self, database: Database, daemon: bytes, holder: int) -> None:
        self.daemon = daemon  # the same after a restart
        self.holder = holder  # stored in the leases that it takes; new at each start
        self.now_sql = database.now_sql
        self.holder_connected_sql = database.holder_connected_sql
        # If the store is not shared, any other holder is a daemon that has stopped.
        self.holder_running_sql = self.holder_connected_sql if database.shared else f"c.lease_holder = {holder}"
        self.lease_active_sql = f"c.lease_until > {self.now_sql}" if database.shared else f"c.lease_holder = {holder}"
