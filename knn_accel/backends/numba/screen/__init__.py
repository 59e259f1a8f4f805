"""Cheap arithmetic on packed rows, with proven bounds on what it loses."""
