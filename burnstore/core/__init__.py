"""What every layer shares: errors, names, element types and unread bytes."""
