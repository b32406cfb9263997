"""The one way through: source, reader, transforms, writer, sink. Every front calls this."""
