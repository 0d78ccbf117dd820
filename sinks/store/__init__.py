"""The store: a folder of segments, and the catalog that indexes them."""
