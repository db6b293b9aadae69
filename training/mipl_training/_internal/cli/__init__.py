"""The commands. Each imports torch only once its arguments have been read, so help and errors are quick."""
