"""The archive: closed segments in an S3 bucket. See `docs/archive.md`."""
