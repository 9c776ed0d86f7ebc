"""Tokens, coloured by a readout."""
