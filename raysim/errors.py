class RaysimError(Exception):
    """Something that the user can mend; the message names the cause."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run; the message says how to go on."""
