"""Who is measured, how each is installed and started."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SERVERS = ROOT / "benchmarks" / "servers"
HOME = ROOT / ".bench"
PYTHON = str(HOME / "venv" / "bin" / "python")
PIP = ["mcp==2.4.1", "fastmcp==4.2.12", "uvloop", "httptools"]
NPM = ["@modelcontextprotocol/server@2.6.0", "@modelcontextprotocol/node@2.1.2", "zod@4.6.7"]

OURS, OFFICIAL, FASTMCP, TYPESCRIPT, BARE = "mcpmint", "Python SDK", "FastMCP", "TypeScript SDK", "Bare loop"
LIBRARIES = (OURS, OFFICIAL, FASTMCP, TYPESCRIPT)
EVERYONE = (*LIBRARIES, BARE)

# Unbuffered output and missing byte code would both distort the figures.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
} | {"FASTMCP_CHECK_FOR_UPDATES": "off", "NODE_NO_WARNINGS": "1"}


def install():
    for program in ("node", "npm", "wrk"):
        if shutil.which(program) is None:
            sys.exit(f"The benchmark needs {program} on PATH")
    stamp, wanted = HOME / "installed", " ".join([*PIP, *NPM])
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", HOME / "venv"], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *PIP], check=True, env=ENVIRONMENT)
        subprocess.run(["npm", "install", "--silent", "--no-package-lock", "--prefix", HOME, *NPM], check=True)
        stamp.write_text(wanted)
    shutil.copy(SERVERS / "typescript.mjs", HOME)  # Node finds packages beside the script
    folders = [ROOT / name for name in ("runtime", "generated", "codegen", "schemas", "benchmarks")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *folders], check=True)


def python(peer):
    return PYTHON if peer in (OFFICIAL, FASTMCP) else sys.executable


def server(peer, extra="basic"):
    """The command of a stdio server. With a port added, it serves HTTP."""
    if peer == TYPESCRIPT:
        return ["node", str(HOME / "typescript.mjs"), extra]
    script = {OURS: "ours", OFFICIAL: "official", FASTMCP: "fast", BARE: "bare"}[peer]
    return [python(peer), str(SERVERS / f"{script}.py"), extra]
