"""From a source that a user names to files, and from files to rows."""
