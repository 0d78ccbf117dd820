"""Data sinks: bytes to disk and back."""
