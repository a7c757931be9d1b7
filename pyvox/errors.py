class InputError(ValueError):
    """A problem with the user's files or options. The command line prints it without a traceback."""
