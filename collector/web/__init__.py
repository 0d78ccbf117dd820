"""The HTTP listener: health, metrics, the read API, uploads and the web page."""
