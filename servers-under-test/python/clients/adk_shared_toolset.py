"""Parallel ADK runners share one toolset, and the first to finish closes it under the rest.

--fixed gives each runner its own.
"""

import asyncio
import sys
from pathlib import Path

from contract import FIXED

# The driver has to stand alone to be copied, so the shared code lives there.
sys.path.append(str(Path(__file__).resolve().parent.parent))

from drivers.adk import main, new_toolset

shared = new_toolset()
asyncio.run(main(new_toolset if FIXED else lambda: shared))
