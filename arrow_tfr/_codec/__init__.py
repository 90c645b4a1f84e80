"""Arrow columns to and from the core's buffers under a schema; inference; pandas cells. Private."""
