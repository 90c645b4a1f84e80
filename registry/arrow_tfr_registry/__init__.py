"""Schemas, their layout as features, their evolution and their store. Users import arrow_tfr."""
