"""Preparing a process for an executable that another process compiled."""

from jsparse.backends.cpu.runtime import bridge, compiler, failure, targets


def load_kernels(serialized: bytes) -> None:
    """Loads the CPU kernels and checks that a saved executable calls.

    Call it before `jax.experimental.serialize_executable.deserialize_and_load`, in any process but
    the one that compiled the executable. Kernels that the cache lacks are compiled.

    Args:
        serialized: The first of the three results of `serialize_executable.serialize`.

    Raises:
        ValueError: If the executable was compiled with another version of jsparse's kernels.
        RuntimeError: If a kernel cannot be compiled or loaded here.

    Example:
        >>> from jax.experimental.serialize_executable import deserialize_and_load, serialize
        >>> a, x = js.eye(2), jnp.array([3.0, 4.0])
        >>> saved = serialize(jax.jit(js.matmul).lower(a, x).compile())
        >>> js.load_kernels(saved[0])
        >>> print(deserialize_and_load(*saved, execution_devices=jax.devices()[:1])(a, x))
        [3. 4.]
    """
    if not isinstance(serialized, bytes | bytearray | memoryview):
        raise TypeError(
            f"load_kernels: got a {type(serialized).__name__}, and needs the bytes of an "
            "executable. Pass serialize(compiled)[0]."
        )
    for source, kernel in targets.needed_by(bytes(serialized)):
        if source != compiler.SOURCE:
            raise ValueError(
                f"load_kernels: the executable calls another version of jsparse's kernels "
                f"({source}) than the installed one ({compiler.SOURCE}). Compile and save it "
                "again, or install the jsparse that saved it."
            )
        if kernel.path == failure.KERNEL.path:
            failure.register()
        else:
            bridge.register(kernel)
