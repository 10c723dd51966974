"""Every public operation, across formats, transformations, dtypes, sizes and patterns."""
