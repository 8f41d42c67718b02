"""The only code that knows C: the extension, handles, statuses and OpenMP."""
