"""`headrace init` from its first question to its last word."""

from headrace.site_config.write import agent_file, refuse_existing
from headrace_odbc.init.files import names_files, set_up_files
from headrace_odbc.init.prompts import Dialogue
from headrace_odbc.init.request import Request
from headrace_odbc.init.site import IF_IT_EXISTS, checked_flags, show_next


def initialise(request: Request, dialogue: Dialogue) -> None:
    request = checked_flags(request)
    agent = agent_file(request.config)
    if not request.force:
        refuse_existing([agent], IF_IT_EXISTS)
    if names_files(request):
        set_up_files(agent, request, dialogue)
    else:
        from headrace_odbc.init.database import set_up_database  # files need no driver manager

        set_up_database(agent, request, dialogue)
    show_next(agent, dialogue)
