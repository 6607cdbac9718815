"""The `mcp` command, which serves the history to an agent over standard input and output."""

import os
import threading
from collections.abc import Callable
from importlib.util import find_spec

import click

from rolloutd import __version__
from rolloutd.cli.options import config, socket_path
from rolloutd.errors import MissingExtraError, RolloutdError, explain


@click.command()
@click.option(
    "--all-projects", is_flag=True, help="Show every project's sessions, and not only this folder's."
)
def mcp(all_projects: bool) -> None:
    """Let an agent search and read your earlier sessions.

    It is an MCP server for the agent to start. It only reads, masks likely secrets, and shows only the
    sessions that were begun in the folder that it is started in, or below it.

    \b
    Examples:
      claude mcp add --scope user rolloutd -- rolloutd mcp
      codex mcp add rolloutd -- rolloutd mcp
    """
    if not (find_spec("mcp") and find_spec("kingfisher_sdk")):
        raise MissingExtraError("The MCP server", "mcp")
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    from rolloutd.actions.recall import Recall
    from rolloutd.catalog.catalog import Catalog

    watches, one_at_a_time = config().watches, threading.Lock()
    recall = Recall(lambda: Catalog(watches), socket_path(), None if all_projects else os.getcwd())
    server = MCPServer("rolloutd", version=__version__, log_level="WARNING")
    tool = server.tool(
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False), structured_output=False
    )

    def answer(work: Callable[[], str]) -> str:
        try:
            with one_at_a_time:
                return work()
        except (OSError, RolloutdError) as error:
            raise ToolError(explain(error)) from None

    @tool
    def search_sessions(query: str) -> str:
        """Search the user's earlier sessions with coding agents, including deleted ones.

        Give a few words, a sentence or an error message. Each result has an `id` and an `around` for
        read_session.
        """
        return answer(lambda: recall.search(query))

    @tool
    def read_session(id: str, around: int | None = None) -> str:
        """Read the turns of an earlier session near a line that search_sessions gave, or its last ones."""
        return answer(lambda: recall.read(id, around))

    server.run()
