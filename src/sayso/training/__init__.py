"""`sayso fit`: from labelled rows to a fitted folder."""
