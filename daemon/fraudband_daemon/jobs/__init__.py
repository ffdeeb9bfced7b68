"""Work on the topics other than scoring. Most of it is a command of its own."""
