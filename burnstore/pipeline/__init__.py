"""The one way through: location, reader, plans, casts, writer. Fronts enter only by `doors`."""
