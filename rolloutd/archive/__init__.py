"""The archive file: delta records in checksummed zstd frames. docs/format.md is its specification."""
