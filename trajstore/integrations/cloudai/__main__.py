import sys

from trajstore.integrations.cloudai.launcher import main

sys.exit(main(sys.argv[1:]))
