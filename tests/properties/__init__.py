"""Property tests: random arrays in random encodings, through random operations.

`pytest tests/properties` is quick and `-m sweep` is wider; both repeat exactly. The long profile
draws new cases in every run, the sweep's number times the value of `JSPARSE_LONG`:

    JSPARSE_LONG=8 pytest tests/properties -m sweep

A failure prints its case and its seed. To run that case alone, set `JSPARSE_SEED` to the seed
and name the test.
"""
