"""Active learning: the rows of unlabelled traffic that are most worth labelling."""
