"""The ways to run a model. Each imports its library only when it is opened, since they load slowly."""
