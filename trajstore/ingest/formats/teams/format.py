"""The three files of a team environment's episode."""

from trajstore.ingest.formats.teams.reset_observation import ResetObservation
from trajstore.ingest.formats.teams.state_dump import StateDump
from trajstore.ingest.formats.teams.step_log import StepLog

FORMATS = [StateDump(), ResetObservation(), StepLog()]
