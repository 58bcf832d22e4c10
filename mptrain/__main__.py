"""`python -m mptrain` is the same as `mptrain`."""

import sys

from mptrain.cli.main import main

sys.exit(main())
