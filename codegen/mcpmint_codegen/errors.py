class CodegenError(Exception):
    """Bad input to the generator. The message is complete, and is shown without a traceback."""
