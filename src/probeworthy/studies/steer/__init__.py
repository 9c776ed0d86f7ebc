"""Generation along a direction, beside placebo directions."""
