"""The CPU's back end: `lowerings/` choose and launch the numba loops of `kernels/`.

Importing this package imports neither numba nor LLVM. `kernels/`, `intrinsics/` and
`runtime/scheduler.py` do, and are imported only to compile a kernel that the disk cache lacks.
`runtime/failure_code.py` imports llvmlite, and is imported for the first traced check.
"""

from jsparse.backends.cpu import lowerings  # noqa: F401
