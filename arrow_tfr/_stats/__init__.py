"""Statistics of the data: profiles, drift between them, and their HTML reports."""
