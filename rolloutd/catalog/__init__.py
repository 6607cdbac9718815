"""Lists folders, groups files into sessions, notices renames and resolves names. No other code does so.

`catalog.Catalog` is the way in. Nothing here changes a file.
"""
