"""Scheduling jobs on local workers or a cluster."""
