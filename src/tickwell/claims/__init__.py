"""Stores for jobs that outlive a process."""
