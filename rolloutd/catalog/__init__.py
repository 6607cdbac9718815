"""The only code that lists folders, groups files into sessions, notices a rename, or resolves a name.

`catalog.Catalog` is the way in. Nothing here changes a file.
"""
