import sys

from cad_cli.main import main

sys.exit(main())
