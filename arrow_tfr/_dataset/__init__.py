"""Finding what a source contains: file names, manifests, the commit log, and snapshots."""
