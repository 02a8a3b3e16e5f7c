import sys

from fsa.cli.main import main

sys.exit(main())
