"""Schemas, their layout as features, their evolution and their registry. Users import arrow_tfr instead."""
