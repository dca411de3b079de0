"""The PostgreSQL back end. Only this folder needs psycopg."""
