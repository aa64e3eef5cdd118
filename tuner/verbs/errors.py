class NoWinnerError(Exception):
    """There is no eligible engine."""
