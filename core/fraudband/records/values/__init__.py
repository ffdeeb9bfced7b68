"""Each rule for reading text, numbers and times, once for every interface."""
