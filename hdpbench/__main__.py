"""The entry point of the `hdpbench` command. It imports nothing slow before it can handle Ctrl-C."""

import sys


def main() -> None:
    try:
        from hdpbench.cli import main

        main.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
