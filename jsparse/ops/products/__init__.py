"""Products with dense and with sparse operands."""
