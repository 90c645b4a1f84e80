"""Filters. Every form of filter is parsed into one tree, which is bound to a schema to give a Predicate."""
