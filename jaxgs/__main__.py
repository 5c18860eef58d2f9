import sys

from jaxgs.cli import main

sys.exit(main())
