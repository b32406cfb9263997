"""One module a format, each with the same verbs.

`read(source, request)` indexes a file and gives a `Checkpoint`, reading no tensor data that it can
step over. `write(checkpoint, target)` gives the file as a list of pieces, also unread, so that
whatever a format cannot hold is refused before a byte is written.
"""
