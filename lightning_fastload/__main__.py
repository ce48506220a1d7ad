import sys

from lightning_fastload.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
