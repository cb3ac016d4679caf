"""A notebook in a SQLite file, as an MCP server.

python examples/notes_server.py          # stdio; NOTES names the file (default: in memory)
mcpmint call examples/notes_server.py add title=Milk body="Two pints"
"""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from pydantic import BaseModel, Field

from mcpmint import Context, MissingCapability, Server, ToolError


@asynccontextmanager
async def database(server: Server) -> AsyncIterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("NOTES", ":memory:"), isolation_level=None)) as notes:
        notes.execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT, body TEXT)")
        yield notes


server = Server("notes", version="1.0.0", instructions="Keeps short notes.", lifespan=database)


class Note(BaseModel):
    id: int
    title: str


class Confirm(BaseModel):
    sure: bool = Field(title="Delete it for good")


def find(ctx: Context, note_id: int) -> tuple[str, str] | None:
    return ctx.state.execute("SELECT title, body FROM notes WHERE id = ?", [note_id]).fetchone()


@server.tool
async def add(title: str, body: str, ctx: Context) -> Note:
    """Write a note."""
    row = ctx.state.execute("INSERT INTO notes (title, body) VALUES (?, ?)", [title, body])
    return Note(id=row.lastrowid, title=title)


@server.tool(annotations={"readOnlyHint": True})
async def search(word: str, ctx: Context) -> list[Note]:
    """Find the notes that hold a word."""
    rows = ctx.state.execute("SELECT id, title FROM notes WHERE instr(lower(title || ' ' || body), lower(?))", [word])
    return [Note(id=note_id, title=title) for note_id, title in rows]


@server.tool(annotations={"destructiveHint": True})
async def delete(note_id: int, ctx: Context) -> str:
    """Delete a note, if the user agrees."""
    if (found := find(ctx, note_id)) is None:
        raise ToolError(f"There is no note {note_id}")
    try:
        answer = await ctx.elicit(f"Delete {found[0]!r}?", Confirm)
    except MissingCapability:
        raise ToolError("This client cannot ask the user, so nothing was deleted") from None
    if not (answer.data and answer.data.sure):
        return "Kept"
    ctx.state.execute("DELETE FROM notes WHERE id = ?", [note_id])
    server.resource_updated(f"note://{note_id}")
    return "Deleted"


@server.resource("note://{note_id}")
async def note(note_id: int, ctx: Context) -> str | None:
    """The text of one note."""
    return found[1] if (found := find(ctx, note_id)) else None


@server.prompt
async def tidy(topic: str) -> str:
    """Ask the model to merge the notes on a topic."""
    return f"Search my notes for {topic!r}, write one note that says it all, and delete the others."


if __name__ == "__main__":
    server.run()
