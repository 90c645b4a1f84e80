"""The public calls, and the validation of their options."""
