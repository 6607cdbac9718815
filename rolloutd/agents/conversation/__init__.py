"""Reads messages, prompts and token counts out of a log's lines, in any provider's format. It does no I/O."""
