"""One file per group of features. Each has a function `groups`, and is found by being here."""
