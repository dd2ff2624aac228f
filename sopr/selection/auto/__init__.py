"""`auto`: an estimator, corrected by the labels, and trusted as far as the log backs it."""
