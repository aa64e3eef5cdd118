"""The entry point of `tune`, `routetune` and `python -m routetune`."""

import signal


def main() -> None:
    """Run the command line."""
    # Until a command has begun, Ctrl-C has nothing to tidy, and simply ends the process.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from routetune import cli

    cli.main()


if __name__ == "__main__":
    main()
