"""The formats whose records become rollouts."""

from trajstore.ingest.formats.dumps.chats import Chats
from trajstore.ingest.formats.dumps.trl import Trl
from trajstore.ingest.formats.dumps.verl import Verl

FORMATS = [Verl(), Trl(), Chats()]
