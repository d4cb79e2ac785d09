"""The journal: schema, migrations and queries."""
