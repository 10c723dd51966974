"""The kernels. Each function takes static options and returns the loop that one task runs.

Whatever integers the buffers hold, a kernel stays inside them, ends, and never raises.
"""

from collections.abc import Callable
from typing import Any

Body = Callable[[Any], None]
INDEX = "int32"
STRETCH = 1024  # Terms that are added one after another before their sum is settled.
