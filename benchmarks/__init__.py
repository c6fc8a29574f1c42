"""Our code beside its peers, on the same work. `make bench` runs it; see book/speed.md."""
