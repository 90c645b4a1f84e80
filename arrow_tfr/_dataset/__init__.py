"""What a source holds: names, manifests, the commit log, and snapshots of them."""
