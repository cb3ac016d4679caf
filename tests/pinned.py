"""The pinned revisions as they are served. Several files need them, and they are slow to work out."""

from mcpmint_codegen import sources
from mcpmint_codegen.serving import decide

SERVED = decide(sources.pinned(), sources.pinned_extensions()).served
