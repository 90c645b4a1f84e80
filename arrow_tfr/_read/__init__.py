"""Reading: a source's files, the schema that they are read under, and the scan itself."""
