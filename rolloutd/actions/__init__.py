"""The use cases behind the commands, with one module for each.

They print nothing. Each returns a typed report, which spells out its own JSON fields.
"""
