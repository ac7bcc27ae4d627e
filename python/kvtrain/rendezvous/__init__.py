"""Starts a job among processes that another launcher, such as torchrun, has started."""
