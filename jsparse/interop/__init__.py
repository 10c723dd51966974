"""Arrays from and to other libraries, none of which is imported before it is used."""

from jsparse.interop.converting import asarray
from jsparse.interop.jax_sparse import to_bcoo
from jsparse.interop.scipy_sparse import to_scipy

__all__ = ["asarray", "to_bcoo", "to_scipy"]
